"""Counters over a run's last few tool calls, so that a long run costs no more than a short one."""

from dataclasses import dataclass, field
from typing import Any

from agentguard.rules.loops.streak import Streak
from agentguard.values.snapshot import snapshot

LONGEST_CYCLE = 4

_KEPT = LONGEST_CYCLE - 1
_NO_ECHOES = (0,) * LONGEST_CYCLE


@dataclass(slots=True)
class RecentCalls:
    """Callers hold the run's lock, except to ask ``key in recent.keys``."""

    keys: tuple[Any, ...] = ()
    """Each recent call's name and arguments, newest first."""
    echoes: tuple[int, ...] = _NO_ECHOES
    """For each distance, how many calls in a row were the same as the one that far back."""
    same_errors: int = 0
    same_tools: int = 0
    # [result, error, polls, whether the result is a snapshot yet]. A result gets a snapshot only
    # once the same call comes again, which in a healthy run is rare.
    _entries: list[list[Any]] = field(default_factory=list)

    _spellings: list[tuple[Any, Any]] = field(default_factory=list)
    streak: Streak = field(default_factory=Streak)

    snapshot = staticmethod(snapshot)

    @staticmethod
    def mark(key: Any) -> object:
        """A key as something to look up, which keeps no argument alive."""
        name, arguments = key
        try:
            return hash(
                (name, frozenset(arguments.items()) if type(arguments) is dict else arguments)
            )
        except TypeError:  # such as a subclass of str that has no hash
            return object()

    @property
    def repeats(self) -> int:
        return 1 + self.echoes[0]

    def first_key_of(self, spelling: Any, key: Any) -> Any:
        """A call that is written alike is the same, though a default or "now" differs each time."""
        key = next((first for earlier, first in self._spellings if earlier == spelling), key)
        self._spellings = [(spelling, key), *self._spellings[:_KEPT]]
        return key

    def polls_within(self, length: int) -> int:
        return int(max(entry[2] for entry in self._entries[:length]))

    def snapshot_results_of(self, key: Any) -> None:
        for earlier, entry in zip(self.keys, self._entries, strict=True):
            if earlier == key:
                _outcome(entry)

    def add(self, key: Any, result: Any, error: object, polls: int) -> bool:
        """Returns whether the call is like one of the last few."""
        keys, entries, entry = self.keys, self._entries, [result, error, polls, False]
        is_same_tool = bool(keys) and keys[0][0] == key[0]
        is_same_error = error and is_same_tool and error == entries[0][1]
        self.same_tools = self.same_tools + 1 if is_same_tool else 1
        self.same_errors = self.same_errors + 1 if is_same_error else 1
        self.echoes = self._echoes_with(key, entry) if (seen := key in keys) else _NO_ECHOES
        self.keys = (key,) + keys[:_KEPT]  # noqa: RUF005 - unpacking is slower
        entries.insert(0, entry)
        del entries[LONGEST_CYCLE:]
        return seen

    def _echoes_with(self, key: Any, entry: list[Any]) -> tuple[int, ...]:
        echoes = [*_NO_ECHOES]
        for back, earlier in enumerate(self.keys):
            if earlier == key and _outcome(self._entries[back]) == _outcome(entry):
                echoes[back] = self.echoes[back] + 1
        return tuple(echoes)


def _outcome(entry: list[Any]) -> list[Any]:
    if not entry[3]:
        entry[0], entry[3] = snapshot(entry[0]), True
    return entry[:2]
