"""The values in a call's markup: JSON, and text in tags that a JSON Schema gives its type."""

from collections.abc import Mapping
from typing import Any

from agentguard.parsing.syntax import CUT_OFF, TWICE, Reader, Unreadable

INCOMPLETE = "it is not complete"
MALFORMED = "it is not well formed"
REPEATED = "it gives a key twice"
AMBIGUOUS = "its tags can be read in more than one way"

_KINDS = {
    str: "string",
    bool: "boolean",
    int: "integer",
    list: "array",
    dict: "object",
    type(None): "null",
}
_ANY = frozenset([*_KINDS.values(), "number"])
_MOST_SCHEMAS = 200


class Doubt(Exception):
    """Why markup cannot be taken for a call, in a clause that quotes none of it."""


def read_value(text: str, at: int, within: str = ":") -> tuple[Any, int]:
    """The JSON or Python literal at ``at``, and the position after it."""
    reader = Reader(text)
    try:
        value, end = reader.value(at, 0, within)
    except Unreadable as error:
        known = {CUT_OFF: INCOMPLETE, TWICE: REPEATED}
        raise Doubt(known.get(error.complaint, MALFORMED)) from None
    except RecursionError:
        raise Doubt(MALFORMED) from None
    if "repeated" in reader.repairs:
        raise Doubt(REPEATED)
    if not reader.repairs.isdisjoint(("inner_quote", "comment")):  # either may hide markup
        raise Doubt(MALFORMED)
    return value, end


def typed(text: str, key: str, schema: Mapping[str, Any], *, is_text: bool = False) -> Any:
    """The argument ``key`` of a tool, from the text in its tag. ``is_text`` is the tag's claim.

    What does not fit the schema stays text, for the tool's contract to repair or refuse.
    """
    kinds = _kinds(_described(key, schema), schema, text)
    takes_text = "string" in kinds
    if takes_text and (is_text or len(kinds) == 1):
        return text
    written = text.strip()
    try:
        value, end = read_value(written, 0, "")
    except Doubt as doubt:
        if not takes_text and str(doubt) == REPEATED:
            raise
        return text
    kind = _KINDS.get(type(value), "number")
    if end < len(written) or kind == "string" or kind not in kinds:
        return text
    # Where text would do, 1.10, +49 and None are more likely text than JSON.
    is_exact = kind in ("array", "object") or written in ("true", "false", "null")
    is_exact = is_exact or (kind in ("integer", "number") and written == str(value))
    return value if is_exact or not takes_text else text


def _described(key: str, schema: Mapping[str, Any]) -> list[Any]:
    parts = _alternatives([schema], schema)
    listed = (part.get("properties") for part in parts)
    found = [each[key] for each in listed if isinstance(each, Mapping) and key in each]
    return found or [part.get("additionalProperties") for part in parts]


def _alternatives(pending: list[Any], root: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The schemas, with all that they refer to or are made of."""
    parts: list[Mapping[str, Any]] = []
    for part in pending:
        if not isinstance(part, Mapping) or any(part is seen for seen in parts):
            continue
        parts.append(part)
        if len(parts) == _MOST_SCHEMAS:
            break
        if isinstance(reference := part.get("$ref"), str):
            pending.append(_resolved(reference, root))
        for word in ("anyOf", "oneOf", "allOf"):
            if isinstance(part.get(word), list | tuple):
                pending += part[word]
    return parts


def _resolved(reference: str, root: Mapping[str, Any]) -> Any:
    target: Any = root
    for step in reference.split("/")[1:]:
        step = step.replace("~1", "/").replace("~0", "~")
        target = target.get(step) if isinstance(target, Mapping) else None
    return target


def _kinds(schemas: list[Any], root: Mapping[str, Any], text: str) -> frozenset[str]:
    kinds: set[str] = set()
    for part in _alternatives(schemas, root):
        choices = [part["const"]] if "const" in part else part.get("enum")
        if isinstance(choices, list | tuple):
            if text in choices:
                return frozenset(["string"])
            kinds.update(_KINDS.get(type(choice), "number") for choice in choices)
        named = part.get("type")
        for name in named if isinstance(named, list | tuple) else [named]:
            if isinstance(name, str):
                kinds.add(name.lower())  # Gemini's schemas have capitals
        if kinds and part.get("nullable") is True:
            kinds.add("null")
    if not kinds.isdisjoint(("integer", "number")):
        kinds.update(("integer", "number"))  # 41.0 is an integer, and 41 a number
    return frozenset(kinds) or _ANY
