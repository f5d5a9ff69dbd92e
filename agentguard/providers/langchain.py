"""LangChain's messages, as its chat models take and give them."""

import json
from collections.abc import Sequence
from typing import Any

from agentguard.providers.base import Provider, needs
from agentguard.providers.events import CallPiece, Event, whole_pieces
from agentguard.providers.fields import (
    as_json,
    built_like,
    count,
    get,
    is_text,
    items,
    put,
    string,
    text_of,
    with_text,
)
from agentguard.providers.messages import CallResult, Message
from agentguard.providers.replies import Reply, RequestedCall
from agentguard.providers.responses import finish_of
from agentguard.providers.usage import Tokens

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}
_ROLES |= {"function": "tool", "developer": "system", "user": "user", "assistant": "assistant"}
_CLASSES = {"user": "Human", "assistant": "AI", "system": "System"}
_FINISHES = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_CALL_BLOCKS = ("tool_use", "tool_call", "function_call")
_THOUGHT_BLOCKS = ("thinking", "reasoning", "reasoning_content", "redacted_thinking")
_ORDINARY_BLOCKS = (*_CALL_BLOCKS, *_THOUGHT_BLOCKS, "tool_call_chunk", "input_json_delta")
_SYSTEMS = {
    "azure_openai": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "bedrock_converse": "aws.bedrock",
    "google_genai": "gcp.gemini",
    "google_vertexai": "gcp.vertex_ai",
    "mistralai": "mistral_ai",
    "xai": "x_ai",
}


class LangChain(Provider):
    """``bind_tools`` takes OpenAI's schemas, so this has none of its own."""

    @needs("response_metadata")
    def read_reply(self, response: Any) -> Reply | None:
        about = get(response, "response_metadata")
        if not isinstance(about, dict) or get(response, "type") not in ("ai", "AIMessageChunk"):
            return None
        system = string(about, "model_provider") or "langchain"
        reply = Reply(text_of(get(response, "content")), _calls(response), _finish(about))
        reply.provider, reply.error = _SYSTEMS.get(system, system), get(about, "error")
        reply.model, reply.id = get(about, "model_name") or get(about, "model"), get(about, "id")
        reply.usage = get(response, "usage_metadata")
        reply.tokens = _tokens(reply.usage)
        _add_blocks(reply, items(response, "content"))
        extra = get(response, "additional_kwargs")
        reply.reasoning = reply.reasoning or string(extra, "reasoning_content")
        if get(extra, "audio") or (get(extra, "function_call") and not reply.tool_calls):
            reply.has_other_output = True
        if refusal := string(extra, "refusal"):
            reply.text, reply.finish = refusal, "refusal"
        return reply

    def write_reply(self, response: Any, reply: Reply) -> None:
        if text_of(get(response, "content")) != reply.text:
            self.write_text(response, reply.text)
        if reply.tool_calls != _calls(response):
            _write_calls(response, reply.tool_calls)

    @needs("response_metadata")
    def read_event(self, item: Any) -> Event | None:
        """A model that cannot stream yields its whole message."""
        if (reply := self.read_reply(item)) is None:
            return None
        event = Event(reply.provider or "", text_of(get(item, "content")), reply.reasoning)
        pieces = items(item, "tool_call_chunks")
        event.calls = [_piece(each) for each in pieces] or whole_pieces(reply.tool_calls)
        event.finish, event.error, event.model = reply.finish, reply.error, reply.model
        event.has_other_output = reply.has_other_output or reply.finish == "refusal"
        event.id = reply.id
        if reply.usage is not None:
            event.tokens, event.usage, event.adds_tokens = reply.tokens, reply.usage, True
        return event

    def write_text(self, item: Any, text: str) -> None:
        content = get(item, "content")
        put(item, "content", with_text(content, text) if isinstance(content, list) else text)
        get(item, "response_metadata").pop("logprobs", None)  # they spell out the text too

    def write_calls(self, items: list[Any], calls: Sequence[RequestedCall]) -> list[Any]:
        closing = next(item for item in items if (self.read_reply(item) or Reply()).ending)
        _write_calls(closing, calls)
        return items

    @needs("type")
    def read_message(self, message: Any) -> Message | None:
        if type(message) is tuple and len(message) == 2 and isinstance(message[0], str):
            role = _ROLES.get(message[0])
            return None if role in (None, "tool") else Message(role or "", text_of(message[1]))
        kind = string(message, "type").removesuffix("MessageChunk").lower()
        role, content = _ROLES.get(string(message, "role") if kind == "chat" else kind), None
        if role is None or (content := get(message, "content")) is None:
            return None
        if role == "tool":
            id_, name = get(message, "tool_call_id"), string(message, "name") or None
            is_error = get(message, "status") == "error"
            id_ = id_ if isinstance(id_, str) else None
            return Message(role, results=[CallResult(id_, content, is_error, name, message)])
        return Message(role, text_of(content), _calls(message))

    def text_message(self, role: str, text: str, like: Any) -> Any:
        data = {"content": text}
        if isinstance(like, dict | tuple):
            return data | {"role": role}
        return built_like(like, f"{_CLASSES[role]}Message", data)

    def write_call_ids(self, message: Any, ids: Sequence[str]) -> None:
        calls = zip(_calls(message), ids, strict=True)
        _write_calls(message, [RequestedCall(c.name, c.arguments, id_) for c, id_ in calls])

    def write_results(self, messages: list[Any], results: Sequence[CallResult]) -> list[Any]:
        written = []
        for result in results:
            if (message := result.native) is None:
                data = {"type": "tool", "content": result.content, "tool_call_id": result.id}
                data |= {"name": result.name, "status": "error" if result.is_error else "success"}
                # A chat model takes a dict among its messages.
                message = built_like(next(iter(messages), data), "ToolMessage", data)
            elif result.id is not None:
                put(message, "tool_call_id", result.id)
            written.append(message)
        return written


def _finish(about: Any) -> Any:
    if about.get("object") == "response" and about.get("status"):
        return finish_of(about)  # its finish_reason does not say why a reply is incomplete
    finish = next((about[key] for key in _FINISHES if about.get(key)), None)
    if isinstance(finish, str) and finish == finish[: len(finish) // 2] * 2:
        return finish[: len(finish) // 2]  # adding chunks up joins a word that came twice
    return finish


def _tokens(usage: Any) -> Tokens:
    details = get(usage, "input_token_details")
    cached = count(details, "cache_read"), count(details, "cache_creation")
    return Tokens(count(usage, "input_tokens"), count(usage, "output_tokens"), *cached)


def _add_blocks(reply: Reply, blocks: list[Any]) -> None:
    for block in blocks:
        if (kind := get(block, "type")) in _THOUGHT_BLOCKS:
            parts = (*items(block, "summary"), get(block, "reasoning_content"))
            reply.reasoning += string(block, kind) or "".join(string(p, "text") for p in parts)
        elif kind == "refusal":
            reply.text, reply.finish = string(block, "refusal"), "refusal"
        elif not is_text(block) and kind not in _ORDINARY_BLOCKS:
            reply.has_other_output = True
    if any(get(block, "phase") == "commentary" for block in blocks):
        reply.answer = text_of([b for b in blocks if get(b, "phase") != "commentary"])


def _calls(message: Any) -> list[RequestedCall]:
    """A chunk's ``tool_calls`` guess at the end of arguments that are cut off."""
    natives = items(message, "tool_call_chunks") or [
        *items(message, "tool_calls"),
        *items(message, "invalid_tool_calls"),
    ]
    return [
        RequestedCall(string(c, "name"), get(c, "args") or {}, string(c, "id")) for c in natives
    ]


def _piece(chunk: Any) -> CallPiece:
    index, id_ = get(chunk, "index"), string(chunk, "id")
    which = index if isinstance(index, int | str) else object()  # LangChain joins only by index
    return CallPiece(which, string(chunk, "name"), string(chunk, "args"), id_)


def _write_calls(message: Any, calls: Sequence[RequestedCall]) -> None:
    valid, invalid, chunks = [], [], []
    for index, call in enumerate(calls):
        native: dict[str, Any] = {"name": call.name, "id": call.id, "args": as_json(call.arguments)}
        chunks.append(native | {"index": index, "type": "tool_call_chunk"})
        if isinstance(arguments := _parsed(call.arguments), dict):
            valid.append(native | {"args": arguments, "type": "tool_call"})
        else:
            invalid.append(native | {"error": None, "type": "invalid_tool_call"})
    put(message, "tool_calls", valid)
    put(message, "invalid_tool_calls", invalid)
    if get(message, "tool_call_chunks") is not None:
        put(message, "tool_call_chunks", chunks)
    # Some models keep the API's own form of each call too, and send that back.
    (get(message, "additional_kwargs") or {}).pop("tool_calls", None)
    blocks = [block for block in items(message, "content") if get(block, "type") in _CALL_BLOCKS]
    for block, native in zip(blocks, valid, strict=False):
        block["call_id" if "call_id" in block else "id"] = native["id"]
        for key in block.keys() & {"input", "args", "arguments"}:
            block[key] = as_json(native["args"]) if key == "arguments" else native["args"]


def _parsed(arguments: Any) -> Any:
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return None
