"""The screen for what a model wrote: pure JSON, which jsonschema-rs tests without copying."""

from collections.abc import Callable
from typing import Any

from jsonschema_rs import Draft4Validator  # in later drafts, 1.0 is an integer

from agentguard.parsing.forms import ISO_FORMS, PLAIN_NUMBER
from agentguard.parsing.shape import ANY, Shape

Schema = dict[str, Any]

_NEVER: Schema = {"not": {}}
_LEAVES: dict[str, Schema] = {
    **{name: {"type": name} for name in ("null", "boolean", "integer", "string")},
    **{kind: {"type": "string", "pattern": f"^(?:{form})$"} for kind, form in ISO_FORMS.items()},
    "number": {"type": "number"},
    "decimal": {"type": ["integer", "string"], "pattern": f"^{PLAIN_NUMBER}$"},
    "encoded": {"type": "string", "minLength": 5},  # longer than "null" and "None"
    "instance": _NEVER,
}


def compile_model_screen(shape: Shape) -> Callable[[Any], bool]:
    definitions = {str(id(part)): _describe(part) for part in (ANY, *shape.everything())}
    is_valid = Draft4Validator({"allOf": [_refer(shape)], "definitions": definitions}).is_valid

    def screen(value: Any) -> bool:
        try:
            return is_valid(value)
        except ValueError:  # not JSON after all
            return False

    return screen


def _refer(shape: Shape | None) -> Schema:
    shape = shape or ANY
    if shape.unvalidated and shape.kind in ISO_FORMS:
        return _NEVER
    return _LEAVES.get(shape.kind) or {"$ref": f"#/definitions/{id(shape)}"}


def _describe(shape: Shape) -> Schema:
    inner = _refer(shape.inner)
    match shape.kind:
        case "any":  # each type apart, because infinity, which 1e999 becomes, is none of them
            containers = [
                {"type": "object", "additionalProperties": inner},
                {"type": "array", "items": inner},
            ]
            return {
                "anyOf": [
                    *(_LEAVES[k] for k in ("string", "number", "boolean", "null")),
                    *containers,
                ]
            }
        case "choice":
            plain = [each for each in shape.choices if isinstance(each, str | int | None)]
            return {"enum": plain} if plain else _NEVER
        case "custom":
            return inner
        case "union":
            return (
                _NEVER if shape.forks > 1 else {"anyOf": list(map(_refer, shape.screened_options))}
            )
        case "array" if shape.prefix:
            items = list(map(_refer, shape.prefix))
            return {"type": "array", "items": items, "additionalItems": inner}
        case "array":
            return {"type": "array", "items": inner}
        case "map":
            return {"type": "object", "additionalProperties": inner}
        case "record":
            properties = {field.keys[0]: _refer(field.shape) for field in shape.fields}
            record = {"type": "object", "properties": properties, "additionalProperties": False}
            required = list({field.keys[0] for field in shape.fields if field.required})
            return record | ({"required": required} if required else {})
    return _LEAVES[shape.kind]
