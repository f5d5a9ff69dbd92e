"""The loop guard: noticing that an agent's tool calls have stopped getting anywhere."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from agentguard.core.call import Call
from agentguard.core.chain import Middleware, Proceed
from agentguard.core.errors import ApprovalRequired, ConfigError, GuardError, LoopError
from agentguard.core.failures import is_failure
from agentguard.core.options import require_count
from agentguard.core.snapshot import snapshot
from agentguard.limits.history import LONGEST_CYCLE, History

CYCLE_ROUNDS = 3
SAME_ERROR_STOP = 10

_WORDING = {
    "loop.repeat": "{tool} was called {times} times in a row with the same arguments and result",
    "loop.cycle": "a cycle that ends in {tool} went round {times} times with the same results",
    "loop.error": "{tool} failed with the same error {times} times in a row",
    "loop.same_tool": "{tool} was called {times} times in a row",
}


@dataclass(frozen=True, slots=True)
class Loops:
    """Of the same call with the same result in a row, warn at ``warn`` and raise at ``stop``.

    ``same_tool`` also raises when one tool is called that many times running, whatever its
    arguments. Healthy agents do that often, so it is off unless set.
    """

    warn: int = 3
    stop: int = 5
    same_tool: int | None = None

    def __post_init__(self) -> None:
        require_count("warn", self.warn, 2)
        require_count("stop", self.stop, 2)
        if self.same_tool is not None:
            require_count("same_tool", self.same_tool, 2)


def as_loops(option: Any) -> Loops | None:
    if isinstance(option, Loops):
        return option
    if option is not None and not isinstance(option, bool):
        raise ConfigError(f"loops must be False or a Loops, not {option!r}")
    return None if option is False else Loops()


class Finding(NamedTuple):
    rule: str
    times: int
    stops: bool
    is_new: bool
    """False while a streak that was reported already goes on."""


def loop_stage(loops: Loops | None, polls: int = 0) -> Middleware | None:
    if loops is None:
        return None
    counts_tools = loops.same_tool is not None

    async def stage(call: Call, proceed: Proceed) -> Any:
        run, written = call.run, call.written
        unreadable = written is not None and written.mismatch is not None
        owner = run if call.parent is None else _owner(call)
        history = owner.loop_history or _new_history(call, owner)
        key = call.name, history.picture(written.source if unreadable else call.arguments)
        if key in history.keys:
            _before_repeat(call, history, key, polls)
        try:
            result = await proceed(call)
        except Exception as error:
            if is_failure(error) and not (run.ended or isinstance(error, ApprovalRequired)):
                note(call, history, key, None, _signature(error))
            raise
        if call.excused is not None:
            note(call, history, key, None, _signature(call.excused))
        else:
            # A stream's items are gone, so it cannot be said to equal another.
            note(call, history, key, object() if call.streams else result, None)
        return result

    def note(call: Call, history: History, key: Any, result: Any, error: object) -> None:
        with call.run.lock:
            if not (history.add(key, result, error, polls) or error or counts_tools):
                return
            findings = _judge(history, loops, polls)
        for finding in findings:
            _act(call, finding)

    return stage


def start_turn(call: Call) -> None:
    """A user may well ask for the same thing again."""
    _owner(call).loop_history = None


def _owner(call: Call) -> Any:
    """Calls made inside a tool are that tool's business, and have a history apart."""
    outer = call.parent
    while outer is not None and outer.run is call.run:
        if outer.layer == "tool":
            return outer
        outer = outer.parent
    return call.run


def _new_history(call: Call, owner: Any) -> Any:
    with call.run.lock:
        owner.loop_history = owner.loop_history or History()
        return owner.loop_history


def _before_repeat(call: Call, history: History, key: Any, polls: int) -> None:
    with call.run.lock:
        history.picture_results_of(key)  # now, in case the tool changes what it returned before
        polled_out = history.repeats == polls and history.keys[0] == key
    if polled_out and call.policy.enforces("loop.repeat"):
        _act(call, Finding("loop.repeat", polls, True, True))


def _judge(history: History, loops: Loops, polls: int) -> list[Finding]:
    """Every limit that has been reached, those that stop the run first."""
    repeats, errors, warn = history.repeats, history.same_errors, max(loops.warn, polls - 2)
    limits = [("loop.repeat", repeats, polls + 1 if polls else loops.stop, True)]
    findings = []
    for length in range(2, min(LONGEST_CYCLE, len(history.keys)) + 1):
        rounds = max(CYCLE_ROUNDS, history.polls_within(length))
        echoes, needed = history.echoes[length - 1], length * (rounds - 1)
        if echoes >= needed and repeats < length:
            findings.append(Finding("loop.cycle", rounds, True, echoes == needed))
            break
    if errors > repeats:
        limits.append(("loop.error", errors, max(SAME_ERROR_STOP, loops.stop, polls + 1), True))
    if loops.same_tool:
        limits.append(("loop.same_tool", history.same_tools, max(loops.same_tool, polls + 1), True))
    limits.append(
        ("loop.error", errors, warn, False)
        if errors > repeats
        else ("loop.repeat", repeats, warn, False)
    )
    return findings + [
        Finding(rule, times, stops, times == limit)
        for rule, times, limit, stops in limits
        if times >= limit
    ]


def _signature(error: Exception) -> object:
    if not isinstance(error, GuardError):
        return type(error), snapshot(error.args)
    violation = error.violation
    return violation.rule, error.feedback if violation.rule == "tool.error" else violation.message


def _act(call: Call, finding: Finding) -> None:
    rule, enforced = finding.rule, call.policy.enforces(finding.rule)
    message = _WORDING[rule].format(tool=call.name, times=finding.times)
    if finding.stops and (enforced or finding.is_new):
        call.refuse(call.make_error(LoopError, rule, message), ends=call.run)
    elif finding.is_new:
        call.report(rule, message)
    if enforced:
        call.notes += (f"Warning: {message}. This is a loop: try another way, or tell the user.",)
