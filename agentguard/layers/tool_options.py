"""A tool's options, and how a decorator's combine with those of the policies that match it."""

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, Literal, TypedDict, cast

from agentguard.engine.check import Check
from agentguard.errors import ConfigError
from agentguard.options import (
    callables,
    names,
    require_amount,
    require_choice,
    require_count,
    require_known,
    require_type,
)
from agentguard.rules.actions.approval import LEVELS, Covers, Risk
from agentguard.rules.budgets.budget import Budget, tool_meters
from agentguard.rules.resilience.breaker import Breaker, as_breaker
from agentguard.rules.resilience.retry import Retry, as_retry

DEFAULT_POLLS = 100


class ToolOptions(TypedDict, total=False):
    effect: Literal["read", "idempotent", "write"]
    args: Any
    returns: Any
    ignore: str | Sequence[str]
    before: Check | Sequence[Check]
    checks: Check | Sequence[Check]
    timeout: float | None
    slow: float | None
    retry: int | Retry | None
    breaker: bool | Breaker | None
    fallback: Callable[..., Any] | Sequence[Callable[..., Any]] | None
    on_error: Literal["continue", "stop"]
    budget: Budget | Sequence[Budget] | None
    risk: Risk | None
    approve_for: Covers | None
    once: bool | str | Sequence[str]
    untrusted: bool
    remember: bool
    claims: str | Sequence[str]
    generated: str | Sequence[str]
    undo: Callable[..., Any] | None
    dry_run: Callable[..., Any] | None
    polls: int | None
    max_result_chars: int
    summarize: Callable[[Any], Any] | None


_VALIDATORS: dict[str, Callable[[str, Any], object]] = {
    "effect": lambda name, value: require_choice(name, value, ("read", "idempotent", "write")),
    "on_error": lambda name, value: require_choice(name, value, ("continue", "stop")),
    "ignore": names,
    "before": callables,
    "checks": callables,
    "fallback": callables,
    "timeout": require_amount,
    "slow": require_amount,
    "retry": lambda _, value: as_retry(value),
    "breaker": lambda _, value: as_breaker(value),
    "budget": lambda _, value: tool_meters(value, "a tool"),
    "risk": lambda name, value: None if callable(value) else require_choice(name, value, LEVELS),
    "approve_for": lambda name, value: (
        None if value == "session" else require_count(f'{name}, if not "session",', value)
    ),
    "once": lambda name, value: isinstance(value, bool) or names(name, value),
    "untrusted": lambda name, value: require_type(name, value, bool, "True or False"),
    "remember": lambda name, value: require_type(name, value, bool, "True or False"),
    "claims": names,
    "generated": names,
    "undo": lambda name, value: require_type(name, value, Callable, "a callable"),
    "dry_run": lambda name, value: require_type(name, value, Callable, "a callable"),
    "polls": lambda name, value: None if isinstance(value, bool) else require_count(name, value),
    "max_result_chars": require_count,
    "summarize": lambda name, value: require_type(name, value, Callable, "a callable"),
}
_NEVER_NONE = ("effect", "on_error", "max_result_chars")


def validate(place: str, options: Mapping[str, Any]) -> None:
    require_known(place, "option", options, ToolOptions.__annotations__)
    try:
        for name, value in options.items():
            if name in _VALIDATORS and (value is not None or name in _NEVER_NONE):
                _VALIDATORS[name](name, value)
        if options.get("risk") == "critical" and options.get("approve_for") not in (None, 1):
            raise ConfigError(
                "a critical tool needs approval for each call, so approve_for cannot apply"
            )
        if options.get("effect") == "write":
            _refuse_retry(options)
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}") from None


class ToolPolicies:
    def __init__(self) -> None:
        self._policies: list[tuple[str, ToolOptions]] = []

    def add(self, pattern: str, options: ToolOptions) -> None:
        # Stable, so that of two equally specific patterns the later one wins.
        self._policies = sorted([*self._policies, (pattern, options)], key=_specificity)

    def remove(self, options: ToolOptions) -> None:
        self._policies = [policy for policy in self._policies if policy[1] is not options]

    @property
    def each(self) -> list[tuple[str, ToolOptions]]:
        """Each pattern with its options, the one that wins last."""
        return self._policies

    def matching(self, names: Sequence[str]) -> list[tuple[str, ToolOptions]]:
        return [policy for policy in self._policies if matches(policy[0], names)]

    def declares_effect(self, names: Sequence[str], own: ToolOptions) -> bool:
        policies = (options for _, options in self.matching(names))
        return any("effect" in options or options.get("once") for options in (own, *policies))

    def merged(self, names: Sequence[str], own: ToolOptions) -> ToolOptions:
        """Later options replace earlier ones, but checks add up: none may be dropped unseen."""
        merged: dict[str, Any] = {}
        retry_was_meant = False
        for pattern, options in (*self._policies, (names[0], own)):
            if not matches(pattern, names):
                continue
            if "retry" in options:
                retry_was_meant = pattern in names
            for option, value in options.items():
                if option in ("before", "checks"):
                    value = (*merged.get(option, ()), *callables(option, value))
                merged[option] = value
        if merged.setdefault("effect", "write") == "write":
            if retry_was_meant:
                _refuse_retry(merged)
            merged.pop("retry", None)  # a glob's is a default for the tools that may be retried
        if merged.get("polls") is True:
            merged["polls"] = DEFAULT_POLLS
        return cast("ToolOptions", merged)


def matches(pattern: str, names: Sequence[str]) -> bool:
    return pattern in names or any(fnmatchcase(name, pattern) for name in names)


def _specificity(policy: tuple[str, ToolOptions]) -> tuple[bool, int]:
    literal = sum(character not in "*?[]" for character in policy[0])
    return literal == len(policy[0]), literal


def _refuse_retry(options: Mapping[str, Any]) -> None:
    if as_retry(options.get("retry")) is not None:
        raise ConfigError(
            "a write is never retried, since it may have happened. If repeating this tool is "
            'harmless, say effect="read" or effect="idempotent".'
        )
