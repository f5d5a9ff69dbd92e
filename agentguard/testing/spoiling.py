"""Spoiling a copy of a tool's result or a model's reply, as a faulty service would."""

import dataclasses
import json
from collections.abc import Callable
from contextlib import suppress
from random import Random
from typing import Any

from pydantic import BaseModel

from agentguard.engine.streaming import is_stream
from agentguard.providers.fields import get, items, put
from agentguard.providers.registry import BUILT_IN
from agentguard.providers.replies import Reply
from agentguard.testing.chaos import Chaos

_GONE = object()
_CUT_OFF = {
    **dict.fromkeys(("finish", "finish_reason", "finishReason", "done_reason"), "length"),
    **dict.fromkeys(("stop_reason", "stopReason"), "max_tokens"),
    "status": "incomplete",
}


class CannotSpoil(Exception):
    """The value has nothing of what the fault strikes."""


def spoil_result(fault: Chaos, result: Any, random: Random) -> Any:
    if is_stream(result):
        raise CannotSpoil
    if fault.type == "corrupt_text":
        return _changed(result, _in_each_text(result, _garbled))
    change: Callable[[Any], Any] = {
        "null_field": lambda _: None,
        "missing_field": lambda _: _GONE,
        "wrong_type": lambda value: [0, 1] if isinstance(value, str) else "n/a",
        "huge_result": lambda value: _swollen(value, fault.size),
    }[fault.type]
    spoilt = _in_a_field(result, change, fault, random)
    return None if spoilt is _GONE else spoilt


def _in_a_field(value: Any, change: Callable[[Any], Any], fault: Chaos, random: Random) -> Any:
    def within(data: Any) -> Any:
        return _in_a_field(data, change, fault, random)

    is_huge = fault.type == "huge_result"
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return json.dumps(within(json.loads(value)), ensure_ascii=False)
    if isinstance(value, BaseModel):  # it fails where the tool's own construction of it would
        return type(value).model_validate(within(value.model_dump(by_alias=True)))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        given = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
        return type(value)(**within(given))
    if isinstance(value, list) and value and not is_huge:
        first = within(value[0])
        return value[1:] if first is _GONE else [first, *value[1:]]
    if isinstance(value, dict) and value:
        return _in_mapping(value, change, fault, random)
    if fault.field is not None:
        raise CannotSpoil
    return change(value)


def _in_mapping(value: dict[Any, Any], change: Any, fault: Chaos, random: Random) -> Any:
    keys = [key for key, item in value.items() if item is not None] or list(value)
    if fault.type == "huge_result":
        keys = [key for key in keys if isinstance(value[key], str | list)] or keys
    if fault.field is not None and fault.field not in value:
        for key, item in value.items():
            with suppress(CannotSpoil):
                return {**value, key: _in_a_field(item, change, fault, random)}
        raise CannotSpoil
    chosen = random.choice(keys) if fault.field is None else fault.field
    spoilt = {**value, chosen: change(value[chosen])}
    return {key: item for key, item in spoilt.items() if item is not _GONE}


def _swollen(value: Any, size: int) -> Any:
    if isinstance(value, list) and value:
        return value * (size // len(repr(value)) + 1)
    text = f"{value} "
    return text * (size // len(text) + 1)


def _in_each_text(value: Any, change: Callable[[str], str]) -> Any:
    """Keys, numbers and dates stay as they are."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {key: _in_each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_in_each_text(item, change) for item in value]
    if isinstance(value, BaseModel):
        return value.model_copy(update=_in_each_text(dict(value), change))
    return value


def _garbled(text: str) -> str:
    return "".join("\ufffd" if index % 3 == 1 else each for index, each in enumerate(text))


def _changed(before: Any, after: Any) -> Any:
    if after is before or after == before:
        raise CannotSpoil
    return after


def spoil_reply(fault: Chaos, response: Any) -> Any:
    if is_stream(response) or (original := BUILT_IN.read_reply(response)) is None:
        raise CannotSpoil
    change: Callable[[str], str] = {
        "empty_reply": lambda _: "",
        "truncated_reply": lambda text: text[: len(text) // 2],
        "malformed_reply": _malformed,
    }[fault.type]
    if isinstance(response, str):
        return _changed(response, change(response))
    reply = original.copy()
    texts = [call for call in reply.tool_calls if isinstance(call.arguments, str)]
    if fault.type == "malformed_reply" and not texts and change(reply.text) == reply.text:
        raise CannotSpoil
    for call in texts:
        call.arguments = change(call.arguments)
    reply.text = change(reply.text)
    response = BUILT_IN.rewritten(response, reply)
    _conclude(fault, response)
    return response


def _malformed(text: str) -> str:
    """Prose cannot be malformed. JSON loses its colons, which no repair can be sure of."""
    return text.replace(":", " = =") if "{" in text else text


def _conclude(fault: Chaos, holder: Any) -> None:
    """Make the rest of the response agree, in whichever provider's format it is."""
    if fault.type == "truncated_reply":
        for key, word in _CUT_OFF.items():
            if isinstance(was := get(holder, key), str) and was.isupper():
                put(holder, key, type(was)("MAX_TOKENS"))  # Gemini's is an enum
            elif was is not None or (isinstance(holder, Reply) and key == "finish"):
                put(holder, key, word)
    elif fault.type == "empty_reply":
        for key in ("tool_calls", "invalid_tool_calls", "output", "content", "parts"):
            if isinstance(get(holder, key), list):
                put(holder, key, [])
    inner = (get(holder, key) for key in ("message", "output", "content", "response_metadata"))
    for each in (*items(holder, "choices"), *items(holder, "candidates"), *inner):
        if each and not isinstance(each, str | list):
            _conclude(fault, each)
