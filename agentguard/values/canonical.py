"""Arguments as JSON that loses nothing, to show to an approver and to tell calls apart by.

A model's own serialisation will not do: it masks secrets and leaves out excluded fields, so two
different calls would look the same.
"""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python


class NotData(Exception):
    """The value has no JSON form."""


def canonical(value: Any) -> Any:
    """JSON data from which the value's contract builds it again."""
    if isinstance(value, Enum):
        return canonical(value.value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(canonical(key)): canonical(item) for key, item in value.items()}
    if isinstance(value, list | tuple | deque):
        return [canonical(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(canonical, value), key=repr)
    if isinstance(value, Decimal):
        text = format(value, "f") if abs(value.adjusted()) < 100 else str(value)
        return text.rstrip("0").rstrip(".") if "." in text and "E" not in text else text
    if isinstance(value, BaseModel):
        if value.__pydantic_root_model__:  # importing RootModel builds a model, which is slow
            return canonical(vars(value)["root"])
        aliases = {name: field.validation_alias for name, field in type(value).model_fields.items()}
        keys = {name: alias for name, alias in aliases.items() if isinstance(alias, str)}
        return {keys.get(name, name): canonical(item) for name, item in value}
    if dataclasses.is_dataclass(value):
        return {
            f.name: canonical(getattr(value, f.name)) for f in dataclasses.fields(value) if f.init
        }
    if hasattr(value, "get_secret_value"):
        return canonical(value.get_secret_value())
    if isinstance(value, bytes | bytearray):
        return value.decode("utf-8", "surrogateescape")
    try:
        if not isinstance(value, Iterator):
            return to_jsonable_python(value)
    except PydanticSerializationError:
        pass
    raise NotData(type(value).__name__)


def comparable(data: Any) -> Any:
    """JSON data in which 5.0 is written as 5."""
    if isinstance(data, dict):
        return {key: comparable(item) for key, item in data.items()}
    if isinstance(data, list):
        return [comparable(item) for item in data]
    return int(data) if isinstance(data, float) and data.is_integer() else data
