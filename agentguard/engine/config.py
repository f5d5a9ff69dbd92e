"""What a guard's rules know about the guard."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from agentguard.clock import Clock
from agentguard.engine.watchers import Observer, PolicyFollower, Recorder
from agentguard.providers.registry import Providers
from agentguard.stores.client import StoreClient

T = TypeVar("T")


@dataclass(slots=True, eq=False, repr=False)
class Allowance:
    """The most that one run may spend."""

    tokens: float = math.inf
    seconds: float = math.inf
    model_calls: float = math.inf
    tool_calls: float = math.inf


DEFAULT_ALLOWANCE = Allowance(model_calls=500, tool_calls=1000)


@dataclass(slots=True, weakref_slot=True, eq=False, repr=False)
class GuardConfig:
    """Runs and calls hold one of these, so it names neither of their types."""

    name: str
    version: str | None
    shadow: tuple[str, ...]
    """Patterns of the rules that are recorded but not enforced."""
    enforce: tuple[str, ...]
    """Patterns of the rules that refuse where by default they would warn."""
    clock: Clock
    observer: Observer
    audit: Recorder | None
    captures: bool
    """Whether prompts, arguments and results may be recorded."""
    store: StoreClient
    session_ttl: float
    middleware: tuple[Any, ...]
    allowance: Allowance
    meters: tuple[Any, ...]
    """The guard's budgets that ``allowance`` cannot express."""
    providers: Providers
    settings: dict[type, Any]
    """The guard's options that belong to one rule, by their type."""
    new_run: Callable[..., Any]
    control_flow: tuple[type[Exception], ...] = ()
    open_runs: list[None] = field(default_factory=list)
    """One item for each. A list, as a finaliser can pop it with no lock."""
    followed: dict[str, frozenset[tuple[str, ...]]] = field(default_factory=dict)
    """For each tool that a ``preceded_by`` check names, the sets of arguments that it asks by."""
    cited: set[Any] = field(default_factory=set)
    """The patterns of the guard's ``references`` checks."""
    keeps_answers: bool = False
    """Whether the guard has a ``confirmed`` check."""
    follower: PolicyFollower | None = None
    generation: int = 0
    """Goes up whenever a policy changes these settings."""
    unshadowed: tuple[str, ...] = ("tool.disabled", "approval.unusable")
    """What a person has switched off, or has not approved, never runs because of ``shadow``."""
    state: dict[tuple[Any, str], Any] = field(default_factory=dict)

    def enforces(self, rule: str) -> bool:
        return not (self.shadow and _matches(rule, self.shadow)) or rule in self.unshadowed

    def turns_up(self, rule: str) -> bool:
        return _matches(rule, self.enforce)

    def setting(self, kind: type[T]) -> T | None:
        return self.settings.get(kind)

    def shared(self, kind: Callable[[], T], key: str = "") -> T:
        """One for the guard, or for the function with that ``key``, however often it is guarded."""
        found: T = self.state.get((kind, key)) or self.state.setdefault((kind, key), kind())
        return found


def _matches(rule: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(rule, pattern) for pattern in patterns)
