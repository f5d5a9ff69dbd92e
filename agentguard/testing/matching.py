"""Comparing a tool's arguments with what a test expects of them."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

from agentguard.text import clip, suggest
from agentguard.values.rendering import jsonable

_MATCHERS: dict[str, Callable[[Any, Any], bool]] = {
    "$min": lambda least, value: _is_number(value) and value >= least,
    "$max": lambda most, value: _is_number(value) and value <= most,
    "$in": lambda choices, value: any(mismatch(each, value) is None for each in choices),
    "$contains": lambda part, value: isinstance(value, str | list) and _contains(value, part),
    "$matches": lambda pattern, value: isinstance(value, str) and bool(re.search(pattern, value)),
}
_OPERANDS = {"$min": int | float, "$max": int | float, "$in": list, "$matches": str}


def require_matchers(expected: Any) -> Any:
    for key, operand in expected.items() if isinstance(expected, dict) else ():
        if not str(key).startswith("$"):
            require_matchers(operand)
        elif key not in _MATCHERS:
            raise ValueError(f"there is no matcher {key}. {suggest(key, _MATCHERS)}")
        elif not isinstance(operand, _OPERANDS.get(key, object)):
            raise ValueError(f"{key} cannot take {_shown(operand)}")
        elif key == "$matches":
            try:
                re.compile(str(operand))
            except re.error as error:
                raise ValueError(f"$matches has no valid pattern: {error}") from None
    return expected


def mismatch(expected: Any, actual: Any, path: str = "") -> str | None:
    """What differs. Keys that are not expected may hold anything."""
    differs = f"{path or 'the arguments'} is {_shown(actual)}, expected {_shown(expected)}"
    if isinstance(expected, dict) and expected.keys() & _MATCHERS.keys():
        holds = all(key in _MATCHERS and _MATCHERS[key](v, actual) for key, v in expected.items())
        return None if holds else differs
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, item in expected.items():
            place = f"{path}.{key}".lstrip(".")
            if key not in actual:
                return f"{place} is missing, expected {_shown(item)}"
            if found := mismatch(item, actual[key], place):
                return found
        return None
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        pairs = enumerate(zip(expected, actual, strict=True))
        return next(filter(None, (mismatch(e, a, f"{path}.{i}") for i, (e, a) in pairs)), None)
    return None if _equal(expected, actual) else differs


def _equal(expected: Any, actual: Any) -> bool:
    if isinstance(expected, bool) or isinstance(actual, bool):
        return expected is actual
    if _is_number(expected) and isinstance(actual, str):
        return str(expected) == actual  # YAML's 007 or 4711, written for an id that is text
    expected = jsonable(expected)
    if isinstance(expected, str) and isinstance(actual, str) and ":" in expected and ":" in actual:
        with suppress(ValueError):
            return datetime.fromisoformat(expected) == datetime.fromisoformat(actual)
    return bool(expected == actual)


def _contains(whole: Any, part: Any) -> bool:
    if isinstance(whole, str):
        return str(part) in whole
    return any(mismatch(part, each) is None for each in whole)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _shown(value: Any) -> str:
    return clip(json.dumps(value, ensure_ascii=False, default=str), 120)
