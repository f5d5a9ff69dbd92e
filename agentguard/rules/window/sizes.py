"""What a message sends: its texts, with ``None`` for each image, sound or file."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from agentguard.providers.base import Provider
from agentguard.providers.fields import get
from agentguard.providers.histories import COMMON_FORMATS
from agentguard.providers.messages import Message

_MEDIA = ("image", "image_url", "input_image", "input_audio", "file", "input_file", "document")
_MEDIA_KINDS = frozenset({*_MEDIA, "images", "audio", "video"})
_MIME_TYPE = re.compile(r"(image|audio|video)/[\w.+-]+|application/pdf")
_TEXT_FIELDS = (
    *("content", "text", "thinking", "reasoning_content", "output"),
    *("name", "arguments", "function", "tool_calls", "summary"),
)
_DEEPEST_MEDIA = 6


def parts_of(native: Any, provider: Provider, message: Message) -> Iterator[str | None]:
    # These are counted block by block, reasoning too, which a Message does not keep.
    if provider.name in COMMON_FORMATS:
        yield from _blocks(native)
        return
    yield message.text
    for call in message.calls:
        yield call.name
        yield _as_text(call.arguments)
    counted = {id(call.arguments) for call in message.calls}
    for result in message.results:
        for block in result.content if isinstance(result.content, list) else [result.content]:
            media = _media_in(block, set())
            yield from [None] * media if media else [_as_text(block)]
            counted.add(id(block))
    yield from [None] * _media_in(native, counted)


def _blocks(holder: Any) -> Iterator[str | None]:
    if isinstance(holder, str):
        yield holder
        return
    if get(holder, "type") in _MEDIA:
        source = get(holder, "source")
        yield get(source, "data") if get(source, "type") == "text" else None
        return
    for name in _TEXT_FIELDS:
        part = get(holder, name)
        for each in part if isinstance(part, list | tuple) else () if part is None else [part]:
            if (
                isinstance(each, dict)
                and name in ("content", "output", "arguments")
                and "type" not in each
            ):
                yield json.dumps(each, ensure_ascii=False, default=str)
            else:
                yield from _blocks(each)
    if (arguments := get(holder, "input")) is not None:
        yield json.dumps(arguments, ensure_ascii=False, default=str)


def _as_text(data: Any) -> str:
    if isinstance(data, str):
        return data
    return json.dumps(data, ensure_ascii=False, default=str, skipkeys=True)


def _media_in(value: Any, skipped: set[int], depth: int = 0) -> int:
    """How many blocks say that they are media: by their type, their one key or a MIME type."""
    if depth > _DEEPEST_MEDIA or id(value) in skipped:
        return 0
    if isinstance(value, list | tuple):
        return sum(_media_in(each, skipped, depth + 1) for each in value)
    fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    found = 0
    for key, inner in fields.items():
        if isinstance(inner, str):
            if (key == "type" and inner in _MEDIA_KINDS) or _MIME_TYPE.fullmatch(inner):
                return 1
        elif key == "images" and isinstance(inner, list):
            found += len(inner)
        elif key in _MEDIA_KINDS and len(fields) == 1:
            return 1
        elif inner is not None:
            found += _media_in(inner, skipped, depth + 1)
    return found
