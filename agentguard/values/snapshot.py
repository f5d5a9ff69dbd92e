"""A picture of a value that stays as it is when the value changes, for comparing later."""

from collections import deque
from collections.abc import Hashable, Mapping
from enum import Enum
from functools import cached_property
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

_MAX_DEPTH = 64
_IMMUTABLE = frozenset({str, int, bytes, type(None)})
_BY_IDENTITY = (type, ModuleType, FunctionType, BuiltinFunctionType, MethodType, Enum)
_BOOKKEEPING = frozenset({"__dict__", "__weakref__", "__pydantic_fields_set__"})


class _Same:
    """Equal only for the very same object, which it keeps alive so that the id is not reused."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def snapshot(value: Any) -> object:
    """Equal for values with equal contents. Copies no text and consumes no iterator."""
    if type(value) is dict:  # every call's arguments come this way, and most need only the copy
        copy = value.copy()
        for item in copy.values():
            if type(item) not in _IMMUTABLE and not (type(item) is float and item == item):
                break
        else:
            return copy
    picture = _snapshot(value, {}, 0)
    return dict(picture) if type(picture) is frozenset and isinstance(value, Mapping) else picture


def _snapshot(value: Any, seen: dict[int, tuple[Any, Hashable]], depth: int) -> Hashable:
    kind: Any = type(value)
    if kind in _IMMUTABLE:
        return value  # type: ignore[no-any-return]
    if kind is float or kind is bool:
        # True is not 1 here, and NaN is NaN.
        return value if kind is float and value == value else (kind, repr(value))
    if isinstance(value, _BY_IDENTITY) or depth > _MAX_DEPTH:
        return _Same(value)
    if id(value) not in seen:
        seen[id(value)] = value, "cycle"
        try:
            seen[id(value)] = value, _contents(value, seen, depth + 1)
        except Exception:  # it cannot be read, or another thread is changing it
            seen[id(value)] = value, _Same(value)
    return seen[id(value)][1]


def _contents(value: Any, seen: dict[int, tuple[Any, Hashable]], depth: int) -> Hashable:
    if isinstance(value, Mapping):
        return frozenset((key, _snapshot(item, seen, depth)) for key, item in list(value.items()))
    if isinstance(value, list | tuple | deque):
        return tuple(_snapshot(item, seen, depth) for item in list(value))
    if isinstance(value, set | frozenset):
        return frozenset(value)
    kind: Any = type(value)
    compares_by_value = kind.__eq__ is not object.__eq__
    if compares_by_value and kind.__hash__ is not None and not hasattr(value, "__dict__"):
        try:
            hash(value)
        except TypeError:  # a frozen dataclass that holds a list
            pass
        else:
            return value  # type: ignore[no-any-return]
    attributes = {
        name: item
        for name, item in list(getattr(value, "__dict__", {}).items())
        if not isinstance(getattr(kind, name, None), cached_property)  # reading one is no change
    }
    for cls in kind.__mro__:
        for slot in getattr(cls, "__slots__", ()):
            if slot not in _BOOKKEEPING:
                attributes[slot] = getattr(value, slot, None)
    if isinstance(value, str | int | float):
        return kind, value
    if attributes:
        return kind, _contents(attributes, seen, depth)
    return kind, memoryview(value).tobytes()  # arrays and the like; anything else raises
