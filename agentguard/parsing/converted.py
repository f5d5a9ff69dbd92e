"""Building a value again from data that has been through its validators already.

A validator that multiplies by 100 must not do so twice, but only validation builds the types. So
the data is validated, and then each part that validation changed is put back.
"""

import copy
import dataclasses
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, TypeAdapter

from agentguard.parsing.findings import NOTHING, Mismatch
from agentguard.values.canonical import NotData
from agentguard.values.rendering import jsonable

Form = Callable[[Any], Any]
"""How a value was turned into data: ``canonical`` for arguments, and ``as_json`` for the rest."""


def as_json(value: Any) -> Any:
    """Under the names that its type is built from. Secrets stay masked, as a model sees them."""
    is_model = isinstance(value, BaseModel)
    return jsonable(value.model_dump(by_alias=True, warnings=False) if is_model else value)


def restored(built: Any, data: Any, form: Form, *, strict: bool = False) -> Any:
    """``built`` with the values of ``data``, or ``built`` itself if it has them.

    A part of the data that cannot have the built type, such as ``"5 USD"`` for an integer, was
    never converted, so the built part stays. With ``strict`` that raises ``Mismatch``.
    """
    try:
        return _Restorer(form, strict).restore(built, data, NOTHING)
    except RecursionError:
        raise Mismatch.of("it is nested too deeply") from None


def takes_its_own(build: Callable[[Any], Any], value: Any, form: Form) -> bool:
    """Whether validation accepts the data of a value that it built."""
    try:
        build(form(value))
    except (Mismatch, NotData, ValueError):
        return False
    return True


class _Restorer:
    def __init__(self, form: Form, strict: bool) -> None:
        self._form, self._strict = form, strict

    def restore(self, built: Any, data: Any, shown: Any) -> Any:
        """``shown`` is the data of ``built``. It is handed down, since a serialiser may make it."""
        if shown is NOTHING:
            with suppress(NotData):
                shown = self._form(built)
        if shown == data:
            return built
        if isinstance(built, BaseModel) and built.__pydantic_root_model__:
            root = self.restore(vars(built)["root"], data, shown)
            return built.model_copy(update={"root": root})
        if isinstance(data, dict) and isinstance(built, Mapping):
            return self._mapping(built, data, shown)
        if isinstance(data, dict) and (keys := _keys_of_fields(built)):
            return self._record(built, keys, data, shown)
        if isinstance(data, list) and isinstance(built, list | tuple | set | frozenset | deque):
            return self._items(built, data, shown)
        return self._leaf(built, data)

    def _mapping(self, built: Mapping[Any, Any], data: dict[str, Any], shown: Any) -> Any:
        names = {str(self._form(key)): key for key in built}
        if self._strict and not data.keys() <= names.keys():
            raise Mismatch.of("it has other keys than the value that it replaces")
        changes = {
            key: item
            for name, key in names.items()
            if name in data
            and (item := self.restore(built[key], data[name], _at(shown, name))) is not built[key]
        }
        if self._strict:
            return {key: changes.get(key, built[key]) for n, key in names.items() if n in data}
        return {**built, **changes} if changes else built

    def _record(self, built: Any, keys: dict[str, list[str]], data: Any, shown: Any) -> Any:
        changes = {}
        for name, spellings in keys.items():
            if (key := next((each for each in spellings if each in data), None)) is not None:
                old = getattr(built, name)
                if (new := self.restore(old, data[key], _at(shown, key))) is not old:
                    changes[name] = new
        if not changes:
            return built
        if isinstance(built, BaseModel):
            return built.model_copy(update=changes)
        record = copy.copy(built)
        for name, item in changes.items():
            object.__setattr__(record, name, item)  # it may be frozen
        return record

    def _items(self, built: Any, data: list[Any], shown: Any) -> Any:
        old = list(built)
        if len(old) != len(data):
            if not old:
                return self._leaf(built, data)
            old, shown = (old + old[-1:] * len(data))[: len(data)], NOTHING
        elif isinstance(built, set | frozenset):
            shown = NOTHING  # in another order
        items = [self.restore(old[i], item, _at(shown, i)) for i, item in enumerate(data)]
        if len(items) == len(built) and all(a is b for a, b in zip(items, old, strict=True)):
            return built
        return getattr(built, "_make", type(built))(items)

    def _leaf(self, built: Any, data: Any) -> Any:
        if data is None or (built is None and not self._strict):
            return data
        kind: type = type(built)
        try:
            value = _adapter(kind).validate_python(data)
        except Exception:  # pydantic has no schema for the class, or its validator raised
            if type(data) in (int, float) and kind in (int, float):
                return data
            if self._strict:
                raise Mismatch.of("it has another type than the value that it replaces") from None
            return built
        return built if value == built else value


@lru_cache(maxsize=256)
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _at(shown: Any, key: str | int) -> Any:
    if isinstance(shown, dict):
        return shown.get(key, NOTHING)
    is_there = isinstance(shown, list) and isinstance(key, int) and key < len(shown)
    return shown[key] if is_there else NOTHING


def _keys_of_fields(value: Any) -> dict[str, list[str]]:
    """For each field of a model or a dataclass, the keys that its data may be under."""
    if isinstance(value, BaseModel):
        keys = {name: [name] for name in value.model_extra or ()}
        for name, field in type(value).model_fields.items():
            aliases = field.validation_alias, field.serialization_alias, name
            keys[name] = [each for each in aliases if isinstance(each, str)]
        return keys
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: [field.name] for field in dataclasses.fields(value)}
    return {}
