"""Fitting one scalar to its shape: as it stands, by one repair, or not at all."""

import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from agentguard.parsing import dates
from agentguard.parsing.numbers import WrittenFloat, exact, read_number
from agentguard.parsing.shape import ISO_FORMS, PLAIN_NUMBER, Shape
from agentguard.parsing.spelling import fold
from agentguard.values.patterns import LazyPattern

Fit = tuple[Any, str | None] | None
"""The value to use and the kind of repair that it took, or ``None`` when nothing fits."""

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_TRUTH |= {"是": True, "否": False}
_EXACT_FLOATS = 2**53
_PLAIN_NUMBER = LazyPattern(PLAIN_NUMBER)
_ISO = {kind: LazyPattern(form) for kind, form in ISO_FORMS.items()}
_TEMPORAL_READERS: dict[str, Callable[[str], Any]] = {
    "date": dates.read_date,
    "datetime": dates.read_datetime,
    "time": dates.read_time,
}


def is_null_word(value: Any) -> bool:
    return isinstance(value, str) and len(value) < 10 and fold(value) in ("null", "none")


def same(one: Any, other: Any) -> bool:
    """Equality of JSON data, in which true is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(v, other[k]) for k, v in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


def fit_scalar(value: str | float | None, shape: Shape, from_model: bool) -> Fit:
    if shape.kind == "choice":
        return _choice(value, shape.choices)
    if value is None:
        return (None, None) if shape.kind == "null" else None
    match shape.kind:
        case "null":
            return (None, "null_text") if from_model and is_null_word(value) else None
        case "string":
            # A number is not made text: an id may already have lost its leading zeros.
            return (value, None) if isinstance(value, str) else None
        case "encoded":
            return (value, None) if isinstance(value, str) and not is_null_word(value) else None
        case "boolean":
            return _boolean(value)
        case "integer" | "number" | "decimal":
            return None if isinstance(value, bool) else _numeric(value, shape)
        case "date" | "datetime" | "time":
            moment = (
                isinstance(value, str)
                and shape.relative
                and shape.relative.resolve(value, shape.kind)
            )
            if moment:
                return moment.isoformat(), "relative_time"
            return _temporal(value, shape.kind, from_model)
    return None


def _boolean(value: str | float) -> Fit:
    if isinstance(value, bool):
        return value, None
    if isinstance(value, str):
        truth = _TRUTH.get(fold(value))
    else:
        truth = {0: False, 1: True}.get(value) if isinstance(value, int) else None
    return None if truth is None else (truth, "boolean")


def _numeric(value: str | float, shape: Shape) -> Fit:
    if isinstance(value, int):
        return value, None
    if isinstance(value, float):
        if not math.isfinite(value):
            return (value, None) if shape.infinite else None
        if shape.kind == "number":
            return float(value) if isinstance(value, WrittenFloat) else value, None
        if shape.kind == "integer" and type(value) is float and abs(value) >= _EXACT_FLOATS:
            return None  # its last digits may be gone
        number: Decimal | None = exact(value)
    else:
        if shape.kind == "decimal" and _PLAIN_NUMBER.fullmatch(value):
            return value, None
        number = read_number(value, whole=shape.kind == "integer")
    if number is None:
        return None
    repair = "number" if isinstance(value, str) else None
    if shape.kind == "integer":
        return (int(number), repair) if number == number.to_integral_value() else None
    if shape.kind == "decimal":
        return str(number), repair
    return (float(number), repair) if math.isfinite(float(number)) else None


def _temporal(value: str | float, kind: str, from_model: bool) -> Fit:
    if isinstance(value, str):
        if _ISO[kind].fullmatch(value):
            return (value, None) if dates.exists(value, kind) else None
        if (moment := _TEMPORAL_READERS[kind](value)) is not None:
            return moment.isoformat(), "date"
    if from_model or kind != "datetime" or isinstance(value, bool):
        return None
    # Services do send epoch seconds and bare dates for a moment, and pydantic's users expect them.
    if not isinstance(value, str) or _ISO["date"].fullmatch(value):
        return value, "date"
    return None


def _choice(value: str | float | None, choices: tuple[Any, ...]) -> Fit:
    for choice in choices:
        if same(choice, value):
            return choice, None
    if value is None:
        return None
    if isinstance(value, str):
        spelt = fold(value)
        matches = [
            choice for choice in choices if choice is not None and fold(str(choice)) == spelt
        ]
        if not matches and None in choices and is_null_word(value):
            return None, "null_text"
    else:
        spelt = str(value).lower()
        matches = [choice for choice in choices if type(choice) is str and choice.lower() == spelt]
    return (matches[0], "enum") if len(matches) == 1 else None
