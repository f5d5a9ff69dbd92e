"""Anthropic's Messages API, and the servers that are compatible with it."""

from collections.abc import Sequence
from typing import Any

from agentguard.providers.base import ErrorKind, Provider, needs
from agentguard.providers.events import CallPiece, Event
from agentguard.providers.fields import (
    as_data,
    as_json,
    built,
    built_like,
    count,
    get,
    is_from,
    is_text,
    items,
    put,
    string,
    text_of,
    with_text,
)
from agentguard.providers.messages import CallResult, Message
from agentguard.providers.replies import Reply, RequestedCall
from agentguard.providers.usage import Tokens

_EVENTS = ("message_", "content_block_")
_HELPER_EVENTS = ("text", "input_json", "thinking", "citation", "signature", "compaction")
_ORDINARY_BLOCKS = ("text", "tool_use", "thinking", "redacted_thinking", "reasoning")


class Anthropic(Provider):
    name = "anthropic"
    has_strict_names = True

    @needs("content")
    def read_reply(self, response: Any) -> Reply | None:
        blocks, finish = get(response, "content"), get(response, "stop_reason")
        if not isinstance(blocks, list) or (
            finish is None and (get(response, "role") != "assistant" or get(response, "tool_calls"))
        ):
            return None
        reply = Reply(finish=finish, provider="anthropic", model=get(response, "model"))
        reply.id, reply.usage = get(response, "id"), get(response, "usage")
        reply.tokens = _tokens(reply.usage)
        if others := _other_iterations(reply.usage):
            reply.prompt_tokens, reply.tokens = reply.tokens.input, _sum([reply.usage, *others])
        for block in blocks:
            if is_text(block):
                reply.text += text_of([block])
            elif (kind := get(block, "type")) == "tool_use":
                reply.tool_calls.append(_call(block))
            elif kind == "thinking":
                reply.reasoning += string(block, "thinking")
            elif kind not in _ORDINARY_BLOCKS:
                reply.has_other_output = True
        return reply

    def write_reply(self, response: Any, reply: Reply) -> None:
        blocks = items(response, "content")
        if text_of(blocks) != reply.text:
            blocks = with_text(blocks, reply.text)
        own = _of_type(blocks, "tool_use")
        for native, call in zip(own, reply.tool_calls, strict=False):
            put(native, "input", as_data(call.arguments))
            put(native, "id", call.id)
        added = [_call_data(call) for call in reply.tool_calls[len(own) :]]
        put(response, "content", [*blocks, *built(response, "content", added)])
        if added:
            put(response, "stop_reason", "tool_use")

    @needs("type")
    def read_event(self, item: Any) -> Event | None:
        kind = string(item, "type")
        if kind.startswith(_EVENTS):
            return _event(item, kind)
        if kind == "ping":  # anyone may send one, so it says nothing of whose stream this is
            return Event("")
        if kind == "error" and get(get(item, "error"), "type") is not None:
            return Event("anthropic", finish="error", error=get(item, "error"))
        if kind in _HELPER_EVENTS and is_from(item, "anthropic"):
            return Event("anthropic", repeats_text=kind == "text")
        return None

    def write_text(self, item: Any, text: str) -> None:
        put(get(item, "delta"), "text", text)

    def write_calls(self, items: list[Any], calls: Sequence[RequestedCall]) -> list[Any]:
        at = next(n for n, item in enumerate(items) if get(item, "type") == "message_delta")
        first = 1 + max(get(item, "index") or 0 for item in items)
        prefix = "BetaRaw" if type(items[at]).__name__.startswith("Beta") else "Raw"
        added = []
        for index, call in enumerate(calls, first):
            delta = {"type": "input_json_delta", "partial_json": as_json(call.arguments)}
            start: Any = {"content_block": _call_data(call) | {"input": {}}}
            for step, data in (("start", start), ("delta", {"delta": delta}), ("stop", {})):
                event = {"type": f"content_block_{step}", "index": index, **data}
                name = f"{prefix}ContentBlock{step.title()}Event"
                added.append(built_like(items[at], name, event))
        put(get(items[at], "delta"), "stop_reason", "tool_use")
        for item in items[at:]:
            if (snapshot := get(item, "message")) is not None:  # the SDK's stream helper adds it
                self.write_reply(snapshot, Reply(text_of(get(snapshot, "content")), list(calls)))
        return [*items[:at], *added, *items[at:]]

    @needs("content")
    def read_message(self, message: Any) -> Message | None:
        """One with no call and no result is read as a chat message is."""
        if not isinstance(blocks := get(message, "content"), (list, tuple)):
            return None
        if calls := _of_type(blocks, "tool_use"):
            return Message("assistant", text_of(blocks), [_call(block) for block in calls])
        if results := _of_type(blocks, "tool_result"):
            return Message("tool", text_of(blocks), results=[_result(block) for block in results])
        return None

    def write_call_ids(self, message: Any, ids: Sequence[str]) -> None:
        for block, id_ in zip(_of_type(items(message, "content"), "tool_use"), ids, strict=True):
            put(block, "id", id_)

    def write_results(self, messages: list[Any], results: Sequence[CallResult]) -> list[Any]:
        blocks = [
            each.native
            or {"type": "tool_result", "content": each.content, "is_error": each.is_error}
            for each in results
        ]
        for block, result in zip(blocks, results, strict=True):
            put(block, "tool_use_id", result.id)
        held = (block for message in messages for block in items(message, "content"))
        blocks += (block for block in held if get(block, "type") != "tool_result")
        return [{"role": "user", "content": blocks}] if blocks else []

    def read_error(self, error: BaseException) -> ErrorKind | None:
        """An empty account is a 400."""
        is_empty = is_from(error, "anthropic") and "credit balance is too low" in str(error)
        return "quota" if is_empty else None

    def describe_tools(self, tools: Sequence[tuple[str, str, dict[str, Any]]]) -> list[Any]:
        return [dict(zip(("name", "description", "input_schema"), t, strict=True)) for t in tools]

    def read_tools(self, definition: Any) -> dict[str, Any] | None:
        """MCP's definitions differ only in the spelling."""
        schemas = (get(definition, key) for key in ("input_schema", "inputSchema"))
        name, schema = string(definition, "name"), next((s for s in schemas if s is not None), None)
        return {name: schema} if name and schema is not None else None


def _event(item: Any, kind: str) -> Event:
    index, delta = get(item, "index"), get(item, "delta")
    event = Event("anthropic", block=index if isinstance(index, int) else None)
    if kind == "message_start":
        message = get(item, "message")
        event.model, event.id = get(message, "model"), get(message, "id")
        event.usage = get(message, "usage")
    elif kind == "message_delta":
        event.finish, event.usage = get(delta, "stop_reason"), get(item, "usage")
    elif kind == "content_block_delta":
        event.text, event.reasoning = string(delta, "text"), string(delta, "thinking")
        if get(delta, "type") == "input_json_delta":
            event.calls = [CallPiece(event.block, "", string(delta, "partial_json"))]
    elif kind == "content_block_start":
        block = get(item, "content_block")
        if get(block, "type") == "tool_use":
            event.calls = [CallPiece(event.block, string(block, "name"), "", string(block, "id"))]
        event.opens_aside = event.has_other_output = get(block, "type") not in _ORDINARY_BLOCKS
    else:
        event.repeats_text = kind.endswith("_stop")
    if event.usage is not None:
        event.tokens = _sum([event.usage, *_other_iterations(event.usage)])
        if get(event.usage, "input_tokens") is not None:
            event.prompt_tokens = _tokens(event.usage).input
    return event


def _tokens(usage: Any) -> Tokens:
    """Cached input is reported apart from the rest."""
    read = count(usage, "cache_read_input_tokens")
    written = count(usage, "cache_creation_input_tokens")
    given = count(usage, "input_tokens") + read + written
    return Tokens(given, count(usage, "output_tokens"), read, written)


def _other_iterations(usage: Any) -> list[Any]:
    """Those that are billed, but that the top-level counts leave out."""
    iterations = items(usage, "iterations")
    return [each for each in iterations if get(each, "type") in ("compaction", "advisor_message")]


def _sum(usages: list[Any]) -> Tokens:
    return Tokens(*map(sum, zip(*map(_tokens, usages), strict=True)))


def _of_type(blocks: Sequence[Any], kind: str) -> list[Any]:
    return [block for block in blocks if get(block, "type") == kind]


def _call(block: Any) -> RequestedCall:
    return RequestedCall(string(block, "name"), get(block, "input"), string(block, "id"))


def _call_data(call: RequestedCall) -> dict[str, Any]:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": as_data(call.arguments)}


def _result(block: Any) -> CallResult:
    is_error = get(block, "is_error") is True
    return CallResult(string(block, "tool_use_id"), get(block, "content"), is_error, native=block)
