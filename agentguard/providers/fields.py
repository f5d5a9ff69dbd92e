"""Reading and writing a provider's data the same way whether it is an SDK object or a dict."""

import json
import sys
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel, TypeAdapter

_TEXT_BLOCKS = ("text", "output_text", "input_text")


def get(holder: Any, name: str) -> Any:
    if type(holder) is dict:
        return holder.get(name)
    if holder is None:
        return None
    kind: type = type(holder)
    return _getter(kind)(holder, name, None)


def fields_of(holder: Any) -> Any:
    """A pydantic model as a dict, for reading many of its fields. Anything else stays as it is."""
    if type(holder) is dict or not isinstance(holder, BaseModel):
        return holder
    extra = getattr(holder, "__pydantic_extra__", None)
    return holder.__dict__ | extra if extra else holder.__dict__


def put(holder: Any, name: str, value: Any) -> None:
    if isinstance(holder, dict):
        holder[name] = value
    else:
        setattr(holder, name, value)


def built(holder: Any, name: str, data: Any) -> Any:
    """JSON ``data`` in the classes that the SDK would have made for this field of ``holder``."""
    kind: type = type(holder)
    if isinstance(holder, dict):
        return data
    if isinstance(holder, BaseModel) and name in type(holder).model_fields:
        return _field_adapter(kind, name).validate_python(data)
    return _with_attributes(data)


def built_like(item: Any, class_name: str, data: dict[str, Any], *, or_data: bool = False) -> Any:
    """A value of another class than ``item``, which the SDK that made ``item`` has beside it."""
    if isinstance(item, dict):
        return data
    for module in (each.__module__ for each in type(item).__mro__):
        for name in (module, module.rpartition(".")[0]):
            kind = getattr(sys.modules.get(name), class_name, None)
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                return kind.model_validate(data)
    if or_data:
        return data
    raise NotImplementedError


def is_from(value: Any, package: str) -> bool:
    return type(value).__module__.partition(".")[0] == package


def items(holder: Any, name: str) -> list[Any]:
    value = holder.get(name) if type(holder) is dict else get(holder, name)
    return list(value) if value and isinstance(value, (list, tuple)) else []


def count(holder: Any, name: str) -> int:
    value = holder.get(name) if type(holder) is dict else get(holder, name)
    return value if type(value) is int and value > 0 else 0


def string(holder: Any, name: str) -> str:
    value = holder.get(name) if type(holder) is dict else get(holder, name)
    return value if isinstance(value, str) else ""


def text_of(content: Any) -> str:
    """The text of a message's content, which is a string or a list of blocks."""
    if isinstance(content, str):
        return content
    blocks = content if isinstance(content, (list, tuple)) else ()
    return "".join(b if isinstance(b, str) else string(b, "text") for b in blocks if is_text(b))


def is_text(block: Any) -> bool:
    return isinstance(block, str) or get(block, "type") in _TEXT_BLOCKS


def with_text(blocks: list[Any], text: str, is_text: Callable[[Any], bool] = is_text) -> list[Any]:
    """``blocks``, with ``text`` written into the first that has text, and no other such."""
    first = next((index for index, block in enumerate(blocks) if is_text(block)), len(blocks))
    kept = blocks[first : first + 1] if text else []
    if kept and isinstance(kept[0], str):
        kept = [text]
    elif kept:
        put(kept[0], "text", text)
    return [*blocks[:first], *kept, *(block for block in blocks[first:] if not is_text(block))]


def as_json(arguments: Any) -> str:
    if isinstance(arguments, str):
        return arguments
    return json.dumps(arguments, ensure_ascii=False, default=str)


def as_data(arguments: Any) -> Any:
    return json.loads(arguments) if isinstance(arguments, str) else arguments


def as_schema(schema: Any) -> Any:
    """Some SDKs have a class for a JSON Schema."""
    if isinstance(schema, BaseModel):
        return schema.model_dump(mode="json", by_alias=True, exclude_none=True)
    return schema


def declared_fields(kind: type) -> frozenset[str] | None:
    """All that ``get`` can find beside an instance's keys or extra fields, if the class tells."""
    if issubclass(kind, dict):
        return frozenset()
    if issubclass(kind, BaseModel) and _getter(kind) is not getattr:
        return frozenset({*dir(kind), *kind.model_fields})
    return None


def _with_attributes(data: Any) -> Any:
    """For a stand-in of an SDK's object. A call's arguments are a dict there too."""
    if isinstance(data, list):
        return list(map(_with_attributes, data))
    if not isinstance(data, dict):
        return data
    fields = {
        k: v if k in ("input", "args", "arguments") else _with_attributes(v)
        for k, v in data.items()
    }
    return SimpleNamespace(**fields)


@lru_cache(maxsize=512)
def _getter(kind: type) -> Callable[[Any, str, None], Any]:
    if issubclass(kind, Mapping):
        return kind.get
    if getattr(kind, "__getattr__", None) is not vars(BaseModel)["__getattr__"]:
        return getattr
    on_class = frozenset(dir(kind))

    def from_model(model: Any, name: str, default: None) -> Any:
        """Asking a pydantic model for an attribute that it lacks is slow."""
        if name in (fields := model.__dict__):
            return fields[name]
        if name in on_class:
            return getattr(model, name, default)
        return (getattr(model, "__pydantic_extra__", None) or fields).get(name)

    return from_model


@lru_cache(maxsize=64)
def _field_adapter(kind: type[BaseModel], name: str) -> TypeAdapter[Any]:
    annotation: Any = kind.model_fields[name].annotation
    return TypeAdapter(annotation)
