"""A copy of a value that later changes do not reach, made at a bounded cost."""

from collections.abc import Sized
from typing import Any

_MOST_ITEMS = 500
_ITEM = 50
"""About how many bytes an item of a list or dict takes, beside its text."""
_UNMEASURED = 100_000
"""What a collection counts for when it is not looked into."""
_SCALARS = frozenset({int, float, bool, type(None)})


def detached(value: Any) -> tuple[Any, int]:
    """``value`` with its dicts and lists copied, and about how many bytes it takes.

    Objects of other classes are shared, and so is whatever lies past the first 500 items.
    """
    if type(value) is str:
        return value, len(value)
    copier = _Copier()
    return copier.copy(value), copier.size


class _Copier:
    __slots__ = ("room", "size")

    def __init__(self) -> None:
        self.room, self.size = _MOST_ITEMS, 0

    def copy(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind is not dict and kind is not list:
            self._measure(value, depth)
            return value
        self.size += _ITEM * len(value)
        self.room -= len(value)
        if self.room < 0 or depth > 20:
            self.size += 10 * _ITEM * len(value)
            return value
        copy = value.copy()
        for key, item in copy.items() if kind is dict else enumerate(copy):
            if type(item) is str:
                self.size += len(item)
            elif type(item) not in _SCALARS:
                copy[key] = self.copy(item, depth + 1)
        return copy

    def _measure(self, value: Any, depth: int) -> None:
        if isinstance(value, str | bytes | bytearray):
            self.size += len(value)
        elif type(value) is tuple and len(value) < _MOST_ITEMS:
            self.copy(list(value), depth + 1)
        elif isinstance(value, Sized):  # asking for its length may run a query
            self.size += _UNMEASURED
        elif type(fields := getattr(value, "__dict__", None)) is dict:
            self.copy(fields, depth + 1)
