"""The loop guard: noticing that an agent's tool calls have stopped getting anywhere."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from agentguard.engine.call import Call
from agentguard.errors import ApprovalRequired, ConfigError, GuardError, LoopError
from agentguard.options import require_count
from agentguard.rules.loops.history import LONGEST_CYCLE, History
from agentguard.runtime.failures import is_failure
from agentguard.values.snapshot import snapshot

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


class LoopGuard:
    """One tool's part in the history. ``enter`` gives what ``returned`` or ``failed`` is handed."""

    def __init__(self, loops: Loops, polls: int = 0) -> None:
        self._loops, self._polls = loops, polls
        self._counts_tools = loops.same_tool is not None

    def enter(self, call: Call) -> tuple[History, Any]:
        history, written = history_of(call), call.written
        is_read = written is None or written.mismatch is None
        key = call.name, history.snapshot(call.arguments if is_read else written.source)
        if key in history.keys:
            _before_repeat(call, history, key, self._polls)
        return history, key

    def returned(self, call: Call, history: History, key: Any, result: Any) -> None:
        if call.shadowed_error is not None:
            self._note(call, history, key, None, _signature(call.shadowed_error))
        else:
            # A stream's items are gone, so it cannot be said to equal another.
            self._note(call, history, key, object() if call.streams else result, None)

    def failed(self, call: Call, history: History, key: Any, error: Exception) -> None:
        if is_failure(error) and not (call.run.ended or isinstance(error, ApprovalRequired)):
            self._note(call, history, key, None, _signature(error))

    def _note(self, call: Call, history: History, key: Any, result: Any, error: object) -> None:
        with call.run.lock:
            if not (history.add(key, result, error, self._polls) or error or self._counts_tools):
                return
            findings = _judge(history, self._loops, self._polls)
        for finding in findings:
            _act(call, finding)


def history_of(call: Call) -> History:
    owner = _owner(call)
    if (history := owner.loop_history) is None:
        with call.run.lock:
            history = owner.loop_history = owner.loop_history or History()
    return history  # type: ignore[no-any-return]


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


def _before_repeat(call: Call, history: History, key: Any, polls: int) -> None:
    with call.run.lock:
        history.snapshot_results_of(key)  # now, in case the tool changes what it returned before
        polled_out = history.repeats == polls and history.keys[0] == key
    if polled_out and call.config.enforces("loop.repeat"):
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
    rule, enforced = finding.rule, call.config.enforces(finding.rule)
    message = _WORDING[rule].format(tool=call.name, times=finding.times)
    if finding.stops and (enforced or finding.is_new):
        call.refuse(call.make_error(LoopError, rule, message), ends=call.run)
    elif finding.is_new:
        call.report(rule, message)
    if enforced:
        call.notes += (f"Warning: {message}. This is a loop: try another way, or tell the user.",)
