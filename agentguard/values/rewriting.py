"""Changing the text inside any value, without touching the original."""

import copy
import dataclasses
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel

from agentguard.values.rendering import render

Change = Callable[[str, object], str]
"""Takes a text, and the key or field name that it is under."""

_WHOLE = 2**62


def map_texts(value: Any, change: Change, key: object = None) -> Any:
    """A copy of ``value`` with each string changed. What needs no change is shared, not copied."""
    if isinstance(value, str):
        return value if (changed := change(value, key)) == value else changed
    if type(value) is int:
        shown = str(value)
        return value if (changed := change(shown, key)) == shown else changed
    if value is None or isinstance(value, (bool, float)):
        return value
    if isinstance(value, (dict, Mapping)):
        return _map_mapping(value, change)
    if isinstance(value, list | tuple | set | frozenset | deque):
        items = [map_texts(item, change, key) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return getattr(value, "_make", type(value))(items)
    if isinstance(value, BaseModel):
        update = {
            name: new for name, old in value if (new := map_texts(old, change, name)) is not old
        }
        return value.model_copy(update=update) if update else value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        twin = value
        for field in dataclasses.fields(value):
            old = getattr(value, field.name, None)
            if (new := map_texts(old, change, field.name)) is not old:
                twin = copy.copy(value) if twin is value else twin
                object.__setattr__(twin, field.name, new)
        return twin
    # Bytes or any other object reaches a model as text, as a number does, so that is judged.
    shown = render(value, _WHOLE)
    return value if (changed := change(shown, key)) == shown else changed


def _map_mapping(value: Mapping[Any, Any], change: Change) -> Any:
    mapping: dict[Any, Any] = {}
    untouched = True
    for index, (key, item) in enumerate(value.items()):
        new_key, new_item = map_texts(key, change), map_texts(item, change, key)
        untouched = untouched and new_key is key and new_item is item
        # Two keys may have become the same marker.
        mapping[f"{new_key}#{index}" if new_key in mapping else new_key] = new_item
    return value if untouched else mapping
