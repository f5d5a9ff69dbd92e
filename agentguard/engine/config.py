"""What a guard's stages know about the guard."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Protocol

from agentguard.clock import Clock
from agentguard.engine.watchers import Recorder
from agentguard.providers.usage import Tokens
from agentguard.stores.client import StoreClient

if TYPE_CHECKING:
    from agentguard.engine.call import Call
    from agentguard.engine.run import Run, Step
    from agentguard.violation import Violation


class Watcher(Protocol):
    """Hears of each call: telemetry, the audit log, or a test's harness."""

    def call_started(self, call: Call) -> object:
        """Returns a handle for ``call_finished``."""

    def call_finished(
        self, call: Call, handle: Any, step: Step, result: object, error: BaseException | None
    ) -> None: ...


class Observer:
    """Is told what happens. This one keeps silent; none may raise."""

    def run_entered(self, run: Run) -> None:
        """May set ``run.trace_id``, and ``run.observed`` to hear of the run's calls."""

    def run_left(self, run: Run) -> None:
        """The ``with`` block is over, in the context that entered it."""

    def run_visited(self, run: Run) -> object:
        """The run has become current in one more context. Returns a handle for ``visit_ended``."""
        return None

    def visit_ended(self, handle: object) -> None:
        pass

    def run_finished(self, run: Run, error: BaseException | None) -> None:
        """The block is over and so is every stream that it started."""

    def call_started(self, call: Call) -> object:
        return None

    def call_finished(
        self, call: Call, handle: object, step: Step, result: object, error: BaseException | None
    ) -> None:
        pass

    def violation(self, violation: Violation, run: Run, private: bool) -> None:
        """``private`` says that the message may hold users' content."""

    def breaker_changed(self, target: str, state: str) -> None:
        pass

    def current_span(self, run: Run) -> tuple[str, str] | None:
        """The id and trace flags of the span that is open in this context, if any."""
        return None


@dataclass(slots=True, eq=False, repr=False)
class Allowance:
    """The most that one run may spend."""

    tokens: float = math.inf
    seconds: float = math.inf
    model_calls: float = math.inf
    tool_calls: float = math.inf


@dataclass(slots=True, eq=False, repr=False)
class GuardConfig:
    """Fixed once the guard is made."""

    name: str
    version: str | None
    shadow: tuple[str, ...]
    """Patterns of the rules that are recorded but not enforced."""
    allowance: Allowance
    clock: Clock
    observer: Observer
    store: StoreClient
    new_memory: Callable[[Clock], StoreClient]
    session_ttl: float
    meters: tuple[Any, ...]
    """The guard's budgets that ``allowance`` cannot express."""
    prices: Any
    charge: Callable[[Call, str | None, Tokens, float | None], None]
    """Counts a reply's tokens, and its cost if known, against every budget."""
    captures: bool = False
    """Whether prompts, arguments and results may be recorded."""
    audit: Recorder | None = None
    cited: set[Any] = field(default_factory=set)
    """The patterns of the guard's ``references`` checks."""

    def enforces(self, rule: str) -> bool:
        return not (self.shadow and any(fnmatchcase(rule, pattern) for pattern in self.shadow))
