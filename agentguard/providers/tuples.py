"""A tuple's JSON Schema has no ``items``, and providers reject an array without them."""

import copy
from collections.abc import Iterator
from typing import Any

_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_INNER = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
)
_ABOUT_ONE_PLACE = ("title", "description", "default")


def add_tuple_items(schema: Any) -> None:
    """In place, at any depth. The schema accepts the same values afterwards."""
    for node in _innermost_first(schema):
        if "items" not in node and (items := _items_for(node)) is not None:
            node["items"] = items


def remove_tuple_items(schema: Any) -> None:
    """The reverse of ``add_tuple_items``."""
    for node in reversed([*_innermost_first(schema)]):
        if "items" in node and node["items"] == _items_for(node):
            del node["items"]


def _items_for(node: dict[str, Any]) -> Any:
    places = node.get("prefixItems", [] if node.get("maxItems") == 0 else None)
    if not isinstance(places, list):
        return None
    if node.get("maxItems") != len(places):
        return None if "unevaluatedItems" in node else {}
    # No item lies beyond the places, so this only speaks to an API that ignores prefixItems.
    kinds: list[Any] = []
    for place in places:
        if not isinstance(place, dict):
            return {}
        kind = {key: value for key, value in place.items() if key not in _ABOUT_ONE_PLACE}
        if kind not in kinds:
            kinds.append(copy.deepcopy(kind))
    if not kinds or {} in kinds:
        return {}
    return kinds[0] if len(kinds) == 1 else {"anyOf": kinds}


def _innermost_first(schema: Any) -> Iterator[dict[str, Any]]:
    """Only schemas: a default or an example may look like one."""
    if isinstance(schema, list):
        for each in schema:
            yield from _innermost_first(each)
    elif isinstance(schema, dict):
        for key, value in schema.items():
            if key in _INNER:
                yield from _innermost_first(value)
            elif key in _BY_NAME and isinstance(value, dict):
                yield from _innermost_first([*value.values()])
        yield schema
