"""Fitting an object to named fields: key spelling, wrappers, nulls and unknown keys."""

from collections.abc import Mapping
from typing import Any

from agentguard.parsing.conform import Walk, changes_meaning, unless_same
from agentguard.parsing.findings import NOTHING, Path
from agentguard.parsing.scalars import same
from agentguard.parsing.shape import ANY, Field, Shape
from agentguard.parsing.spelling import fold
from agentguard.parsing.syntax import TWICE
from agentguard.text import clip, suggest

_ARGUMENT_KEYS = {"arguments", "args", "parameters", "params", "input", "actioninput", "toolinput"}
_NAME_KEYS = {"name", "tool", "toolname", "function", "action"}
_ENVELOPE_KEYS = _ARGUMENT_KEYS | _NAME_KEYS | {"id", "type", "callid", "index"}
_MOST_SUGGESTIONS = 10


def fit_record(walk: Walk, value: Mapping[Any, Any], shape: Shape, path: Path) -> Any:
    if walk.may_reshape() and (inside := _unwrapped(walk, value, shape, path)) is not NOTHING:
        return inside

    fitted: dict[Any, Any] = {}
    found: dict[Field, Any] = {}
    unknown = []
    for key, item in value.items():
        field = shape.by_key.get(key)
        if field is None:
            field = shape.spellings.respelt(key) if isinstance(key, str) else None
            if field is None or not _may_rename(walk, value, field):
                unknown.append(key)
                continue
            key = walk.repaired("key_spelling", (*path, field.keys[0]), field.keys[0])
        item = _fit_field(walk, item, field, (*path, key))
        if field in found and not same(found[field], item):
            walk.refuse((*path, key), TWICE, certain=True)
        found[field] = item
        if item is not NOTHING:
            fitted[key] = item

    absent = [field for field in shape.fields if field not in found]
    if unknown:
        if not walk.mode.extras_pass and (walk.mode.from_model or shape.extra != "allow"):
            _judge_unknown(walk, value, unknown, absent, shape, path)
        extras = (shape.inner or ANY) if shape.extra == "allow" else None
        for key in unknown:
            fitted[key] = walk.fit(value[key], extras, (*path, key)) if extras else value[key]
    for field in absent:
        if field.required:
            walk.refuse((*path, field.keys[0]), f"missing, expected {field.shape.expected}")
    return unless_same(value, fitted)


def _may_rename(walk: Walk, value: Mapping[Any, Any], field: Field) -> bool:
    if walk.mode.exact:
        return False
    return not (walk.mode.extras_pass and any(key in value for key in field.keys))


def _fit_field(walk: Walk, item: Any, field: Field, path: Path) -> Any:
    """The fitted value, or ``NOTHING`` when a null says that the default is wanted."""
    null = item is None or (isinstance(item, str) and item in ("null", "None", "NULL"))
    if not null or field.required or not walk.may_reshape():
        return walk.fit(item, field.shape, path)
    attempt = walk.trial(item, field.shape, path)
    # For a choice, "None" may be a member that the model made up.
    if not attempt.problems or (item == "None" and field.shape.takes("choice")):
        return walk.adopt(attempt)
    return walk.repaired("null_for_default", path, NOTHING)


def _judge_unknown(
    walk: Walk,
    value: Mapping[Any, Any],
    unknown: list[Any],
    absent: list[Field],
    shape: Shape,
    path: Path,
) -> None:
    names = [field.keys[0] for field in shape.fields]
    described = value["properties"] if "properties" in unknown else None
    if isinstance(described, dict) and not shape.by_key.keys().isdisjoint(described):
        walk.refuse(path, "this is the schema; send values that follow it", certain=True)
        return
    # Where extra keys are welcome, a longer name is likely to be one of them.
    welcome = shape.extra == "allow"
    none_known = len(unknown) == len(value) and not (welcome and (shape.open_ended or not names))
    for key in unknown:
        if len(walk.problems) > _MOST_SUGGESTIONS:
            return
        name, place = str(key), (*path, key)
        mistyped = [field for field in shape.spellings.mistyped(name) if field in absent]
        related = () if welcome or mistyped else shape.spellings.related(name)
        meant = mistyped or [field for field in related if field in absent]
        if not (meant or welcome) and _holds_absent_field(value[key], absent, shape):
            walk.refuse(place, "unknown key; what it holds belongs one level up", certain=True)
        elif meant:
            complaint = f"unknown key. Did you mean {meant[0].keys[0]}?"
            walk.refuse(
                place,
                complaint,
                certain=bool(mistyped) or (walk.mode.from_model and not meant[0].required),
            )
        elif shape.extra == "forbid" or none_known:
            # With no required field, the validator would see nothing amiss.
            certain = none_known and not any(field.required for field in absent)
            walk.refuse(place, clip(f"unknown key. {suggest(name, names)}", 300), certain=certain)
        elif shape.extra == "ignore" and not walk.deferring:
            walk.repaired("unknown_key", place, None)


def _unwrapped(walk: Walk, value: Mapping[Any, Any], shape: Shape, path: Path) -> Any:
    """What a wrapper key or a call's envelope holds, fitted; or ``NOTHING`` if this is neither."""
    is_wrapper = len(value) == 1
    key = _wrapper_key(walk, value, shape) if is_wrapper else _arguments_key(walk, value, shape)
    if key is None:
        return NOTHING
    attempt = walk.trial(value[key], shape, path)
    if is_wrapper and attempt.problems and not _has_known_key(walk.decoded(value[key]), shape):
        return NOTHING
    return walk.repaired("wrapper_key" if is_wrapper else "envelope", path, walk.adopt(attempt))


def _wrapper_key(walk: Walk, value: Mapping[Any, Any], shape: Shape) -> str | None:
    ((key, held),) = value.items()
    inside = walk.decoded(held)
    if not (isinstance(key, str) and isinstance(inside, dict | list) and inside and shape.fields):
        return None
    field = shape.by_key.get(key) or shape.spellings.respelt(key)
    # A field's own name wraps the object only if the field comes again inside.
    if changes_meaning(key) or (field and key not in inside):
        return None
    for meant in [field] if field else shape.spellings.mistyped(key):
        holds_text = meant.shape.takes("string") and isinstance(held, str)
        if holds_text or meant.shape.takes("any", "map", "record", "array"):
            return None  # it may well be that field's value
    return key


def _arguments_key(walk: Walk, value: Mapping[Any, Any], shape: Shape) -> str | None:
    if not 2 <= len(value) <= 4 or value.keys() <= shape.by_key.keys():
        return None
    keys = {fold(str(key)): key for key in value}
    if not keys.keys() <= _ENVELOPE_KEYS:
        return None
    if isinstance(value.get("function"), dict):  # a whole item of OpenAI's tool_calls
        alone = keys.keys() <= {"function", "id", "type", "index"}
        return "function" if alone and "function" not in shape.by_key else None
    holders = [key for folded, key in keys.items() if folded in _ARGUMENT_KEYS]
    names = [value[key] for folded, key in keys.items() if folded in _NAME_KEYS]
    if len(holders) != 1 or len(names) != 1 or not isinstance(names[0], str):
        return None
    if shape.spellings.respelt(holders[0]) or not _names_this_tool(names[0], walk.tool_name):
        return None
    return str(holders[0]) if isinstance(walk.decoded(value[holders[0]]), dict) else None


def _names_this_tool(name: str, tool: str | None) -> bool:
    """Models put a namespace first, as in ``functions.search``."""
    return tool is None or fold(name.rpartition(".")[2]) == fold(tool.rpartition(".")[2])


def _holds_absent_field(value: Any, absent: list[Field], shape: Shape) -> bool:
    keys = list(value)[:100] if isinstance(value, dict) else ()
    return any(shape.spellings.respelt(str(key)) in absent for key in keys)


def _has_known_key(value: Any, shape: Shape) -> bool:
    return isinstance(value, dict) and any(shape.spellings.respelt(str(key)) for key in value)
