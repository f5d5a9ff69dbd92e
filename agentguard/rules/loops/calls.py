"""The loop guard: noticing that an agent's tool calls have stopped getting anywhere."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.rule import Rule
from agentguard.engine.sessions import identity_of
from agentguard.errors import ApprovalRequired, ConfigError, GuardError, LoopError
from agentguard.options import require_count
from agentguard.rules.loops.recent import LONGEST_CYCLE, RecentCalls
from agentguard.rules.loops.stalls import RULE as STALLED
from agentguard.rules.loops.stalls import Stalls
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
    """When an agent that repeats itself is warned, and when it is stopped with ``LoopError``.

    Args:
        warn: The model is warned at this many identical calls in a row with the same result.
        stop: The run ends at this many. As many calls in a row that differ but bring nothing new
            are recorded as ``loop.stalled``.
        same_tool: The run also ends when one tool is called this many times in a row, whatever its
            arguments. Healthy agents often do that, so it is off by default.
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


class LoopGuard(Rule):
    ids = (*_WORDING, STALLED)

    def __init__(self, target: GuardedFunction) -> None:
        loops = target.config.setting(Loops)
        self.applies, self._loops = loops is not None, loops or Loops()
        self._polls = target.options.get("polls") or 0
        self._counts_tools = self._loops.same_tool is not None
        self._stalls = Stalls(target, self._loops.stop, self._polls)

    def prepare(self, call: Call) -> None:
        """A call is known by its validated arguments; or where there are none, as it came."""
        memory, origin = call.run.memory if call.parent is None else _memory_of(call), call.origin
        recent: RecentCalls = memory.get(RecentCalls) or memory.setdefault(
            RecentCalls, RecentCalls()
        )
        is_read = origin.raw is None or origin.raw.mismatch is None
        arguments = identity_of(call, call.arguments) if is_read else origin.raw.source
        key = call.name, recent.snapshot(arguments)
        if origin.unvalidated is not None:
            with call.run.lock:
                key = recent.first_key_of((call.name, snapshot(origin.unvalidated)), key)
        call.state[LoopGuard] = recent, key
        if key in recent.keys:
            _before_repeat(call, recent, key, self._polls)

    def finish(self, call: Call, result: Any, error: Exception | None = None) -> Any:
        if LoopGuard not in call.state:  # its arguments were refused, or only its result has come
            self.prepare(call)
        (recent, key), progress = call.state[LoopGuard], call.progress
        if (error := progress.shadowed_error or error) is not None:
            kept, failure = None, _signature(error)
        else:  # a stream's items are gone, so it cannot be said to equal another
            kept, failure = object() if progress.streams else result, None
        with call.run.lock:
            may_stall = self._stalls.needs_look(call, recent, key)
            if recent.add(key, kept, failure, self._polls) or failure or self._counts_tools:
                findings = _judge(recent, self._loops, self._polls)
            elif may_stall:
                findings = []
            else:
                return result
        for finding in findings:
            _act(call, finding)
        if may_stall:
            self._stalls.look(call, recent, kept, error)
        return result

    def fail(self, call: Call, error: Exception) -> None:
        if not (call.run.ended or isinstance(error, ApprovalRequired)):
            self.finish(call, None, error)


class NewTurn(Rule):
    def prepare(self, call: Call) -> None:
        # A guarded helper that the agent calls on each round must not wipe the history each time.
        if not call.origin.is_relayed and not any(
            outer.layer == "input" and outer.run is call.run for outer in call.enclosing()
        ):
            start_turn(call)


def start_turn(call: Call) -> None:
    """A user may well ask for the same thing again."""
    if (recent := (memory := _memory_of(call)).get(RecentCalls)) is not None:
        memory[RecentCalls] = type(recent)()


def _memory_of(call: Call) -> dict[object, Any]:
    """Calls made inside a tool are that tool's business, and have a history apart."""
    outer = call.parent
    while outer is not None and outer.run is call.run:
        if outer.layer == "tool":
            return outer.state
        outer = outer.parent
    return call.run.memory


def _before_repeat(call: Call, recent: RecentCalls, key: Any, polls: int) -> None:
    with call.run.lock:
        recent.snapshot_results_of(key)  # now, in case the tool changes what it returned before
        polled_out = recent.repeats == polls and recent.keys[0] == key
    if polled_out and call.config.enforces("loop.repeat"):
        _act(call, Finding("loop.repeat", polls, True, True))


def _judge(recent: RecentCalls, loops: Loops, polls: int) -> list[Finding]:
    """Every limit that has been reached, those that stop the run first."""
    repeats, errors, warn = recent.repeats, recent.same_errors, max(loops.warn, polls - 2)
    limits = [("loop.repeat", repeats, polls + 1 if polls else loops.stop, True)]
    findings = []
    for length in range(2, min(LONGEST_CYCLE, len(recent.keys)) + 1):
        rounds = max(CYCLE_ROUNDS, recent.polls_within(length))
        echoes, needed = recent.echoes[length - 1], length * (rounds - 1)
        if echoes >= needed and repeats < length:
            findings.append(Finding("loop.cycle", rounds, True, echoes == needed))
            break
    if errors > repeats:
        limits.append(("loop.error", errors, max(SAME_ERROR_STOP, loops.stop, polls + 1), True))
    if loops.same_tool:
        limits.append(("loop.same_tool", recent.same_tools, max(loops.same_tool, polls + 1), True))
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
        call.progress.notes += (
            f"Warning: {message}. This is a loop: try another way, or tell the user.",
        )
