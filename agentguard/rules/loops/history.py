"""Counters over a run's last few tool calls, so that a long run costs no more than a short one."""

from dataclasses import dataclass, field
from typing import Any

from agentguard.values.snapshot import snapshot

LONGEST_CYCLE = 4

_KEPT = LONGEST_CYCLE - 1
_NO_ECHOES = (0,) * LONGEST_CYCLE


@dataclass(slots=True)
class History:
    """Callers hold the run's lock, except to ask ``key in history.keys``."""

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

    snapshot = staticmethod(snapshot)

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
        if not (error or key in self.keys):
            self._push(key, result, polls)
            return False
        keys, entries, entry = self.keys, self._entries, [result, error, polls, False]
        echoes, same_errors = [*_NO_ECHOES], 1
        if error and keys and keys[0][0] == key[0] and error == entries[0][1]:
            same_errors += self.same_errors
        if seen := key in keys:
            for back, earlier in enumerate(keys):
                if earlier == key and _outcome(entries[back]) == _outcome(entry):
                    echoes[back] = self.echoes[back] + 1
        self._push(key, result, polls)
        entries[0], self.echoes, self.same_errors = entry, tuple(echoes), same_errors
        return seen

    def _push(self, key: Any, result: Any, polls: int) -> None:
        """As a success that is like no recent call."""
        keys, entries = self.keys, self._entries
        self.same_tools = self.same_tools + 1 if keys and keys[0][0] == key[0] else 1
        self.same_errors = 1
        self.echoes = _NO_ECHOES
        self.keys = (key,) + keys[:_KEPT]  # noqa: RUF005 - unpacking is slower
        if len(entries) == LONGEST_CYCLE:
            entries.pop()
        entries.insert(0, [result, None, polls, False])


def _outcome(entry: list[Any]) -> list[Any]:
    if not entry[3]:
        entry[0], entry[3] = snapshot(entry[0]), True
    return entry[:2]
