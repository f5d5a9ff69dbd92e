"""Noticing that calls bring nothing new, though they are no exact repeat or short cycle."""

from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.errors import GuardError, LoopError
from agentguard.rules.loops.noise import as_text, fingerprint, without_noise
from agentguard.rules.loops.recent import RecentCalls
from agentguard.rules.loops.streak import Streak
from agentguard.rules.loops.wordings import QUERY_PARAMETERS, has_phrase, read_question
from agentguard.values.patterns import LazyPattern

RULE = "loop.stalled"

_ADVICE = (
    f'To have the model told, and the run ended if it goes on, write Guard(enforce=["{RULE}"]).'
)
_LONGEST_BATCH = 50

_NAME_PART = LazyPattern(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|搜索|检索|查询|查找|思考|时间")
_SEARCHES = frozenset(
    {"search", "websearch", "find", "lookup", "retrieve", "搜索", "检索", "查询", "查找"}
)
_THINKS = frozenset(
    {"think", "thinking", "sequentialthinking", "thought", "reflect", "scratchpad", "思考"}
)
_CLOCKS = frozenset({"time", "clock", "now", "datetime", "timestamp", "时间"})
_ONLY_A_TIME = LazyPattern(
    r"(?i)(?:[\W\d_]|it|is|the|current|local|now|time|date|stamp|zone|iso|utc|gmt|[ap]m|z"
    r"|现在|当前|时间|是){0,100}+"
)


class Stalls:
    """One tool's part in the rule. ``LoopGuard`` hands it each call that has finished."""

    def __init__(self, target: GuardedFunction, limit: int, polls: int) -> None:
        self._limit, self._polls = limit, polls
        name = {part.lower() for part in _NAME_PART.findall(target.name)}
        self._searches = not name.isdisjoint(_SEARCHES)
        self._thinks = not name.isdisjoint(_THINKS)
        self._tells_time = not name.isdisjoint(_CLOCKS)
        self._reads = self._searches or target.options.get("effect") == "read"

    def needs_look(self, call: Call, recent: RecentCalls, key: Any) -> bool:
        """All that a healthy call pays for. The caller holds the run's lock."""
        if self._thinks:  # a thought between two calls is no news, and no repeat either
            return False
        streak, arguments = recent.streak, call.arguments
        mark = recent.mark(key)
        is_first = streak.is_first(mark)
        may_be_reworded = (
            (self._reads and has_phrase(arguments)) or not QUERY_PARAMETERS.isdisjoint(arguments)
        ) and streak.may_be_reworded(call.name, call.progress.size or 0)
        if is_first and not may_be_reworded:
            streak.restart(self._polls)
            return False
        call.state[Stalls] = None if is_first else mark, may_be_reworded
        return True

    def look(self, call: Call, recent: RecentCalls, result: Any, error: Exception | None) -> None:
        """Results are read outside the lock, since a long one takes a while."""
        (mark, may_be_reworded), streak = call.state.pop(Stalls), recent.streak
        digest = question = None
        if mark is not None and (text := _outcome_text(result, error)) is not None:
            steady = without_noise(text)
            if error is None and self._is_clock(text, steady):
                return
            digest = fingerprint(steady)
        if may_be_reworded and error is None and not self._polls:
            searches = self._searches or not QUERY_PARAMETERS.isdisjoint(call.arguments)
            question = read_question(call.arguments, result, searches=searches)
        with call.run.lock:
            reworded = may_be_reworded and streak.add_question(call.name, question)
            repeated = None if mark is None else streak.add_repeat(mark, digest, self._polls)
            if repeated is False:
                return
            if not (repeated or (reworded and not streak.polls)):
                if reworded is not None and mark is None:
                    streak.restart(self._polls)
                elif reworded is not None:  # it may have been news, so the count starts again
                    streak.length = 0
                return
            streak.length += 1
            # An exact repeat or short cycle is for the rules that have their own limits for it.
            if streak.length < self._limit or max(recent.echoes) >= streak.length:
                return
            is_new, streak.is_reported = not streak.is_reported, True
            length, stops = streak.length, self._stops(call, streak)
        _act(call, length, is_new=is_new, stops=stops)

    def _is_clock(self, text: str, steady: str) -> bool:
        """For a clock, the time is the news."""
        if steady == text or len(text) > 300:
            return False
        return self._tells_time or bool(_ONLY_A_TIME.fullmatch(steady))

    def _stops(self, call: Call, streak: Streak) -> bool:
        model_calls = call.run.usage.model_calls
        if streak.told_at is None:
            streak.told_at = model_calls
            return False
        if streak.length < 2 * self._limit or streak.is_stopped:
            return False
        # The calls of one reply were all written before the model could read the note.
        is_unread = 0 < model_calls == streak.told_at
        streak.is_stopped = not is_unread or streak.length >= 2 * self._limit + _LONGEST_BATCH
        return streak.is_stopped


def _outcome_text(result: Any, error: Exception | None) -> str | None:
    if error is None:
        return as_text(result)
    if isinstance(error, GuardError):
        return f"{error.violation.rule} {error.violation.message} {error.feedback}"
    return as_text([type(error).__name__, error.args])


def _act(call: Call, length: int, *, is_new: bool, stops: bool) -> None:
    config, progress = call.config, call.progress
    message = f"{length} calls in a row, the last to {call.name}, brought nothing new"
    if not config.turns_up(RULE):
        if is_new:
            before = progress.violation  # which the caller is given, as ToolResult.violation
            call.report(RULE, f"{message}. {_ADVICE}")
            progress.violation = before
        return
    if stops:
        call.refuse(call.make_error(LoopError, RULE, message), ends=call.run)
    elif is_new:
        call.report(RULE, message)
    if config.enforces(RULE):
        progress.notes += (
            f"Warning: {message}. Asking again, even in other words, gives what you already "
            "have: use that, try another way, or tell the user.",
        )
