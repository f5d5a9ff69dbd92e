"""A guard's functions, held weakly because a toolset may be built for each request."""

from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

from agentguard.violation import Layer


class Functions:
    """Each is a ``GuardedFunction``."""

    def __init__(self) -> None:
        self._known: WeakKeyDictionary[Any, None] = WeakKeyDictionary()

    def add(self, target: Any) -> None:
        self._known[target] = None

    def of(self, *layers: Layer) -> Iterator[Any]:
        # keyrefs() copies in one step, so another thread may add meanwhile.
        alive = (reference() for reference in self._known.keyrefs())
        return (target for target in alive if target is not None and target.layer in layers)

    def tool_named(self, name: str) -> Any:
        return next((tool for tool in self.of("tool") if tool.name == name and tool.pipeline), None)
