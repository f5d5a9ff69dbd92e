"""Counting the calls in a row that brought nothing new."""

from dataclasses import dataclass, field, replace
from typing import Any

from agentguard.rules.loops.wordings import Question, relation

REMEMBERED = 64
"""At least this many different calls are remembered, and at most twice as many."""

_TOOLS = 8
_WORDINGS = 6
_MOST_UNCLEAR = 2
_SIZE_SLACK = 48
_LONGEST_REST = 15


@dataclass(slots=True)
class Asked:
    """What one tool was lately asked in words."""

    size: int
    """Of its last result. One of another size is another result, which is cheap to tell."""
    questions: list[Question] = field(default_factory=list)
    unclear: int = 0
    skips: int = 0
    rest: int = 0
    """A batch whose results are all of a size is looked at less and less often."""


@dataclass(slots=True)
class Streak:
    """Callers hold the run's lock. It keeps no arguments or results, only digests."""

    length: int = 0
    is_reported: bool = False
    is_stopped: bool = False
    told_at: int | None = None
    """How many model calls the run had made when the model was first told."""
    polls: int = 0
    """The largest ``polls`` among the calls since the last new one."""
    seen: dict[Any, Any] = field(default_factory=dict)
    """For each call, its last result's fingerprint and how many times running it gave that.

    That is ``None`` until the call comes again, so a call that never does costs next to nothing.
    """
    asked: dict[str, Asked] = field(default_factory=dict)

    def is_first(self, call: object) -> bool:
        seen = self.seen
        if call in seen:
            return False
        if len(seen) >= 2 * REMEMBERED:
            self.seen = seen = dict([*seen.items()][REMEMBERED:])
        seen[call] = None
        return True

    def restart(self, polls: int) -> None:
        """Something new came."""
        self.length, self.told_at, self.polls = 0, None, polls
        self.is_reported = self.is_stopped = False

    def add_repeat(self, call: object, result: str | None, polls: int) -> bool | None:
        """Returns whether the call brought nothing new, or ``None`` if that is not known yet."""
        last, times = self.seen.pop(call, None) or (None, 1)
        is_same = result is not None and result == last
        times = times + 1 if is_same or last is None else 1
        self.seen[call] = result, times
        self.polls = max(self.polls, polls)
        if result is None or not (is_same or last is None):
            self.restart(polls)
            return False
        return True if is_same and times > self.polls else None

    def may_be_reworded(self, tool: str, size: int) -> bool:
        if (asked := self.asked.get(tool)) is None:
            if len(self.asked) >= _TOOLS:
                del self.asked[next(iter(self.asked))]
            self.asked[tool] = Asked(size)
            return False
        change, asked.size = abs(size - asked.size), size
        if change > _SIZE_SLACK:
            asked.questions.clear()
            asked.skips = asked.rest = 0
            return False
        if asked.skips:
            asked.skips -= 1
            return False
        return True

    def add_question(self, tool: str, question: Question | None) -> bool | None:
        """Returns whether it is a rewording with the same result, or ``None`` if unclear."""
        if (asked := self.asked.get(tool)) is None:
            return False
        earlier = asked.questions
        if question is not None and not earlier:
            asked.questions, asked.unclear = [question], 0
            return False
        if question is not None and question.outcome == earlier[-1].outcome:
            found = relation(question, earlier)
            asked.unclear = asked.unclear + 1 if found == "unclear" else 0
            if found != "other" and asked.unclear <= _MOST_UNCLEAR:
                asked.questions = [*earlier[1 - _WORDINGS :], question]
                return True if found == "reworded" else None
        asked.questions = [question] if question is not None and not asked.rest else []
        asked.skips, asked.rest, asked.unclear = (
            asked.rest,
            min(2 * asked.rest + 1, _LONGEST_REST),
            0,
        )
        return False


def restored(state: dict[str, Any]) -> Streak:
    """From ``dataclasses.asdict`` of one, by way of JSON."""
    asked = {
        tool: Asked(**each | {"questions": [Question(*fields) for fields in each["questions"]]})
        for tool, each in state.get("asked", {}).items()
    }
    return replace(Streak(**state), asked=asked)
