"""Amazon Bedrock's Converse API, whose values are all dicts."""

from collections.abc import Sequence
from typing import Any

from agentguard.providers.base import ErrorKind, Provider, needs
from agentguard.providers.events import CallPiece, Event
from agentguard.providers.fields import as_data, as_json, count, get, items, put, string, with_text
from agentguard.providers.messages import CallResult, Message
from agentguard.providers.replies import Reply, RequestedCall
from agentguard.providers.usage import Tokens

_SYSTEM = "aws.bedrock"
_ROLES = ("user", "assistant", "system")
_BLOCKS = {
    *("text", "image", "document", "video", "audio", "toolUse", "toolResult", "guardContent"),
    *("cachePoint", "reasoningContent", "citationsContent", "searchResult"),
    *("toolAddition", "toolRemoval"),
}
_STREAM_ERRORS = {
    "internalServerException": 500,
    "modelStreamErrorException": 500,
    "serviceUnavailableException": 503,
    "throttlingException": 429,
    "validationException": 400,
}
_EVENTS = (
    *("messageStart", "messageStop", "metadata"),
    *("contentBlockStart", "contentBlockDelta", "contentBlockStop"),
    *_STREAM_ERRORS,
)
_TRANSIENT = ("throttling", "internalserver", "serviceunavailable", "modelnotready", "modeltimeout")
_TOO_LONG = ("too long", "too many input tokens", "context length", "context limit")


class Bedrock(Provider):
    name = "bedrock"
    has_strict_names = True

    @needs("stopReason", "content")
    def read_reply(self, response: Any) -> Reply | None:
        if not (finish := string(response, "stopReason") or None):
            if get(response, "role") != "assistant" or not _has_blocks(response):
                return None
        elif get(_message_in(response), "content") is None or get(response, "output") is None:
            return None
        blocks, usage = items(_message_in(response), "content"), get(response, "usage")
        reply = Reply(_text(blocks), _calls(blocks), finish, provider=_SYSTEM, usage=usage)
        reply.tokens, reply.id = _tokens(usage), get(get(response, "ResponseMetadata"), "RequestId")
        reply.model = _routed_model(response)
        for block in blocks:
            if (thought := get(block, "reasoningContent")) is not None:
                reply.reasoning += string(get(thought, "reasoningText"), "text")
            elif not (_is_text(block) or _is_call(block)):
                reply.has_other_output = True
        return reply

    def write_reply(self, response: Any, reply: Reply) -> None:
        blocks = items(message := _message_in(response), "content")
        if _text(blocks) != reply.text:
            plain = [{"text": ""} if _is_text(block) else block for block in blocks]
            blocks = with_text(plain, reply.text, _is_text)
        own = [get(block, "toolUse") for block in blocks if _is_call(block)]
        for native, call in zip(own, reply.tool_calls, strict=False):
            put(native, "input", as_data(call.arguments))
            put(native, "toolUseId", call.id)
        added = [
            {"toolUse": {"toolUseId": call.id, "name": call.name, "input": as_data(call.arguments)}}
            for call in reply.tool_calls[len(own) :]
        ]
        put(message, "content", [*blocks, *added])
        if added and message is not response:
            put(response, "stopReason", "tool_use")

    @needs(*_EVENTS)
    def read_event(self, item: Any) -> Event | None:
        if not isinstance(item, dict) or len(item) != 1:
            return None
        ((kind, body),) = item.items()
        if kind not in _EVENTS or not isinstance(body, dict):
            return None
        event = Event(_SYSTEM, block=count(body, "contentBlockIndex"))
        if kind == "contentBlockDelta":
            delta = get(body, "delta")
            event.text = string(delta, "text")
            event.reasoning = string(get(delta, "reasoningContent"), "text")
            if (call := get(delta, "toolUse")) is not None:
                event.calls = [CallPiece(event.block, "", string(call, "input"))]
        elif kind == "contentBlockStart":
            if _is_call(start := get(body, "start")):
                call = _call(start)
                event.calls = [CallPiece(event.block, call.name, "", call.id)]
            else:
                event.opens_aside = event.has_other_output = bool(start)
        elif kind == "messageStop":
            event.finish = get(body, "stopReason")
        elif kind == "metadata":
            if get(usage := get(body, "usage"), "inputTokens") is None:
                return None
            event.tokens, event.usage, event.model = _tokens(usage), usage, _routed_model(body)
        elif kind in _STREAM_ERRORS:
            event.finish, event.error = "error", body | {"type": kind, "code": _STREAM_ERRORS[kind]}
        return event

    def write_text(self, item: Any, text: str) -> None:
        item["contentBlockDelta"]["delta"]["text"] = text

    def write_calls(self, items: list[Any], calls: Sequence[RequestedCall]) -> list[Any]:
        at = next(n for n, item in enumerate(items) if "messageStop" in item)
        last = max(count(body, "contentBlockIndex") for item in items for body in item.values())
        added = []
        for index, call in enumerate(calls, last + 1):
            block = {"contentBlockIndex": index}
            start = {"toolUse": {"toolUseId": call.id, "name": call.name}}
            delta = {"toolUse": {"input": as_json(call.arguments)}}
            added += [
                {"contentBlockStart": {"start": start, **block}},
                {"contentBlockDelta": {"delta": delta, **block}},
                {"contentBlockStop": {**block}},
            ]
        items[at]["messageStop"]["stopReason"] = "tool_use"
        return [*items[:at], *added, *items[at:]]

    @needs("content")
    def read_message(self, message: Any) -> Message | None:
        if not _has_blocks(message) or (role := string(message, "role")) not in _ROLES:
            return None
        if get(message, "tool_calls"):  # a chat message whose blocks leave out their type
            return None
        blocks = get(message, "content")
        if role == "user" and (results := [_result(b) for b in blocks if get(b, "toolResult")]):
            return Message("tool", _text(blocks), results=results)
        return Message(role, _text(blocks), _calls(blocks))

    def text_message(self, role: str, text: str, like: Any) -> Any:
        """Most models take a system prompt only outside the history."""
        return {"role": "user" if role == "system" else role, "content": [{"text": text}]}

    def write_call_ids(self, message: Any, ids: Sequence[str]) -> None:
        for block, id_ in zip(filter(_is_call, items(message, "content")), ids, strict=True):
            put(get(block, "toolUse"), "toolUseId", id_)

    def write_results(self, messages: list[Any], results: Sequence[CallResult]) -> list[Any]:
        # Only some models take a status, so a new result says what went wrong in its text alone.
        blocks = [
            each.native or {"toolResult": {"content": [{"text": as_json(each.content)}]}}
            for each in results
        ]
        for block, result in zip(blocks, results, strict=True):
            put(get(block, "toolResult"), "toolUseId", result.id)
        held = (block for message in messages for block in items(message, "content"))
        blocks += (block for block in held if get(block, "toolResult") is None)
        return [{"role": "user", "content": blocks}] if blocks else []

    def read_error(self, error: BaseException) -> ErrorKind | None:
        """An error in mid-stream has no status, and its code starts in lower case."""
        body = get(vars(error).get("response"), "Error")
        code, said = string(body, "Code").lower(), string(body, "Message").lower()
        code = code.removesuffix("exception")
        if code == "validation":
            is_models = string(error, "operation_name").startswith(("Converse", "InvokeModel"))
            return "overflow" if is_models and any(p in said for p in _TOO_LONG) else "request"
        if code == "throttling" and "per day" in said:
            return "quota"
        return "transient" if code in _TRANSIENT or code == "modelstreamerror" else None

    def describe_tools(self, tools: Sequence[tuple[str, str, dict[str, Any]]]) -> list[Any]:
        """For ``toolConfig["tools"]``. An empty description is rejected."""
        return [
            {"toolSpec": {"name": name, "description": about or name, "inputSchema": {"json": s}}}
            for name, about, s in tools
        ]

    def read_tools(self, definition: Any) -> dict[str, Any] | None:
        name = string(spec := get(definition, "toolSpec"), "name")
        return {name: get(get(spec, "inputSchema"), "json")} if name else None


def _message_in(response: Any) -> Any:
    return get(get(response, "output"), "message") or response


def _has_blocks(message: Any) -> bool:
    """Other APIs' blocks have a ``type``. Here the one key is the type."""
    blocks = get(message, "content")
    if not blocks or not isinstance(blocks, list):
        return False
    return isinstance(first := blocks[0], dict) and len(first) == 1 and first.keys() <= _BLOCKS


def _is_text(block: Any) -> bool:
    return get(block, "text") is not None or get(block, "citationsContent") is not None


def _text(blocks: list[Any]) -> str:
    return "".join(
        string(each, "text")
        for block in blocks
        for each in (block, *items(get(block, "citationsContent"), "content"))
    )


def _is_call(block: Any) -> bool:
    call = get(block, "toolUse")
    return call is not None and get(call, "type") != "server_tool_use"


def _calls(blocks: list[Any]) -> list[RequestedCall]:
    return [_call(block) for block in blocks if _is_call(block)]


def _call(block: Any) -> RequestedCall:
    call = get(block, "toolUse")
    return RequestedCall(string(call, "name"), get(call, "input"), string(call, "toolUseId"))


def _result(block: Any) -> CallResult:
    result = get(block, "toolResult")
    blocks, is_error = items(result, "content"), get(result, "status") == "error"
    content = _text(blocks) if all(map(_is_text, blocks)) else blocks
    return CallResult(string(result, "toolUseId"), content, is_error, native=block)


def _tokens(usage: Any) -> Tokens:
    """Cached input is reported apart from the rest."""
    read, written = count(usage, "cacheReadInputTokens"), count(usage, "cacheWriteInputTokens")
    given = count(usage, "inputTokens") + read + written
    return Tokens(given, count(usage, "outputTokens"), read, written)


def _routed_model(response: Any) -> Any:
    """A reply names its model only if a router chose it."""
    return get(get(get(response, "trace"), "promptRouter"), "invokedModelId")
