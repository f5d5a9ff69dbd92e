"""The fast path: a compiled test that a value is plain JSON data with nothing to repair.

Validation alone cannot tell: pydantic turns true into 1, lets NaN through and drops a camelCase
key in favour of the default. A value that fails the screen is not wrong, only worth a closer look.
"""

from collections.abc import Callable
from typing import Any

from pydantic_core import SchemaValidator
from pydantic_core import core_schema as cs

from agentguard.parsing.modes import Mode
from agentguard.parsing.shape import ANY, ISO_FORMS, PLAIN_NUMBER, Shape

_TEXT = cs.str_schema(strict=True)
_INTEGER = cs.int_schema(strict=True)
_BOOLEAN = cs.bool_schema(strict=True)
_FINITE = cs.float_schema(strict=True, allow_inf_nan=False)
_NEVER = cs.is_instance_schema(type("Never", (), {}))
_LEAVES: dict[str, Any] = {
    "null": cs.none_schema(),
    "boolean": _BOOLEAN,
    "integer": _INTEGER,
    "number": _FINITE,
    "string": _TEXT,
    "encoded": cs.str_schema(strict=True, min_length=5),  # longer than "null" and "None"
    "instance": _NEVER,
    **{
        kind: cs.str_schema(strict=True, pattern=f"^(?:{form})$")
        for kind, form in ISO_FORMS.items()
    },
}

Schema = dict[str, Any]

_JSON_NEVER: Schema = {"not": {}}
_JSON_LEAVES: dict[str, Schema] = {
    **{name: {"type": name} for name in ("null", "boolean", "integer", "string")},
    **{kind: {"type": "string", "pattern": f"^(?:{form})$"} for kind, form in ISO_FORMS.items()},
    "number": {"type": "number"},
    "decimal": {"type": ["integer", "string"], "pattern": f"^{PLAIN_NUMBER}$"},
    "encoded": {"type": "string", "minLength": 5},  # longer than "null" and "None"
    "instance": _JSON_NEVER,
}


def compile_screen(shape: Shape, mode: Mode) -> Callable[[Any], bool]:
    if mode.from_model:
        return _model_screen(shape)
    builder = _Builder(mode)
    root = builder.schema(shape)
    if builder.definitions:
        root = cs.definitions_schema(root, builder.definitions)
    return SchemaValidator(root).isinstance_python


def _first_of(*options: Any) -> Any:
    return cs.union_schema(list(options), mode="left_to_right") if options else _NEVER


class _Builder:
    def __init__(self, mode: Mode) -> None:
        self.mode = mode
        self.definitions: list[Any] = []
        self._built: dict[Shape, Any] = {}
        self._open: dict[Shape, bool] = {}

    def schema(self, shape: Shape) -> Any:
        reference = cs.definition_reference_schema(str(id(shape)))
        if shape in self._open:
            self._open[shape] = True
            return reference
        if shape not in self._built:
            self._open[shape] = False
            built = self._build(shape)
            if self._open.pop(shape):
                self.definitions.append({**cs.chain_schema([built]), "ref": str(id(shape))})
                built = reference
            self._built[shape] = built
        return self._built[shape]

    def _build(self, shape: Shape) -> Any:
        inner = shape.inner or ANY
        match shape.kind:
            case "date" | "datetime" if shape.unvalidated:
                return _NEVER
            case "any":
                return cs.any_schema()
            case "decimal":
                return _first_of(_INTEGER, cs.str_schema(strict=True, pattern=f"^{PLAIN_NUMBER}$"))
            case "choice":
                return self._choice(shape.choices)
            case "custom":
                return self.schema(inner)
            case "union" if shape.forks > 1:
                return _NEVER
            case "union":
                options = shape.screened_options
                others = [self.schema(option) for option in options if option.kind != "null"]
                either = _first_of(*others)
                return cs.nullable_schema(either) if len(others) < len(options) else either
            case "array" if shape.prefix:
                parts = [*map(self.schema, shape.prefix), self.schema(inner)]
                by_position = cs.tuple_schema(parts, variadic_item_index=len(shape.prefix))
                return cs.chain_schema([cs.is_instance_schema(list), by_position])
            case "array":
                return self._list(self.schema(inner))
            case "map":
                return cs.dict_schema(None, self.schema(inner), strict=True)
            case "record":
                return self._record(shape)
        return _LEAVES[shape.kind]

    def _list(self, items: Any) -> Any:
        return cs.list_schema(items, strict=True, fail_fast=True)

    def _choice(self, choices: tuple[Any, ...]) -> Any:
        # A literal alone would take true for 1.
        typed = [(_TEXT, str), (_INTEGER, int), (_BOOLEAN, bool), (_LEAVES["null"], type(None))]
        options = []
        for check, kind in typed:
            if these := [choice for choice in choices if type(choice) is kind]:
                literal = cs.literal_schema(these)
                options.append(literal if kind is str else cs.chain_schema([check, literal]))
        return _first_of(*options)

    def _record(self, shape: Shape) -> Any:
        fields = {
            field.keys[0]: cs.typed_dict_field(self.schema(field.shape), required=field.required)
            for field in shape.fields
        }
        # An extra key needs a look only if it could be an optional field in disguise.
        harmless = self.mode.extras_pass and all(field.required for field in shape.fields)
        return cs.typed_dict_schema(
            fields, strict=True, extra_behavior="ignore" if harmless else "forbid"
        )


def _model_screen(shape: Shape) -> Callable[[Any], bool]:
    """What a model wrote is pure JSON, which jsonschema-rs tests without copying."""
    # Slow to import. In later drafts, 1.0 is an integer.
    from jsonschema_rs import Draft4Validator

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
        return _JSON_NEVER
    return _JSON_LEAVES.get(shape.kind) or {"$ref": f"#/definitions/{id(shape)}"}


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
                    *(_JSON_LEAVES[k] for k in ("string", "number", "boolean", "null")),
                    *containers,
                ]
            }
        case "choice":
            plain = [each for each in shape.choices if isinstance(each, str | int | None)]
            return {"enum": plain} if plain else _JSON_NEVER
        case "custom":
            return inner
        case "union":
            return (
                _JSON_NEVER
                if shape.forks > 1
                else {"anyOf": list(map(_refer, shape.screened_options))}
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
    return _JSON_LEAVES[shape.kind]
