"""The text that a model was given, kept so that values can be looked up in it."""

import threading
from collections import deque
from itertools import islice

from agentguard.parsing.grounding.finding import ALNUM, places, readable
from agentguard.values.patterns import folded

# Indexing a text costs about as much as this many scans of it, so it waits for that many.
_SCANS_PER_INDEX = 30
_COST_OF_A_PIECE = 200
_MAX_REMEMBERED = 4096
_EXCERPT_CHARACTERS = 100_000
_EXCERPT_PIECES = 500
_ONLY_ALNUM = bytes(code if chr(code) in ALNUM else 32 for code in range(256))


class _Piece:
    """One added text. Threads that race to read it work out the same thing."""

    __slots__ = ("_read", "number", "text")

    def __init__(self, text: str, number: int) -> None:
        self.text, self.number = text, number
        self._read: tuple[str, str] | None = None

    def read(self) -> tuple[str, str]:
        """The text without its escapes, and the same in lower case."""
        if self._read is None:
            text = readable(self.text)
            self._read = text, folded(text)
        return self._read

    def has(self, value: str, joiners: str) -> bool:
        text = (self._read or self.read())[1]
        return value in text and next(places(text, value, joiners), None) is not None


class Given:
    """Prompts, the user's words and tool results. Past ``limit`` characters the oldest go.

    Any thread may use it.
    """

    def __init__(self, limit: int = 2_000_000) -> None:
        self._limit = limit
        self._lock = threading.RLock()
        self._pieces: deque[_Piece] = deque()
        self._size = 0
        self._added = 0
        self._is_whole = True
        # Each word's newest piece, among those numbered below `_indexed`.
        self._index: dict[bytes, _Piece] = {}
        self._indexed = 0
        self._unindexed_cost = 0
        self._scanned = 0
        self._dropped = 0
        # The piece that a value was found in, or how many had been added when it was not found.
        self._hits: dict[tuple[str, str], int] = {}
        self._misses: dict[tuple[str, str], int] = {}
        self._excerpt = (0, "", "")

    @property
    def is_whole(self) -> bool:
        """Whether everything that was added is still here."""
        return self._is_whole

    def add(self, text: str) -> None:
        if not text:
            return
        with self._lock:
            if len(text) > self._limit:
                text, self._is_whole = text[len(text) - self._limit :], False
            self._pieces.append(_Piece(text, self._added))
            self._added += 1
            self._size += len(text)
            self._unindexed_cost += len(text) + _COST_OF_A_PIECE
            if self._size > self._limit:
                self._drop_oldest()

    def shows(self, value: str, joiners: str = "_-") -> bool:
        """Whether ``value`` is here, in any letter case, and not as part of a longer id.

        ``joiners`` tie the parts of an id together: with none, ``card_1234`` shows ``1234``.
        """
        if not value or not self._pieces:
            return False
        key = (value.lower() if value.isascii() else folded(value), joiners)
        with self._lock:
            if self._hits.get(key, -1) >= self._pieces[0].number:
                return True
            piece = self._find(*key, since=self._misses.get(key, 0))
            notes = self._misses if piece is None else self._hits
            if len(notes) >= _MAX_REMEMBERED:
                notes.clear()
            notes[key] = self._added if piece is None else piece.number
            return piece is not None

    def excerpt(self) -> tuple[str, str]:
        """The oldest and the newest text, and the same in lower case, for searches with no index.

        It is everything, unless the run is long. Its size is bounded, so their cost is too.
        """
        with self._lock:
            if self._excerpt[0] != self._added:
                oldest, newest = self._end(newest=False), self._end(newest=True)
                parts = [*(oldest | newest).values()]
                text, lower = ("\n".join(part[side] for part in parts) for side in (0, 1))
                self._excerpt = (self._added, text, lower)
            return self._excerpt[1:]

    def _end(self, *, newest: bool) -> dict[tuple[int, int], tuple[str, str]]:
        """Text from one end, by its piece and where in that it starts."""
        parts, room = {}, _EXCERPT_CHARACTERS
        for piece in islice(reversed(self._pieces) if newest else self._pieces, _EXCERPT_PIECES):
            text, lower = piece.read()
            if len(text) <= room + _EXCERPT_CHARACTERS // 2:
                parts[piece.number, 0] = text, lower
            else:
                start = len(text) - room if newest else 0
                parts[piece.number, start + 1] = text[start:][:room], lower[start:][:room]
            if (room := room - len(text)) <= 0:
                break
        return parts

    def _find(self, value: str, joiners: str, since: int) -> _Piece | None:
        if self._scanned > _SCANS_PER_INDEX * self._unindexed_cost > 0:
            self._extend_index()
        is_likely = False
        for piece in reversed(self._pieces):
            if piece.number < since:
                break
            if piece.number >= self._indexed:
                self._scanned += len(piece.text) + _COST_OF_A_PIECE
            elif not is_likely:
                words = _words(value)
                if not all(word in self._index for word in words):
                    return None
                # A word with digits is the likeliest to belong to this value alone.
                for word in sorted(words, key=bytes.isalpha)[:3]:
                    newest = self._index[word]
                    if newest.number >= self._pieces[0].number and newest.has(value, joiners):
                        return newest
                is_likely = True
            if piece.has(value, joiners):
                return piece
        return None

    def _extend_index(self) -> None:
        fresh = list(islice(reversed(self._pieces), self._added - self._indexed))
        for piece in reversed(fresh):
            self._index.update(dict.fromkeys(_words(piece.read()[1]), piece))
        self._indexed, self._unindexed_cost, self._scanned = self._added, 0, 0

    def _drop_oldest(self) -> None:
        self._is_whole = False
        while self._size > self._limit:
            size = len(self._pieces.popleft().text)
            self._size -= size
            self._dropped += size
        # The index keeps dropped pieces alive, so it is begun again once they add up.
        if self._dropped > self._limit // 2:
            self._index, self._indexed, self._dropped, self._scanned = {}, 0, 0, 0
            self._unindexed_cost = self._size + _COST_OF_A_PIECE * len(self._pieces)


def _words(text: str) -> list[bytes]:
    return text.encode("ascii", "replace").translate(_ONLY_ALNUM).split()
