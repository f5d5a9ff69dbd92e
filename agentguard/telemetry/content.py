"""Prompts and replies as span attributes, in the JSON schemas of the GenAI conventions."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.progress import Generation
from agentguard.engine.requested_model import MODEL_PARAMETERS
from agentguard.providers.endings import word_of
from agentguard.providers.fields import get, items, string
from agentguard.providers.replies import Reply, RequestedCall
from agentguard.text import clip, encodable
from agentguard.values.rendering import jsonable, render

Json = dict[str, Any]

LONGEST_CONTENT = 16_000
# Tried in turn, for each text, set of arguments and result.
_LONGEST_VALUES = (LONGEST_CONTENT, 15_000, 7_000, 3_000, 1_000, 300)
_LONGEST_NAME = 200
_MOST_MESSAGES = 600  # more than could fit
_PROMPTS = ("messages", "prompt", "contents", "input")
_INSTRUCTIONS = ("system", "system_instruction", "system_prompt", "instructions")
_MEDIA = ("inline_data", "inlineData", "file_data", "fileData")  # Gemini takes bare parts too
_FINISH_REASONS = {
    None: "unknown",
    "whole": "stop",
    "cut_off": "length",
    "declined": "content_filter",
    "invalid": "error",
    "failed": "error",
}
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def as_text(value: Any, limit: int = LONGEST_CONTENT) -> str:
    return clip(render(value, limit), limit)


def request_content(call: Call) -> Json:
    prompt = _prompt(call)
    history = prompt[-_MOST_MESSAGES:] if isinstance(prompt, list | tuple) else [prompt]
    messages = [message for item in history for message in _messages(call, item)]
    attributes = _attribute("gen_ai.input.messages", messages)
    given = (call.arguments.get(name) for name in _INSTRUCTIONS)
    in_config = get(call.arguments.get("config"), "system_instruction")  # Gemini's place for them
    if instructions := next(filter(None, given), in_config):
        system = [{"parts": _instruction_parts(instructions)}]
        attributes |= _attribute("gen_ai.system_instructions", system, only_parts=True)
    return attributes


def reply_content(call: Call, result: object) -> Json:
    """The latest reply, also of a call that failed. A value that is no reply counts as its text."""
    reply = call.state_of(Generation).reply
    if reply is None and result is None:
        return {}
    reply = reply or Reply(as_text(result))
    finish = _FINISH_REASONS.get(reply.ending) or clip(word_of(reply.finish), _LONGEST_NAME)
    if reply.tool_calls and reply.ending in (None, "whole"):
        finish = "tool_call"
    parts = [*_text(reply.reasoning, "reasoning"), *_text(reply.text), *_calls(reply.tool_calls)]
    message = {"role": "assistant", "parts": parts, "finish_reason": finish}
    return _attribute("gen_ai.output.messages", [message])


def _prompt(call: Call) -> Any:
    """The argument that holds the request, or if it is not clear which does, all that may."""
    target = call.origin.target
    for name in (target and target.options.get("param"), *_PROMPTS):
        if name in call.arguments:
            return call.arguments[name]
    known = (*MODEL_PARAMETERS, *_INSTRUCTIONS)
    others = {name: value for name, value in call.arguments.items() if name not in known}
    if len(others) > 1:
        return as_text(others)
    return next(iter(others.values()), ())


def _messages(call: Call, item: Any) -> Iterator[Json]:
    message = None if isinstance(item, str) else call.config.providers.read_message(item)[1]
    if message is None:
        yield {"role": "user", "parts": _text_of_block(item)}
        return
    role, parts = message.role, [*_text(message.text), *_calls(message.calls)]
    if message.results:
        results = [
            {"type": "tool_call_response", "id": _id(each.id), "response": each.content}
            for each in message.results
        ]
        yield {"role": "tool", "parts": results}
        role = "user"  # whose words some APIs put beside the results
    if parts or not (message.results or message.continues):
        yield {"role": clip(role, _LONGEST_NAME), "parts": parts}


def _instruction_parts(given: Any) -> list[Json]:
    """They come as text, as a list of texts or blocks, or as a message with ``parts``."""
    blocks = given if isinstance(given, list | tuple) else items(given, "parts") or [given]
    return [part for block in blocks for part in _text_of_block(block)]


def _text_of_block(block: Any) -> list[Json]:
    if any(get(block, name) for name in _MEDIA):
        return []
    return _text(string(block, "text") or render(block, LONGEST_CONTENT))


def _text(text: str, kind: str = "text") -> list[Json]:
    return [{"type": kind, "content": text}] if text else []


def _calls(calls: Sequence[RequestedCall]) -> Iterator[Json]:
    for each in calls:
        arguments, name = each.arguments, as_text(each.name, _LONGEST_NAME)
        if isinstance(arguments, str) and len(arguments) <= LONGEST_CONTENT:
            with suppress(ValueError, RecursionError):
                arguments = json.loads(arguments)
        yield {"type": "tool_call", "id": _id(each.id), "name": name, "arguments": arguments}


def _id(given: Any) -> str | None:
    return as_text(given, _LONGEST_NAME) if given else None


def _attribute(key: str, messages: list[Json], *, only_parts: bool = False) -> Json:
    """Long values are shortened first. If that is not enough, the oldest parts are left out."""
    for longest in _LONGEST_VALUES:
        kept, has_all = _latest_that_fit(messages, longest)
        if has_all:
            break
    text = encodable(_to_json(kept[0]["parts"] if only_parts else kept))
    is_whole = has_all and longest == LONGEST_CONTENT
    return {key: text} if is_whole else {key: text, "agentguard.content_cut": True}


def _latest_that_fit(messages: list[Json], longest: int) -> tuple[list[Json], bool]:
    kept: list[Json] = []
    room = LONGEST_CONTENT - len("[]")
    for message in reversed(messages):
        parts: list[Json] = []
        copy = message | {"parts": parts}
        room -= len(_to_json(copy)) + len(",")
        for part in reversed(message["parts"]):
            short = {name: _shortened(value, longest) for name, value in part.items()}
            if (room := room - len(_to_json(short)) - len(",")) < 0:
                break
            parts.insert(0, short)
        if room < 0:
            return [copy, *kept] if parts else kept, False
        kept.insert(0, copy)
    return kept, True


def _shortened(value: Any, longest: int) -> Any:
    """Data that is too long becomes the start of its JSON text, as a string."""
    text = render(value, longest)
    return jsonable(value) if len(text) <= longest else clip(text, longest)
