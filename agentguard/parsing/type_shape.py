"""The shape of a Python type, read from pydantic's core schema."""

import dataclasses
from collections.abc import Mapping
from enum import Enum
from typing import Any, Literal

from agentguard.parsing.shape import ANY, NULL, RELATIVE_TIME, Field, Shape, ShapeKind

_LEAVES: dict[str, ShapeKind] = {
    "none": "null",
    "bool": "boolean",
    "int": "integer",
    "float": "number",
    "decimal": "decimal",
    "str": "string",
    "bytes": "string",
    "date": "date",
    "datetime": "datetime",
    "time": "time",
    "uuid": "encoded",
    "url": "encoded",
    "multi-host-url": "encoded",
}
_SAME_AS = {
    "default": "schema",
    "function-after": "schema",
    "custom-error": "schema",
    "lax-or-strict": "lax_schema",
    "json-or-python": "json_schema",
}

_PLAIN_KINDS = {"any", "none", "bool", "int", "float", "str", "nullable", "list", "typed-dict"}
_PLAIN_KEYS = {
    "type",
    "ref",
    "metadata",
    "schema",
    "items_schema",
    "fields",
    "computed_fields",
    "extra_behavior",
    "cls",
    "config",
}
_PLAIN_CONFIG = {"title", "populate_by_name", "validate_by_name", "validate_by_alias"}

Schema = Mapping[str, Any]


class TypeOutline:
    """A type's shape, and what else its schema gives away."""

    def __init__(self, schema: Schema) -> None:
        self.strict = False
        """Some part refuses the JSON form of its type unless it is read from JSON text."""
        self.converts = False
        """A validated value may equal the original and yet be of another type."""
        self.has_validators = False
        self.plain = True
        """Validation checks nothing but JSON types, and builds nothing."""
        self._definitions: dict[str, Schema] = {}
        self._built: dict[str, Shape] = {}
        self.shape = self._shape(schema, {})

    def _shape(self, schema: Schema | None, config: Schema) -> Shape:
        if schema is None:
            return ANY
        kind = schema["type"]
        config = schema.get("config", config)
        self.strict |= bool(schema.get("strict") or config.get("strict"))
        self.converts |= kind in ("enum", "decimal", "literal") or kind.startswith("function")
        self.has_validators |= kind.startswith("function") or bool(schema.get("post_init"))
        self.plain &= (
            kind in _PLAIN_KINDS
            and _PLAIN_KEYS.issuperset(schema)
            and _PLAIN_CONFIG.issuperset(config)
        )
        if kind in _SAME_AS:
            return self._shape(schema[_SAME_AS[kind]], config)
        if kind in _LEAVES:
            return Shape(_LEAVES[kind], infinite=schema.get("allow_inf_nan") is True)
        match kind:
            case "definitions":
                self._definitions |= {each["ref"]: each for each in schema["definitions"]}
                return self._shape(schema["schema"], config)
            case "definition-ref":
                return self._referred(schema["schema_ref"], config)
            case "chain":
                return self._shape(schema["steps"][0], config)
            case "function-wrap" if relative := schema.get("metadata", {}).get(RELATIVE_TIME):
                shape = self._shape(schema["schema"], config)
                shape.alternatives[-1].relative = relative
                return shape
            case "function-before" | "function-wrap":
                return Shape("custom", self._shape(schema["schema"], config))
            case "nullable":
                return Shape("union", options=(NULL, self._shape(schema["schema"], config)))
            case "union" | "tagged-union":
                shape = self._union(schema["choices"], config)
                # Only from JSON text does pydantic keep midnight as a datetime.
                self.strict |= {"date", "datetime"} <= {option.kind for option in shape.options}
                shape.tagged = kind == "tagged-union"
                return shape
            case "timedelta":
                return Shape("union", options=(Shape("number"), Shape("encoded")))
            case "literal":
                return Shape("choice", choices=tuple(map(_plain, schema["expected"])))
            case "enum":
                shape = Shape("choice", choices=tuple(map(_plain, schema["members"])))
                own_lookup = schema["cls"]._missing_.__func__ is not Enum._missing_.__func__  # type: ignore[attr-defined]
                return Shape("custom", shape) if own_lookup else shape
            case "list" | "set" | "frozenset" | "deque" | "generator":
                items = self._shape(schema.get("items_schema"), config)
                return Shape("array", items, lazy=kind == "generator")
            case "tuple":
                parts = [self._shape(part, config) for part in schema["items_schema"]]
                if (rest := schema.get("variadic_item_index")) is None:
                    return Shape("array", ANY, prefix=tuple(parts))
                return Shape("array", parts[rest], prefix=tuple(parts[:rest]))
            case "dict" | "ordered-dict" | "counter":
                return Shape("map", self._shape(schema.get("values_schema"), config))
            case "is-instance":
                return Shape("instance", cls=schema["cls"])
            case "model" | "dataclass":
                return self._class(schema, config)
            case "model-fields" | "typed-dict" | "dataclass-args":
                return self._record(schema, config)
            case "named-tuple" | "call":
                return self._named_tuple(schema, config)
        return ANY

    def _referred(self, reference: str, config: Schema) -> Shape:
        if reference not in self._built:
            # Registered before it is filled in, so that a recursive type finds itself.
            shape = self._built[reference] = Shape("any")
            vars(shape).update(vars(self._shape(self._definitions[reference], config)))
        return self._built[reference]

    def _union(self, choices: Any, config: Schema) -> Shape:
        listed = choices.values() if isinstance(choices, dict) else choices
        schemas = [choice[0] if isinstance(choice, tuple) else choice for choice in listed]
        unique = {id(schema): schema for schema in schemas if isinstance(schema, Mapping)}
        return Shape("union", options=tuple(self._shape(s, config) for s in unique.values()))

    def _class(self, schema: Schema, config: Schema) -> Shape:
        cls, shape = schema["cls"], self._shape(schema["schema"], config)
        record = shape
        while record.kind == "custom" and record.inner is not None:
            record = record.inner
        if schema.get("root_model") or record.kind != "record":
            return Shape("union", options=(Shape("instance", cls=cls), shape))
        record.cls = cls
        record.unvalidated = dataclasses.is_dataclass(cls) and not hasattr(
            cls, "__pydantic_validator__"
        )
        record.from_attributes = bool(config.get("from_attributes"))
        return Shape("custom", shape) if schema.get("custom_init") else shape

    def _record(self, schema: Schema, config: Schema) -> Shape:
        described = schema["fields"]
        if isinstance(described, list):
            described = {each["name"]: each for each in described if each.get("init") is not False}
        by_name = config.get("validate_by_name") or config.get("populate_by_name")
        extra: Literal["ignore", "allow", "forbid"] = (
            schema.get("extra_behavior") or config.get("extra_fields_behavior") or "ignore"
        )
        record = Shape("record", self._shape(schema.get("extras_schema"), config), extra=extra)
        for name, each in described.items():
            aliases = (
                each.get("validation_alias") if config.get("validate_by_alias", True) else None
            )
            paths = _alias_paths(aliases or name)
            keys = [str(path[0]) for path in paths] + [name] * bool(by_name)
            self.plain &= aliases is None
            nested = any(len(path) > 1 for path in paths)
            record.rebuildable &= not nested and each["schema"]["type"] != "json"
            record.fields.append(
                Field(
                    name,
                    tuple(dict.fromkeys(keys)),
                    ANY if nested else self._shape(each["schema"], config),
                    not nested
                    and each.get("required", schema.get("total", True))
                    and each["schema"]["type"] != "default",
                )
            )
        return record

    def _named_tuple(self, schema: Schema, config: Schema) -> Shape:
        described = schema.get("fields") or schema.get("arguments_schema", {}).get(
            "arguments_schema"
        )
        if not described:
            return ANY
        record = self._record({"fields": described, "extra_behavior": "forbid"}, config)
        by_position = Shape("array", ANY, prefix=tuple(field.shape for field in record.fields))
        return Shape("union", options=(by_position, record))


def _plain(choice: Any) -> Any:
    return choice.value if isinstance(choice, Enum) else choice


def _alias_paths(alias: Any) -> list[list[str | int]]:
    if isinstance(alias, str):
        return [[alias]]
    return list(alias) if isinstance(alias[0], list) else [alias]
