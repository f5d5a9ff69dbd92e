"""Any value as JSON data or as text for a model, at a cost bounded by what is asked for."""

import dataclasses
import json
import math
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from agentguard.text import encodable

_MAX_DEPTH = 100
_KEY_ROOM = 200
_SEQUENCES = (list, tuple, set, frozenset, deque)
_FORMS: tuple[tuple[str, Any], ...] = (
    ("bytes", (bytes, bytearray)),
    ("mapping", Mapping),
    ("sequence", _SEQUENCES),
    ("iterator", Iterator),
    ("model", BaseModel),
)
_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


def jsonable(value: Any, limit: int = sys.maxsize) -> Any:
    """``value`` as plain JSON data, cut after about ``limit`` characters. Consumes no iterator."""
    return _Copier(limit).copy(value, ())


def measured(value: Any, limit: int) -> tuple[Any, int]:
    """As ``jsonable``, with about how many characters that took."""
    copier = _Copier(limit)
    return copier.copy(value, ()), limit - copier.room


def render(value: Any, limit: int) -> str:
    """``value`` as text. When that is longer than ``limit``, only its start is sure to be there."""
    if isinstance(value, str) and type(value).__str__ is str.__str__:
        return encodable(value[: limit + 1])
    data = _Copier(limit + 1).copy(value, ())
    return encodable(data if isinstance(data, str) else _to_json(data))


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


def fields_in(value: Any) -> Mapping[Any, Any]:
    """Of a dict, a dataclass or a model. No property is read, since one may do anything."""
    if isinstance(value, dict):
        return value
    return vars(value) if isinstance(value, BaseModel) else _dataclass_fields(value)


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

    __slots__ = ("room",)

    def __init__(self, room: int) -> None:
        self.room = room

    def copy(self, value: Any, parents: tuple[int, ...]) -> Any:
        """``parents`` are the ids of the objects that ``value`` is inside."""
        kind: type = type(value)
        if kind is str:
            if len(value) > self.room:
                value = value[: max(self.room, 0)]
            self.room -= len(value)
            return value
        if kind is int or kind is bool or value is None:
            self.room -= 1
            return value
        if isinstance(value, float):
            self.room -= 1
            return float(value) if math.isfinite(value) else str(value)
        form = _form(kind, value.__class__)
        if form == "bytes":
            # A character takes at most four bytes.
            return self.copy(value[: max(self.room, 0) * 4].decode("utf-8", "replace"), ())
        if (identity := id(value)) in parents or len(parents) > _MAX_DEPTH:
            return self.copy("[nested too deeply to show]", ())
        parents += (identity,)
        if form == "mapping":
            mapping = {}
            for key, item in value.items():
                if self.room <= 0:
                    break
                if type(key) is str and (room := self.room - 4 - len(key)) >= 0:
                    self.room = room
                else:
                    key = self._key(key, parents)
                mapping[key] = self.copy(item, parents)
            return mapping
        if form == "sequence":
            items = []
            for item in value:
                if self.room <= 0:
                    break
                self.room -= 1
                items.append(self.copy(item, parents))
            return items
        return self.copy(_simpler(value, form), parents)

    def _key(self, key: Any, parents: tuple[int, ...]) -> str:
        """Part of a key would read as another key, so only a very long one is cut, with a mark."""
        self.room -= 4
        extra = max(_KEY_ROOM - self.room, 0) + 1
        self.room += extra
        name = str(self.copy(key, parents))
        is_cut = self.room <= 0
        self.room -= extra
        return f"{name}…" if is_cut else name


def _simpler(value: Any, form: str) -> Any:
    """One step towards JSON data, for what is neither a container nor a JSON scalar."""
    if form == "iterator":
        return f"[a {type(value).__name__}, not read]"
    try:
        if form == "model":
            return value.model_dump(warnings=False)  # honours exclude=; shares the strings
        return _dataclass_fields(value) or to_jsonable_python(value, fallback=str)
    except Exception:
        return f"[a {type(value).__name__} that cannot be shown]"


@lru_cache(maxsize=512)
def _form(kind: type, claimed: type) -> str:
    """Asking an abstract class is slow. A proxy claims to be of the class that it stands for."""
    forms = (form for form, base in _FORMS if issubclass(kind, base) or issubclass(claimed, base))
    return next(forms, "other")
