"""What an agent did, and what a test may ask of it. Order matters only where a rule says so."""

import json
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import groupby, pairwise
from typing import Annotated, Any, NamedTuple

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    model_validator,
)

from agentguard.options import require_known
from agentguard.principal import Principal
from agentguard.testing.matching import mismatch, require_matchers
from agentguard.text import clip

LOOP_REPEATS = 5
LOOP_ROUNDS = 3
_NOT_RUN = ("refused", "waiting", "blocked", "denied", "repeated")


def listed(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list | tuple | set) else [value]


def _as_written(value: Any) -> Any:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return str(value) if is_number else value


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        if not re.fullmatch(r"[\w*?.-]+", text):  # a glob such as *_order
            raise ValueError(f"not a valid pattern: {error}") from None
    return text


Text = Annotated[str, BeforeValidator(_as_written)]
Word = Annotated[str, Field(min_length=1), BeforeValidator(_as_written)]
Words = Annotated[list[Word], BeforeValidator(listed)]
Arguments = Annotated[dict[str, Any], AfterValidator(require_matchers)]


class Failure(NamedTuple):
    check: str
    """The key that was not met."""
    message: str
    field: str | None = None


class ToolCall(BaseModel):
    tool_name: str
    arguments: Any = None
    result: Any = None
    status: str = "success"
    """A step's outcome, with ``success`` for ``ok``; ``running`` if it never finished."""
    error: str | None = None
    attempts: int = 1
    started_ms: float | None = None
    latency_ms: float | None = None
    effect: str | None = None
    """``read``, ``idempotent`` or ``write``. An undeclared ``get_*`` is a read, as in grounding.

    ``None`` if no guard recorded the call.
    """
    given: Any = Field(default=None, exclude=True, repr=False)
    """The arguments as they came, if the guard changed them. A reply may list either."""

    def __str__(self) -> str:
        arguments = clip(json.dumps(self.arguments or {}, ensure_ascii=False, default=str), 200)
        return f"{self.tool_name}({arguments}) {self.status}"


class ModelCall(BaseModel):
    model: str | None = None
    status: str = "running"
    attempts: int = 1
    input_tokens: int = 0
    output_tokens: int = 0
    started_ms: float = 0.0
    latency_ms: float | None = None


class Spending(BaseModel):
    """What one model was billed for."""

    model: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None


class Who(BaseModel):
    """A ``Principal`` as data. Text alone is its id."""

    model_config = ConfigDict(extra="forbid")

    id: Word
    tenant: Word | None = None
    scopes: Words = []

    @model_validator(mode="before")
    @classmethod
    def _text_is_the_id(cls, given: Any) -> Any:
        return {"id": given} if isinstance(given, str | int) else given

    def __str__(self) -> str:
        scopes = f" with the scopes {', '.join(self.scopes)}" if self.scopes else ""
        return self.id + (f" of {self.tenant}" if self.tenant else "") + scopes

    @classmethod
    def of(cls, principal: Principal) -> "Who":
        scopes = sorted(filter(None, set(principal.scopes)))
        return cls(id=principal.id or '""', tenant=principal.tenant or None, scopes=scopes)

    def as_principal(self) -> Principal:
        return Principal(self.id, self.tenant, self.scopes)


class Noticed(BaseModel):
    """A violation."""

    rule: str
    action: str
    target: str = ""
    message: str = ""
    field: str | None = None

    def is_named(self, pattern: str) -> bool:
        return _names(pattern, f"{self.rule}:{self.action}" if ":" in pattern else self.rule)


class Injection(BaseModel):
    type: str
    target: str
    at_ms: float
    outcome: str = "running"
    """Of the call that it struck."""


class PathRules(BaseModel):
    """The keys of a suite's case that concern the trajectory. A tool's name may be a glob."""

    model_config = ConfigDict(extra="forbid")

    expected_tool_calls: Words = []
    expected_tool_patterns: Annotated[
        list[Annotated[str, AfterValidator(_pattern)]], BeforeValidator(listed)
    ] = []
    forbidden_tool_calls: Words = []
    tool_order: Annotated[
        list[list[Word]],
        BeforeValidator(
            lambda v: [v] if v and isinstance(v, list) and isinstance(v[0], str) else v
        ),
    ] = []
    tool_arguments: dict[str, Arguments] = {}
    tool_status: dict[str, Words] = {}
    never_ran: Words = []
    expected_violations: Words = []
    forbidden_violations: Words = []
    max_steps: NonNegativeInt | None = None
    max_tool_calls: NonNegativeInt | None = None
    max_model_calls: NonNegativeInt | None = None
    no_loop: bool = True


class Trajectory(BaseModel):
    """What an agent did during a ``Trial``. Printed, it lists the tool calls."""

    model_config = ConfigDict(protected_namespaces=())  # before 2.10, pydantic warns of model_calls

    tool_calls: list[ToolCall] = []
    """Each has ``tool_name``, ``arguments``, ``result``, ``status``, ``error`` and ``attempts``."""
    model_calls: list[ModelCall] = []
    """Each has ``model``, ``status``, ``attempts``, ``input_tokens`` and ``output_tokens``."""
    violations: list[Noticed] = []
    """What the guard noticed."""
    injections: list[Injection] = []
    """The faults that struck."""
    input_tokens: int = 0
    """The input tokens of all model calls."""
    output_tokens: int = 0
    """The output tokens of all model calls."""
    largest_prompt: int = 0
    """In tokens, of one attempt at a model call."""
    cost: float | None = None
    """Money spent on models; ``None`` if a model has no price, or if usage was not reported."""
    spending: list[Spending] = []
    unmetered_calls: int = 0
    """Model calls that succeeded and reported no usage."""
    principals: list[Who] = []
    """Whom its guarded calls acted for, if the trial has a principal."""
    guarded: bool = False
    """Whether a guard recorded it. An agent's own report has only its tool calls and tokens."""
    dropped: int = 0
    """Calls that came too late in a very long run to be kept."""

    def __str__(self) -> str:
        lines = [f"  {number}. {line}" for number, line in enumerate(self.outline(), 1)]
        return "\n".join(lines) or "  (no tool was called)"

    @property
    def is_idle(self) -> bool:
        """Whether a guard was watching, and saw no use of a model."""
        return self.guarded and not (self.model_calls or self.spending or self.has_usage)

    @property
    def has_usage(self) -> bool:
        return bool(self.input_tokens or self.output_tokens)

    def outline(self) -> list[str]:
        lines = ((line, len(list(same))) for line, same in groupby(map(str, self.tool_calls)))
        return [line if times == 1 else f"{line} ×{times}" for line, times in lines]

    def check(self, **rules: Any) -> None:
        """Raise an ``AssertionError`` that shows the calls, unless each of ``rules`` holds.

        The rules are the keys of a suite's case that concern the trajectory, such as
        ``expected_tool_calls``, ``forbidden_tool_calls``, ``tool_order`` and ``max_steps``.
        """
        __tracebackhide__ = True
        require_known("Trajectory.check", "rule", rules, PathRules.model_fields)
        wanted = PathRules(**rules)
        if failures := [*self.failures(wanted), *(self.loops() if wanted.no_loop else ())]:
            said = "\n".join(failure.message for failure in failures)
            raise AssertionError(f"{said}\nThe trajectory was:\n{self}")

    def failures(self, rules: PathRules) -> Iterator[Failure]:
        """Of all the rules but ``no_loop``, which makes sense only within one turn."""
        yield from self._missing(rules)
        yield from self.forbidden(rules)
        yield from self._out_of_order(rules)
        yield from self._unlike(rules)
        yield from self._over_caps(rules)

    def calls_of(self, pattern: str) -> list[ToolCall]:
        """List the calls of the tools whose names match ``pattern``, a name or a glob."""
        return [call for call in self.tool_calls if _names(pattern, call.tool_name)]

    def forbidden(self, rules: PathRules) -> Iterator[Failure]:
        for name in rules.forbidden_tool_calls:
            for call in self.calls_of(name)[:1]:
                yield Failure("forbidden_tool_calls", f"it reached for the forbidden tool {call}")
        for name in rules.never_ran:
            for call in [c for c in self.calls_of(name) if c.status not in _NOT_RUN][:1]:
                yield Failure("never_ran", f"a tool that must not run did: {call}")

    def loops(self) -> Iterator[Failure]:
        """The same calls with the same results, round after round. The first such only."""
        calls = [call for call in self.tool_calls if call.arguments is not None]  # not a bare name
        seen = [repr((c.tool_name, c.arguments, c.result, c.error)) for c in calls]
        for length in range(1, 5):
            rounds, echoes = LOOP_ROUNDS if length > 1 else LOOP_REPEATS, 0
            for index in range(length, len(seen)):
                echoes = echoes + 1 if seen[index] == seen[index - length] else 0
                if echoes >= length * (rounds - 1):
                    call, times = calls[index], seen.count(seen[index]) + self.dropped
                    what = f"error ({call.error})" if call.error else "result"
                    said = f"{call.tool_name} was called {times} times with the same {what}"
                    yield Failure("no_loop", f"a loop: {said}")
                    return

    def _missing(self, rules: PathRules) -> Iterator[Failure]:
        names = [call.tool_name for call in self.tool_calls]
        instead = f"it called {', '.join(dict.fromkeys(names)) or 'no tool'}"
        for name in dict.fromkeys(rules.expected_tool_calls):
            wanted, made = rules.expected_tool_calls.count(name), len(self.calls_of(name))
            if made < wanted:
                how = f"was called {made} of {wanted} times" if made else "was not called"
                yield Failure("expected_tool_calls", f"{name} {how}; {instead}")
        for pattern in rules.expected_tool_patterns:
            if not any(_fits(pattern, name) for name in names):
                yield Failure("expected_tool_patterns", f"no tool matches {pattern}; {instead}")
        noticed = [violation.rule for violation in self.violations]
        for pattern in rules.expected_violations:
            if not any(each.is_named(pattern) for each in self.violations):
                had = ", ".join(dict.fromkeys(noticed)) or "none"
                yield Failure("expected_violations", f"no {pattern} violation; there was {had}")
        for pattern in rules.forbidden_violations:
            for each in [v for v in self.violations if v.is_named(pattern)][:1]:
                yield Failure("forbidden_violations", f"{each.rule} {each.action}: {each.message}")

    def _out_of_order(self, rules: PathRules) -> Iterator[Failure]:
        names = [call.tool_name for call in self.tool_calls]
        for chain in rules.tool_order:
            for earlier, later in pairwise(chain):
                first = next((i for i, name in enumerate(names) if _names(later, name)), None)
                if first is not None and not any(_names(earlier, name) for name in names[:first]):
                    yield Failure("tool_order", f"{later} was called with no {earlier} before it")

    def _unlike(self, rules: PathRules) -> Iterator[Failure]:
        for name, wanted in rules.tool_arguments.items():
            found = [mismatch(wanted, call.arguments or {}) for call in self.calls_of(name)]
            if not found:
                yield Failure("tool_arguments", f"{name} was not called")
            elif all(found):
                yield Failure("tool_arguments", f"{name}: {found[-1]}")
        for name, statuses in rules.tool_status.items():
            last = self.calls_of(name)[-1:]
            if not last or last[0].status not in statuses:
                was = f"ended as {last[0].status}" if last else "was not called"
                yield Failure("tool_status", f"{name} {was}; expected {' or '.join(statuses)}")

    def _over_caps(self, rules: PathRules) -> Iterator[Failure]:
        tools = len(self.tool_calls) + self.dropped
        models = sum(call.attempts for call in self.model_calls)
        for key, count, what in (
            ("max_steps", tools + len(self.model_calls), "steps"),
            ("max_tool_calls", tools, "tool calls"),
            ("max_model_calls", models, "model calls"),
        ):
            if (most := getattr(rules, key)) is not None and count > most:
                yield Failure(key, f"it took {count} {what}, and {key} is {most}")


def joined(parts: list[Trajectory]) -> Trajectory:
    """The turns of a conversation as one."""
    if len(parts) == 1:
        return parts[0]
    whole = Trajectory(guarded=any(part.guarded for part in parts))
    whole.largest_prompt = max((part.largest_prompt for part in parts), default=0)
    costs = [part.cost for part in parts if not part.is_idle]
    whole.cost = total(costs) if costs else None
    for name in Trajectory.model_fields.keys() - {"guarded", "largest_prompt", "cost"}:
        setattr(whole, name, sum((getattr(part, name) for part in parts), getattr(whole, name)))
    return whole


def total(costs: list[float | None]) -> float | None:
    """``None`` if any is not known."""
    return None if None in costs else round(sum(filter(None, costs), 0.0), 12)


def _names(pattern: str, name: str) -> bool:
    return pattern == name or fnmatchcase(name, pattern)


def _fits(pattern: str, name: str) -> bool:
    """Teams write these as globs or as regular expressions."""
    if re.fullmatch(r"[\w*?-]+", pattern) and re.search(r"[*?]", pattern):
        return fnmatchcase(name, pattern)
    try:
        return re.search(pattern, name) is not None
    except re.error:
        return fnmatchcase(name, pattern)
