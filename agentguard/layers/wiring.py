"""What a guard hands to each function that it guards."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from agentguard.actions.approval import Approvals
from agentguard.core.chain import Middleware
from agentguard.core.policy import Policy
from agentguard.layers.tool_options import ToolPolicies
from agentguard.limits.loops import Loops
from agentguard.limits.window import Window

T = TypeVar("T")


class Registry:
    """A guard's tools, held weakly because a toolset may be built for each request."""

    def __init__(self) -> None:
        self._sites: WeakKeyDictionary[Any, None] = WeakKeyDictionary()

    def add(self, site: Any) -> None:
        self._sites[site] = None

    def __iter__(self) -> Iterator[Any]:
        # keyrefs() copies in one step, so another thread may add meanwhile.
        return (site for reference in self._sites.keyrefs() if (site := reference()) is not None)


@dataclass(eq=False)
class Wiring:
    policy: Policy
    middleware: tuple[Middleware, ...]
    loops: Loops | None
    approvals: Approvals
    window: Window | None
    remembered_reads: dict[str, frozenset[tuple[str, ...]]] = field(default_factory=dict)
    tool_policies: ToolPolicies = field(default_factory=ToolPolicies)
    tools: Registry = field(default_factory=Registry)
    warned_of_no_run: bool = False
    _shared: dict[tuple[Any, ...], Any] = field(default_factory=dict)

    def shared(self, kind: Callable[[], T], key: str) -> T:
        """One per function, so that a toolset built for each request forgets nothing."""
        return self._shared.setdefault((kind, key), kind())  # type: ignore[no-any-return]
