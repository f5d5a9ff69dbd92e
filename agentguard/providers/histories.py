"""Where a message history may be cut, in OpenAI's and Anthropic's formats alike."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from agentguard.providers.fields import get, items, text_of

_MEDIA = ("image", "image_url", "input_image", "input_audio", "file", "input_file", "document")


def is_system(message: Any) -> bool:
    return get(message, "role") in ("system", "developer")


def is_result(message: Any) -> bool:
    return (
        get(message, "role") in ("tool", "function")
        or str(get(message, "type")).endswith("_output")
        or any(get(block, "type") == "tool_result" for block in items(message, "content"))
    )


def is_request(message: Any) -> bool:
    """A user's own turn. Anthropic's tool results come under that role too."""
    return get(message, "role") == "user" and not is_result(message)


def has_users_words(message: Any) -> bool:
    return is_request(message) or (
        get(message, "role") == "user" and bool(text_of(get(message, "content")))
    )


def unit_starts(messages: Sequence[Any]) -> list[int]:
    """Where each indivisible run of messages starts: a request, or a reply with its results."""
    starts, awaited, in_reply = [], 0, False
    for index, message in enumerate(messages):
        if is_result(message):
            blocks = [b for b in items(message, "content") if get(b, "type") == "tool_result"]
            awaited, in_reply = max(awaited - max(len(blocks), 1), 0), False
            if index:
                continue
        # In the Responses API one reply is several items: reasoning, a message, calls.
        is_request_ = is_request(message)
        if (
            not index
            or (is_request_ and not (awaited and in_reply))
            or not (in_reply or awaited or is_request_)
        ):
            starts.append(index)
            awaited = 0
        in_reply = not is_request_ or (in_reply and awaited > 0)
        awaited += _calls_in(message)
    return starts


def parts_of(message: Any) -> Iterator[str | None]:
    """The texts that a message sends, with ``None`` for each image, sound or file."""
    if isinstance(message, str):
        yield message
        return
    if get(message, "type") in _MEDIA:
        source = get(message, "source")
        yield get(source, "data") if get(source, "type") == "text" else None
        return
    for name in (
        "content",
        "text",
        "thinking",
        "reasoning_content",
        "output",
        "name",
        "arguments",
        "function",
        "tool_calls",
        "summary",
    ):
        part = get(message, name)
        for each in part if isinstance(part, list | tuple) else () if part is None else [part]:
            if (
                isinstance(each, dict)
                and name in ("content", "output", "arguments")
                and "type" not in each
            ):
                yield json.dumps(each, ensure_ascii=False, default=str)
            else:
                yield from parts_of(each)
    if (arguments := get(message, "input")) is not None:
        yield json.dumps(arguments, ensure_ascii=False, default=str)


def _calls_in(message: Any) -> int:
    uses = sum(get(block, "type") == "tool_use" for block in items(message, "content"))
    is_call = get(message, "call_id") is not None or get(message, "function_call") is not None
    return len(items(message, "tool_calls")) + uses + (is_call and not is_result(message))
