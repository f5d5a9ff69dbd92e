"""A tool's options, and how a decorator's combine with those of the policies that match it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple, TypedDict, cast

from agentguard.engine.check import Check
from agentguard.errors import ConfigError
from agentguard.layers.overrides import Override, only_stricter, overridden, weakens
from agentguard.options import (
    callables,
    names,
    require_amount,
    require_choice,
    require_count,
    require_known,
    require_type,
)
from agentguard.rules.actions.approval import (
    LEVELS,
    NEEDED_APPROVAL,
    Covers,
    Risk,
    may_need_approval,
)
from agentguard.rules.budgets.budget import Budget, tool_meters
from agentguard.rules.resilience.breaker import Breaker, as_breaker
from agentguard.rules.resilience.retry import Retry, as_retry

DEFAULT_POLLS = 100


class ToolOptions(TypedDict, total=False):
    """The keyword options of ``guard.tool`` and ``guard.tool_policy``.

    Each is off unless a default is stated.
    """

    effect: Literal["read", "idempotent", "write"]
    """Whether repeating the tool is harmless. A ``"write"``, the default, is never retried."""
    disabled: bool
    """Refuse every call, in shadow mode too, and tell the model so."""
    args: Any
    """A type or JSON Schema for the arguments, in place of the annotations."""
    returns: Any
    """A type or JSON Schema for the result, in place of the return annotation."""
    ignore: str | Sequence[str]
    """Parameters that the model does not see, or paths to parts that do not tell calls apart."""
    before: Check | Sequence[Check]
    """Checks that are given the ``Call``, after validation and again before each retry."""
    checks: Check | Sequence[Check]
    """Checks on the result."""
    timeout: float | None
    """Seconds for each attempt. A sync tool then runs in another thread."""
    slow: float | None
    """Seconds after which a warning is recorded for the whole call."""
    retry: int | Retry | None
    """How often a transient error is retried. For a write, this is a ``ConfigError``."""
    breaker: bool | Breaker | None
    """Stops calling a tool that keeps failing. ``True`` is ``Breaker()``."""
    fallback: Callable[..., Any] | Sequence[Callable[..., Any]] | None
    """Called with the same arguments when all attempts have failed; or several, in order."""
    on_error: Literal["continue", "stop"]
    """``"stop"`` ends the run on a failure that was not recovered. Default: ``"continue"``."""
    budget: Budget | Sequence[Budget] | None
    """Limits that count this tool alone. Once one is spent, the call is refused."""
    risk: Risk | None
    """``"safe"``, ``"warning"``, ``"dangerous"`` or ``"critical"``, or a function of the ``Call``.

    A warning is recorded, and the last two need a person's approval.
    """
    approve_for: Covers | None
    """How many calls of a dangerous tool one approval covers, or ``"session"``. Default: 1."""
    once: bool | str | Sequence[str]
    """A repeat in the session gets the first result, and the tool does not run again.

    Give ``True``, or the names of the arguments that identify the action.
    """
    untrusted: bool
    """Its results may hold an attack, so later calls in the session need approval, except reads."""
    remember: bool
    """Keep its arguments and results in the session's history, for checks in later turns."""
    claims: str | Sequence[str]
    """More wordings, such as ``"is on its way"``, by which an answer says that this tool ran."""
    generated: str | Sequence[str]
    """Parameters whose values the model may make up, so that no source is looked for."""
    undo: Callable[..., Any] | None
    """Reverses the write if ``guard.transaction()`` fails. It is given the same arguments."""
    dry_run: Callable[..., Any] | None
    """Runs in the tool's place in test mode, with the same arguments."""
    polls: int | None
    """How many times the tool may give the same result before that counts as a loop."""
    max_result_chars: int
    """The most characters of a result that the model is shown; 100,000 by default."""
    summarize: Callable[[Any], Any] | None
    """Given a result that is too long, it returns what the model is shown instead."""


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
    "disabled": lambda name, value: require_type(name, value, bool, "True or False"),
    "remember": lambda name, value: require_type(name, value, bool, "True or False"),
    "claims": names,
    "generated": names,
    "undo": lambda name, value: require_type(name, value, Callable, "a callable"),
    "dry_run": lambda name, value: require_type(name, value, Callable, "a callable"),
    "polls": lambda name, value: None if isinstance(value, bool) else require_count(name, value),
    "max_result_chars": require_count,
    "summarize": lambda name, value: require_type(name, value, Callable, "a callable"),
}
_NO_GRANT = "a critical tool needs approval for each call, so approve_for cannot apply"
_NEVER_NONE = ("effect", "on_error", "max_result_chars")


def validate(place: str, options: Mapping[str, Any]) -> None:
    require_known(place, "option", options, ToolOptions.__annotations__)
    try:
        for name, value in options.items():
            if name in _VALIDATORS and (value is not None or name in _NEVER_NONE):
                _VALIDATORS[name](name, value)
        if options.get("risk") == "critical" and options.get("approve_for") not in (None, 1):
            raise ConfigError(_NO_GRANT)
        if options.get("effect") == "write":
            _refuse_retry(options)
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}") from None


class Stated(NamedTuple):
    """An option's value, and who had the last word on it."""

    value: Any
    source: str
    pattern: str


_UNSTATED = Stated((), "", "")

FittingOptions = Collection[tuple[str, str]] | None
"""The published options that a tool can take, each as pattern and name. ``None`` is all."""


class ToolPolicies:
    def __init__(self) -> None:
        self._policies: list[tuple[str, ToolOptions]] = []
        self.overrides: tuple[Override, ...] = ()
        """From policy documents. They come after everything in the code, the last one winning."""
        self.gated: tuple[str, ...] = ()
        """The patterns for which any published revision has asked for approval."""

    def add(self, pattern: str, options: ToolOptions) -> None:
        # Stable, so that of two equally specific patterns the later one wins.
        policies = [*self._policies, (pattern, options)]
        self._policies = sorted(policies, key=lambda policy: _specificity(policy[0]))

    def remove(self, options: ToolOptions) -> None:
        self._policies = [policy for policy in self._policies if policy[1] is not options]

    @property
    def each(self) -> list[tuple[str, ToolOptions]]:
        """Each pattern with its options, the one that wins last."""
        return self._policies

    def matching(self, names: Sequence[str]) -> list[tuple[str, ToolOptions]]:
        return [policy for policy in self._policies if matches(policy[0], names)]

    def overriding(self, names: Sequence[str]) -> list[Override]:
        return [each for each in self.overrides if matches(each.pattern, names)]

    def declares_effect(self, names: Sequence[str], own: ToolOptions) -> bool:
        policies = (options for _, options in self.matching(names))
        stated = (own, *policies, *(each.options for each in self.overriding(names)))
        return any("effect" in options or options.get("once") for options in stated)

    def merged(
        self, names: Sequence[str], own: ToolOptions, fitting: FittingOptions = None
    ) -> ToolOptions:
        """Later options replace earlier ones, but checks add up: none may be dropped unseen."""
        stated = self.stated(names, own, fitting)
        merged = {option: each.value for option, each in stated.items()}
        if merged.setdefault("effect", "write") == "write" and "retry" in stated:
            # A published effect: write is kept, even at the price of the code's retry.
            is_made_a_write = any(option == "effect" for _, option in fitting or ())
            if stated["retry"].pattern in names and not is_made_a_write:
                _refuse_retry(merged)
            del merged["retry"]  # a glob's is a default for the tools that may be retried
        if merged.get("polls") is True:
            merged["polls"] = DEFAULT_POLLS
        if not may_need_approval(merged.get("risk")) and self._needed_approval(names, own):
            merged[NEEDED_APPROVAL] = True
        return cast("ToolOptions", merged)

    def _needed_approval(self, names: Sequence[str], own: ToolOptions) -> bool:
        """Whether it did in the code, or under a policy other than the one that wins."""
        in_code = [e.options["risk"] for e in self.in_code(names, own) if "risk" in e.options]
        risks = [*in_code[-1:], *(each.options.get("risk") for each in self.overriding(names))]
        return any(map(may_need_approval, risks)) or any(matches(e, names) for e in self.gated)

    def of_unknown(self, name: str) -> ToolOptions:
        """For a tool whose code is not at hand, so that its effect is unknown and it never runs."""
        options = {option: each.value for option, each in self.stated([name], {}).items()}
        return ToolPolicies().merged([name], cast("ToolOptions", options | {"retry": None}))

    def in_code(self, names: Sequence[str], own: ToolOptions) -> list[Override]:
        policies = (Override(f"tool_policy({p!r})", p, each) for p, each in self.matching(names))
        return [*policies, Override("decorator", names[0], own)]

    def stated(
        self, names: Sequence[str], own: ToolOptions, fitting: FittingOptions = None
    ) -> dict[str, Stated]:
        stated: dict[str, Stated] = {}
        for source, pattern, options, _ in self.in_code(names, own):
            for option, value in options.items():
                if option in ("before", "checks"):
                    value = (*stated.get(option, _UNSTATED).value, *callables(option, value))
                stated[option] = Stated(value, source, pattern)
        for source, pattern, changes, is_published in self.overriding(names):
            is_whole = fitting is None or not is_published
            for option, value in changes.items():
                old = stated.get(option) or _implied(option, stated)
                if not is_whole:
                    # What is lifted may have counted on an option that does not fit.
                    value = only_stricter(option, old.value if old else None, value)
                    if value is ... or (pattern, option) not in (fitting or ()):
                        continue
                # Or a default for many tools would take away one tool's approval.
                is_glob = pattern not in names
                is_vaguer = old and is_glob and _specificity(pattern) < _specificity(old.pattern)
                if not (old and is_vaguer and weakens(option, old.value, value)):
                    value = overridden(option, old.value if old else None, value)
                    stated[option] = Stated(value, source, pattern)
            if pattern in names and is_whole and "approve_for" in changes:
                _refuse_grant(stated)
        return stated


def _implied(option: str, stated: Mapping[str, Stated]) -> Stated | None:
    """Whoever says that a tool needs approval, or runs once, counts on these defaults."""
    risk, once = stated.get("risk", _UNSTATED), stated.get("once", _UNSTATED)
    by_risk = [risk] * may_need_approval(risk.value)
    if option == "approve_for" and by_risk:
        return risk._replace(value=1)
    if option == "effect" and (reasons := by_risk + [once] * bool(once.value)):
        return max(reasons, key=lambda each: _specificity(each.pattern))._replace(value="write")
    return None


def _refuse_grant(stated: Mapping[str, Stated]) -> None:
    if stated.get("risk", _UNSTATED).value == "critical" and stated["approve_for"].value != 1:
        raise ConfigError(_NO_GRANT)


def overrides_of(
    source: str, tools: Mapping[str, Mapping[str, Any]], *, is_published: bool = False
) -> tuple[Override, ...]:
    patterns = sorted(tools, key=_specificity)
    return tuple(Override(source, each, tools[each], is_published) for each in patterns)


def matches(pattern: str, names: Sequence[str]) -> bool:
    return pattern in names or any(fnmatchcase(name, pattern) for name in names)


def _specificity(pattern: str) -> tuple[bool, int]:
    literal = sum(character not in "*?[]" for character in pattern)
    return literal == len(pattern), literal


def _refuse_retry(options: Mapping[str, Any]) -> None:
    if as_retry(options.get("retry")) is not None:
        raise ConfigError(
            "a write is never retried, since it may have happened. If repeating this tool is "
            'harmless, say effect="read" or effect="idempotent".'
        )
