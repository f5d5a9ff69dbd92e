"""A copy of a value that later changes do not reach, made at a bounded cost."""

from collections.abc import Sized
from functools import lru_cache
from typing import Any

_ROOM = 50_000
_ITEM = 50
"""About how many bytes an item of a list or dict takes, beside its text."""
_UNMEASURED = 100_000
"""What a collection counts for when it is not looked into."""
_SCALARS = frozenset({int, float, bool, type(None)})


def detached(value: Any, room: int = _ROOM, depth: int = 0) -> tuple[Any, int]:
    """``value`` with its dicts and lists copied, and about how many bytes it takes.

    Objects of other classes are shared, and so is whatever lies past the first 50 kB.
    """
    kind = type(value)
    if kind is not dict and kind is not list:
        return value, _size_of(value, room, depth)
    size = _ITEM * len(value)
    if size > room or depth > 20:
        return value, 10 * size
    copy = value.copy()
    for key, item in copy.items() if kind is dict else enumerate(copy):
        if type(item) is str:
            size += len(item)
        elif type(item) not in _SCALARS:
            copy[key], inner = detached(item, room - size, depth + 1)
            size += inner
    return copy, size


def _size_of(value: Any, room: int, depth: int) -> int:
    kind: type = type(value)
    if isinstance(value, (str, bytes, bytearray)):
        return len(value)
    if kind is tuple and _ITEM * len(value) < room:
        return detached(list(value), room, depth + 1)[1]
    if _has_length(kind):  # asking for it may run a query
        return _UNMEASURED
    fields = getattr(value, "__dict__", None)
    return detached(fields, room, depth + 1)[1] if type(fields) is dict else 0


@lru_cache(maxsize=512)
def _has_length(kind: type) -> bool:
    return issubclass(kind, Sized)
