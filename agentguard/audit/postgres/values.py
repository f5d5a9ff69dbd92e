"""Columns' types, and making any value fit them. One bad value must not cost a batch."""

import hashlib
import math
import re
from collections.abc import Callable
from functools import cache
from typing import Any, get_args, get_type_hints

from agentguard.text import encodable

LONGEST_NAME = 800
"""In bytes. An index takes 2,700 for each row, and has up to three columns that may be long."""
_PROSE = ("content", "message", "detail", "reason")
_TYPES = {bool: "boolean", int: "bigint", float: "float8"}


@cache
def columns_of(kind: Any) -> dict[str, str]:
    hints = {name: (get_args(hint) or [hint])[0] for name, hint in get_type_hints(kind).items()}
    return {name: _TYPES.get(hint, "text") for name, hint in hints.items()}


@cache
def converters_of(kind: Any) -> list[Callable[[Any], Any]]:
    by_type: dict[str, Callable[[Any], Any]] = {
        "boolean": bool,
        "bigint": _whole,
        "float8": _real,
        "text": as_name,
    }
    return [_text if name in _PROSE else by_type[each] for name, each in columns_of(kind).items()]


def as_name(value: Any) -> str | None:
    """One that is too long ends in its digest, so that it still differs from every other."""
    text = _text(value)
    if text is None or len(text) * 4 <= LONGEST_NAME or len(data := text.encode()) <= LONGEST_NAME:
        return text
    start = data[: LONGEST_NAME - 20].decode(errors="ignore")
    return f"{start}...{hashlib.sha256(data).hexdigest()[:16]}"


def regex_of(glob: str) -> str:
    """As SQLite reads a glob: ``*``, ``?``, ``[a-z]`` and ``[^a-z]``."""
    parts = []
    for negated, members, single in re.findall(r"\[(\^?+)(.[^\]]*)\]|(.)", glob, re.DOTALL):
        if single == "[":
            return "(?!)"  # never closed
        if members:
            ranges = re.findall(r"(.)(?:-(.))?", members, re.DOTALL)
            inside = "".join(_literal(a) + f"-{_literal(b)}" * (b > a) for a, b in ranges)
            parts.append(f"[{negated}{inside}]")
        else:
            parts.append({"*": ".*", "?": "."}.get(single) or _literal(single))
    return f"^{''.join(parts)}$"


def _literal(character: str) -> str:
    return "\\" * (character.isascii() and not character.isalnum()) + character


def _text(value: Any) -> str | None:
    if value is None:
        return None
    text = value if type(value) is str else str(value)
    return encodable(text.replace("\0", "\ufffd") if "\0" in text else text)


def _whole(value: Any) -> int | None:
    if value is None or (type(value) is int and abs(value) < 2**63):
        return value
    number = _real(value)
    return None if number is None else int(number) if abs(number) < 2**63 else 2**63 - 1


def _real(value: Any) -> float | None:
    """As in SQLite, what is not a number is null. JSON has no infinity."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    except OverflowError:
        number = math.inf
    if math.isfinite(number):
        return number
    return None if math.isnan(number) else math.copysign(1e300, number)
