"""Reading a provider's data the same way whether it is an SDK object or a dict."""

from collections.abc import Mapping
from typing import Any


def get(holder: Any, name: str) -> Any:
    if type(holder) is dict:
        return holder.get(name)
    if holder is None:
        return None
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def put(holder: Any, name: str, value: Any) -> None:
    if isinstance(holder, dict):
        holder[name] = value
    else:
        setattr(holder, name, value)


def items(holder: Any, name: str) -> list[Any]:
    value = get(holder, name)
    return list(value) if isinstance(value, list | tuple) else []


def count(holder: Any, name: str) -> int:
    value = get(holder, name)
    return value if type(value) is int and value > 0 else 0


def text_of(content: Any) -> str:
    """The text of a message's content, which is a string or a list of blocks."""
    if not isinstance(content, list | tuple):
        return content if isinstance(content, str) else ""
    texts = (block if isinstance(block, str) else _visible_text(block) for block in content)
    return "".join(text for text in texts if isinstance(text, str))


def _visible_text(block: Any) -> Any:
    return (
        get(block, "text") if get(block, "type") in ("text", "output_text", "input_text") else None
    )
