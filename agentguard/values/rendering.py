"""Any value as JSON data or as text for a model, at a cost bounded by what is asked for."""

import dataclasses
import math
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from agentguard.text import encodable

_MAX_DEPTH = 100
_KEY_ROOM = 200
_SEQUENCES = (list, tuple, set, frozenset, deque)


def jsonable(value: Any, limit: int = sys.maxsize) -> Any:
    """``value`` as plain JSON data, cut after about ``limit`` characters. Consumes no iterator."""
    return _Copier(limit).copy(value, 0)


def measured(value: Any, limit: int) -> tuple[Any, int]:
    """As ``jsonable``, with about how many characters that took."""
    copier = _Copier(limit)
    return copier.copy(value, 0), limit - copier.room


def render(value: Any, limit: int) -> str:
    """``value`` as text. When that is longer than ``limit``, only its start is sure to be there."""
    if isinstance(value, str) and type(value).__str__ is str.__str__:
        return encodable(value[: limit + 1])
    data = _Copier(limit + 1).copy(value, 0)
    return encodable(data if isinstance(data, str) else _json_encoder()(data))


@cache
def _json_encoder() -> Callable[[Any], str]:
    import json

    return json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


def texts_in(value: Any) -> Iterator[str]:
    """Every string inside ``value``, keys included, however deep."""
    pending, seen = [value], {}
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
        elif id(item) not in seen and (parts := _parts(item)):
            seen[id(item)] = item
            pending += parts


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [*value, *value.values()]
    if isinstance(value, _SEQUENCES):
        return list(value)
    if isinstance(value, BaseModel):
        return [item for _, item in value]
    return list(_dataclass_fields(value).values())


def _dataclass_fields(value: Any) -> dict[str, Any]:
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return {}
    return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}


class _Copier:
    """Copies a value as JSON data, and stops once that would take ``room`` characters."""

    def __init__(self, room: int) -> None:
        self.room = room
        self.open: set[int] = set()

    def copy(self, value: Any, depth: int) -> Any:
        if type(value) is str:
            kept = value[: max(self.room, 0)]
            self.room -= len(kept)
            return kept
        if value is None or type(value) in (int, bool):
            self.room -= 1
            return value
        if isinstance(value, float):
            self.room -= 1
            return float(value) if math.isfinite(value) else str(value)
        if isinstance(value, (bytes, bytearray)):
            # A character takes at most four bytes.
            return self.copy(value[: max(self.room, 0) * 4].decode("utf-8", "replace"), depth)
        if id(value) in self.open or depth > _MAX_DEPTH:
            return self.copy("[nested too deeply to show]", 0)
        self.open.add(id(value))
        try:
            return self._copy_object(value, depth + 1)
        finally:
            self.open.remove(id(value))

    def _copy_object(self, value: Any, depth: int) -> Any:
        if type(value) is dict or isinstance(value, Mapping):
            mapping = {}
            for key, item in value.items():
                if self.room <= 0:
                    break
                self.room -= 4
                name = self._key(key, depth)  # before its value, which may use up the room
                mapping[name] = self.copy(item, depth)
            return mapping
        if isinstance(value, _SEQUENCES):
            items = []
            for item in value:
                if self.room <= 0:
                    break
                self.room -= 1
                items.append(self.copy(item, depth))
            return items
        return self.copy(_simpler(value), depth)

    def _key(self, key: Any, depth: int) -> str:
        """Part of a key would read as another key, so only a very long one is cut, with a mark."""
        if type(key) is str and len(key) <= self.room:
            self.room -= len(key)
            return key
        extra = max(_KEY_ROOM - self.room, 0) + 1
        self.room += extra
        name = str(self.copy(key, depth))
        is_cut = self.room <= 0
        self.room -= extra
        return f"{name}…" if is_cut else name


def _simpler(value: Any) -> Any:
    """One step towards JSON data, for what is neither a container nor a JSON scalar."""
    if isinstance(value, Iterator):
        return f"[a {type(value).__name__}, not read]"
    try:
        if isinstance(value, BaseModel):
            return value.model_dump(warnings=False)  # honours exclude=; shares the strings
        return _dataclass_fields(value) or to_jsonable_python(value, fallback=str)
    except Exception:
        return f"[a {type(value).__name__} that cannot be shown]"
