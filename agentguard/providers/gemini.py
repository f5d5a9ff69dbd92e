"""Google's Gemini API, as google-genai gives it (snake_case) and as it is sent (camelCase)."""

from collections.abc import Sequence
from enum import Enum
from functools import cache
from typing import Any

from agentguard.providers.base import Provider, needs
from agentguard.providers.endings import ending_of, word_of
from agentguard.providers.events import Event, whole_pieces
from agentguard.providers.fields import (
    as_data,
    as_schema,
    built,
    built_like,
    count,
    get,
    items,
    put,
    string,
    with_text,
)
from agentguard.providers.messages import CallResult, Message
from agentguard.providers.replies import Reply, RequestedCall
from agentguard.providers.usage import Tokens

_SYSTEM = "gcp.gemini"
_MARKS = ("candidates", "prompt_feedback", "promptFeedback", "usage_metadata", "usageMetadata")
_OTHER_OUTPUT = (
    *("inline_data", "file_data", "executable_code", "code_execution_result"),
    *("tool_call", "tool_response", "function_call"),
)


class Gemini(Provider):
    name = "gemini"

    @needs(*_MARKS, "parts")
    def read_reply(self, response: Any) -> Reply | None:
        parts = items(response, "parts") if get(response, "role") == "model" else ()
        if not all(isinstance(part, str) for part in parts):
            return _content(response)
        return _response(response)

    def write_reply(self, response: Any, reply: Reply) -> None:
        content = _content_to_write(response)
        parts = items(content, "parts")
        if _text(parts) != reply.text:
            parts = with_text(parts, reply.text, _is_text)
        own = [_field(part, "function_call") for part in parts if _is_call(part)]
        for native, call in zip(own, reply.tool_calls, strict=False):
            put(native, "args", as_data(call.arguments))
            if call.id and get(native, "id") is not None:
                put(native, "id", call.id)
        put(content, "parts", [*parts, *_call_parts(response, reply.tool_calls[len(own) :])])

    @needs(*_MARKS)
    def read_event(self, item: Any) -> Event | None:
        if (reply := _response(item)) is None:
            return None
        event = Event(_SYSTEM, reply.text, reply.reasoning, whole_pieces(reply.tool_calls))
        event.finish, event.error, event.model = reply.finish, reply.error, reply.model
        event.id, event.has_other_output = reply.id, reply.has_other_output
        if reply.usage is not None:
            event.tokens, event.usage = reply.tokens, reply.usage
        candidates = items(item, "candidates")
        event.unfollowable = len(candidates) > 1 or any(get(c, "index") for c in candidates)
        return event

    def write_text(self, item: Any, text: str) -> None:
        candidate = get(item, "candidates")[0]
        if _field(candidate, "logprobs_result") is not None:  # they spell out the text too
            put(candidate, _spelling(candidate, "logprobs_result"), None)
        content = get(candidate, "content")
        parts = items(content, "parts")
        first, *others = filter(_is_text, parts)  # all stay, as one may hold a thought's signature
        put(first, "text", text)
        for part in others:
            put(part, "text", "")

    def write_calls(self, items: list[Any], calls: Sequence[RequestedCall]) -> list[Any]:
        closing = next(item for item in items if (_response(item) or Reply()).ending)
        content = _content_to_write(closing)
        put(content, "parts", [*(get(content, "parts") or ()), *_call_parts(closing, calls)])
        return items

    @needs("parts")
    def read_message(self, message: Any) -> Message | None:
        parts, role = get(message, "parts"), get(message, "role")
        if not isinstance(parts, list) or role not in ("user", "model", "tool", "function", None):
            return None
        if role is None and get(message, "kind") is not None:  # Pydantic AI's have parts too
            return None
        if results := [_result(part) for part in parts if _is_result(part)]:
            return Message("tool", _text(parts), results=results)
        calls = [_call(part) for part in parts if _is_call(part)]
        return Message("assistant" if role == "model" or calls else "user", _text(parts), calls)

    def text_message(self, role: str, text: str, like: Any) -> Any:
        """A history has no system role."""
        data = {"role": "model" if role == "assistant" else "user", "parts": [{"text": text}]}
        return built_like(like, "Content", data, or_data=True)

    def write_call_ids(self, message: Any, ids: Sequence[str]) -> None:
        for part, id_ in zip(filter(_is_call, items(message, "parts")), ids, strict=True):
            put(_field(part, "function_call"), "id", id_)

    def write_results(self, messages: list[Any], results: Sequence[CallResult]) -> list[Any]:
        parts = [each.native or _result_part(each) for each in results]
        for part, result in zip(parts, results, strict=True):
            if result.id is not None:
                put(_field(part, "function_response"), "id", result.id)
        parts += (p for message in messages for p in items(message, "parts") if not _is_result(p))
        data = {"role": "user", "parts": parts}
        like = messages[0] if messages else data
        return [built_like(like, "Content", data, or_data=True)] if parts else []

    def describe_tools(self, tools: Sequence[tuple[str, str, dict[str, Any]]]) -> list[Any]:
        keys = "name", "description", "parameters_json_schema"
        declarations = [dict(zip(keys, tool, strict=True)) for tool in tools]
        return [{"function_declarations": declarations}] if tools else []

    def read_tools(self, definition: Any) -> dict[str, Any] | None:
        if not isinstance(declarations := _field(definition, "function_declarations"), list):
            return None
        return {
            string(each, "name"): _field(each, "parameters_json_schema")
            or _json_schema(as_schema(get(each, "parameters")))
            for each in declarations
        }


def _response(response: Any) -> Reply | None:
    usage = _field(response, "usage_metadata")
    if candidates := items(response, "candidates"):
        content, finish = get(candidates[0], "content"), _field(candidates[0], "finish_reason")
        if not (finish or get(content, "role") == "model" or items(content, "parts")):
            return None
        reply = _content(content)
        reply.finish = word_of(finish) if finish else None
        if said := _field(candidates[0], "finish_message"):
            reply.error = None if reply.ending in (None, "whole") else {"message": said}
    elif (blocked := _field(_field(response, "prompt_feedback"), "block_reason")) and isinstance(
        blocked, str | Enum
    ):
        word = word_of(blocked)
        reply = Reply(finish=word if ending_of(word) == "declined" else "content_filter")
    elif _count(usage, "prompt_token_count") or _count(usage, "total_token_count"):
        reply = Reply()
    else:
        return None
    reply.provider, reply.model = _SYSTEM, _field(response, "model_version")
    reply.id, reply.usage = _field(response, "response_id"), usage
    if usage is not None:
        reply.tokens = _tokens(usage)
    return reply


def _content(content: Any) -> Reply:
    reply = Reply(provider=_SYSTEM)
    for part in items(content, "parts"):
        if _is_text(part):
            reply.text += _text([part])
        elif get(part, "thought"):
            reply.reasoning += string(part, "text")
        elif _is_call(part):
            reply.tool_calls.append(_call(part))
        elif any(_field(part, name) is not None for name in _OTHER_OUTPUT):
            reply.has_other_output = True
    return reply


def _tokens(usage: Any) -> Tokens:
    """Thoughts, and what a built-in tool adds to the prompt, are reported apart from the rest."""
    return Tokens(
        _count(usage, "prompt_token_count") + _count(usage, "tool_use_prompt_token_count"),
        _count(usage, "candidates_token_count") + _count(usage, "thoughts_token_count"),
        _count(usage, "cached_content_token_count"),
    )


def _content_to_write(response: Any) -> Any:
    if get(response, "role") == "model":
        return response
    if not (candidates := items(response, "candidates")):
        raise NotImplementedError
    if get(candidate := candidates[0], "content") is None:
        put(candidate, "content", built(candidate, "content", {"role": "model"}))
    return get(candidate, "content")


def _is_text(part: Any) -> bool:
    return isinstance(part, str) or (
        isinstance(get(part, "text"), str) and not get(part, "thought")
    )


def _text(parts: list[Any]) -> str:
    return "".join(p if isinstance(p, str) else get(p, "text") for p in parts if _is_text(p))


def _is_call(part: Any) -> bool:
    """Vertex AI can stream a call as paths and values, and such a call is left unread."""
    call = _field(part, "function_call")
    return bool(string(call, "name")) and not _field(call, "will_continue")


def _call(part: Any) -> RequestedCall:
    call = _field(part, "function_call")
    return RequestedCall(get(call, "name"), get(call, "args") or {}, string(call, "id") or None)


def _call_parts(response: Any, calls: Sequence[RequestedCall]) -> Any:
    holders = response, *items(response, "candidates")
    is_camel = any(isinstance(each, dict) and "finishReason" in each for each in holders)
    key = "functionCall" if is_camel else "function_call"
    parts = [{key: {"name": call.name, "args": as_data(call.arguments)}} for call in calls]
    return built(_content_to_write(response), "parts", parts)


def _is_result(part: Any) -> bool:
    return _field(part, "function_response") is not None


def _result(part: Any) -> CallResult:
    result = _field(part, "function_response")
    content, name = get(result, "response"), string(result, "name") or None
    is_error = get(content, "error") is not None
    return CallResult(string(result, "id") or None, content, is_error, name, part)


def _result_part(result: CallResult) -> dict[str, Any]:
    response = {"error" if result.is_error else "output": result.content}
    return {"function_response": {"name": result.name, "response": response}}


def _json_schema(schema: Any) -> Any:
    """Gemini's own dialect has types in capitals, and ``nullable``."""
    if not isinstance(schema, dict):
        return schema
    written: dict[str, Any] = {}
    for key, value in schema.items():
        if key == "type":
            word = word_of(value)
            written[key] = [word, "null"] if schema.get("nullable") else word
        elif key == "properties" and isinstance(value, dict):
            written[key] = {name: _json_schema(each) for name, each in value.items()}
        elif key in ("any_of", "anyOf"):
            written["anyOf"] = [_json_schema(each) for each in items(schema, key)]
        else:
            written[key] = _json_schema(value) if key == "items" else value
    return written


def _field(holder: Any, name: str) -> Any:
    return get(holder, _spelling(holder, name))


def _count(holder: Any, name: str) -> int:
    return count(holder, _spelling(holder, name))


def _spelling(holder: Any, name: str) -> str:
    return _camel(name) if isinstance(holder, dict) and name not in holder else name


@cache
def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.title, rest))
