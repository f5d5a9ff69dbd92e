"""What a guard hands to each function that it guards."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from agentguard.engine.check import Check, built_ins
from agentguard.engine.config import GuardConfig
from agentguard.engine.middleware import Middleware
from agentguard.layers.tool_options import ToolPolicies
from agentguard.rules.actions.risks import ApprovalSettings
from agentguard.rules.loops.calls import Loops

if TYPE_CHECKING:
    from agentguard.rules.window.window import Window

T = TypeVar("T")


class Registry:
    """A guard's functions, held weakly because a toolset may be built for each request."""

    def __init__(self) -> None:
        self._targets: WeakKeyDictionary[Any, None] = WeakKeyDictionary()

    def add(self, target: Any) -> None:
        self._targets[target] = None

    def __iter__(self) -> Iterator[Any]:
        # keyrefs() copies in one step, so another thread may add meanwhile.
        return (
            target for reference in self._targets.keyrefs() if (target := reference()) is not None
        )


@dataclass(eq=False, repr=False)
class Wiring:
    """A guard's policy, and what only its layers need."""

    config: GuardConfig
    middleware: tuple[Middleware, ...]
    loops: Loops | None
    approvals: ApprovalSettings
    window: Window | None
    remembered_reads: dict[str, frozenset[tuple[str, ...]]] = field(default_factory=dict)
    tool_policies: ToolPolicies = field(default_factory=ToolPolicies)
    tools: Registry = field(default_factory=Registry)
    others: Registry = field(default_factory=Registry)
    """Its input, decision and output functions."""
    warned_of_no_run: bool = False
    _shared: dict[tuple[Any, ...], Any] = field(default_factory=dict)

    def provide_for(self, checks: Iterable[Check]) -> None:
        """See to what ready-made checks need of other calls."""
        for check in built_ins(checks):
            if check.follows is not None:
                (tool, same), wanted = check.follows, self.remembered_reads
                wanted[tool] = wanted.get(tool, frozenset()) | {same}
            if check.cites is not None:
                self.config.cited.add(check.cites)
            if check.follows or check.cites:
                self.config.store.in_use = True  # so that every tool's call is remembered
            if check.__name__ == "secrets" and self.config.audit is not None:
                self.config.audit.redact_with(check)

    def shared(self, kind: Callable[[], T], key: str) -> T:
        """One per function, so that a toolset built for each request forgets nothing."""
        return self._shared.setdefault((kind, key), kind())  # type: ignore[no-any-return]
