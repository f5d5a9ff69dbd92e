"""The shape of a JSON Schema. Where it cannot follow a keyword it is looser, never stricter."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from agentguard.parsing.shape import ANY, Field, Shape, ShapeKind

_LEAVES: dict[str, ShapeKind] = {
    "null": "null",
    "boolean": "boolean",
    "integer": "integer",
    "number": "number",
}
_FORMATS: dict[Any, ShapeKind] = {"date": "date", "date-time": "datetime"}

Schema = Mapping[str, Any]


class SchemaOutline:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._built: dict[int, Shape] = {}
        self.shape = self._shape(root)

    def parts(self, schema: Any, *keywords: str) -> list[Schema]:
        """``schema`` and those that apply to the same value, through ``$ref`` and ``keywords``."""
        found = [schema] if isinstance(schema, Mapping) else []
        for part in found:
            linked = [self._target(part.get("$ref"))]
            for keyword in keywords:
                value = part.get(keyword)
                if keyword == "dependentSchemas" and value:
                    value = list(value.values())
                linked += value if isinstance(value, list) else [value]
            for other in linked:
                if isinstance(other, Mapping) and not any(other is seen for seen in found):
                    found.append(other)
        return found

    def every_branch(self, schema: Any) -> list[Schema]:
        return self.parts(schema, "allOf", "anyOf", "oneOf", "then", "else", "dependentSchemas")

    def _shape(self, schema: Any) -> Shape:
        if not isinstance(schema, Mapping):
            return ANY
        if id(schema) not in self._built:
            # Registered before it is filled in, so that a recursive schema finds itself.
            shape = self._built[id(schema)] = Shape("any")
            vars(shape).update(vars(self._build(schema)))
        return self._built[id(schema)]

    def _build(self, schema: Schema) -> Shape:
        parts = self.parts(schema, "allOf")
        merged = {key: value for part in reversed(parts) for key, value in part.items()}
        choices = [merged["const"]] if "const" in merged else merged.get("enum")
        if choices is not None:
            scalars = not any(isinstance(choice, dict | list) for choice in choices)
            return Shape("choice", choices=tuple(choices)) if scalars else ANY
        branches = merged.get("anyOf") or merged.get("oneOf")
        types = merged.get("type") or ("object" if "properties" in merged else None)
        if branches and (types is None or (types == "object" and "properties" not in merged)):
            return Shape("union", options=tuple(map(self._shape, branches)))
        if types is None:
            return ANY
        if isinstance(types, str):
            return self._typed(types, schema, merged)
        return Shape("union", options=tuple(self._typed(name, schema, merged) for name in types))

    def _typed(self, name: str, schema: Schema, merged: Schema) -> Shape:
        if name == "string":
            return Shape(_FORMATS.get(merged.get("format"), "string"), unvalidated=True)
        if name == "array":
            items, prefix = merged.get("items"), merged.get("prefixItems", ())
            if isinstance(items, list):
                items, prefix = None, items
            return Shape("array", self._shape(items), prefix=tuple(map(self._shape, prefix)))
        return self._object(schema, merged) if name == "object" else Shape(_LEAVES[name])

    def _object(self, schema: Schema, merged: Schema) -> Shape:
        certain, possible = self.parts(schema, "allOf"), self.every_branch(schema)
        required = {name for part in certain for name in part.get("required", ())}
        shapes = {name: ANY for part in possible for name in part.get("properties", ())}
        for part in reversed(certain):
            shapes |= {name: self._shape(sub) for name, sub in part.get("properties", {}).items()}
        patterned = any("patternProperties" in part for part in possible)
        additional = None if patterned else merged.get("additionalProperties")
        if not any("properties" in part for part in possible) and additional is not False:
            return Shape("map", self._shape(additional))
        shapes |= dict.fromkeys(sorted(required - shapes.keys()), ANY)
        return Shape(
            "record",
            self._shape(additional),
            fields=[
                Field(name, (name,), shape, name in required) for name, shape in shapes.items()
            ],
            open_ended=patterned or additional not in (None, False),
            extra="forbid" if additional is False else "allow",
        )

    def _target(self, reference: Any) -> Any:
        if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
            return None
        target: Any = self._root
        for step in unquote(reference).split("/")[1:]:
            step = step.replace("~1", "/").replace("~0", "~")
            try:
                target = target[int(step) if isinstance(target, list) else step]
            except (LookupError, TypeError, ValueError):
                return None
        return target
