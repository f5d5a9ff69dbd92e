"""Leaving parts out of a value, by dotted paths such as ``action.tool_call_id``."""

from collections.abc import Iterable
from typing import Any

from agentguard.values.rendering import fields_in


def without_paths(value: Any, paths: Iterable[str]) -> Any:
    """A path goes through each item of a list. An object on the way becomes a dict."""
    for path in paths:
        value = _without(value, path.split("."))
    return value


def _without(value: Any, path: list[str]) -> Any:
    if isinstance(value, list | tuple):
        return [_without(item, path) for item in value]
    name, *rest = path
    if name not in (fields := fields_in(value)):
        return value
    if rest:
        return {**fields, name: _without(fields[name], rest)}
    return {key: item for key, item in fields.items() if key != name}
