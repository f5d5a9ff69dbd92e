"""OpenAI's Responses API."""

from collections.abc import Sequence
from typing import Any

from agentguard.providers.base import Provider, needs
from agentguard.providers.chat import tokens_of
from agentguard.providers.endings import ending_of
from agentguard.providers.events import CallPiece, Event
from agentguard.providers.fields import (
    as_json,
    built,
    built_like,
    count,
    get,
    items,
    put,
    string,
    text_of,
    with_text,
)
from agentguard.providers.messages import CallResult, Message
from agentguard.providers.replies import Reply, RequestedCall

_ORDINARY_ITEMS = ("message", "function_call", "reasoning")
_CLOSING = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")
_REASONING = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta")


class Responses(Provider):
    name = "responses"

    @needs("output", "object")
    def read_reply(self, response: Any) -> Reply | None:
        output = items(response, "output")
        if get(response, "object") != "response" and not any(
            get(item, "type") in _ORDINARY_ITEMS for item in output
        ):
            return None
        usage = get(response, "usage")
        reply = Reply(finish=finish_of(response), provider="openai", model=get(response, "model"))
        reply.error, reply.id = get(response, "error"), get(response, "id")
        reply.tokens, reply.usage = tokens_of(usage), usage
        reply.has_other_output = reply.ending == "paused"
        for item in output:
            _add_item(reply, item)
        if any(map(_is_commentary, output)):
            said = (each for each in output if get(each, "type") == "message")
            reply.answer = "".join(
                text_of(get(m, "content")) for m in said if not _is_commentary(m)
            )
        return reply

    def write_reply(self, response: Any, reply: Reply) -> None:
        output = items(response, "output")
        messages = [item for item in output if get(item, "type") == "message"]
        if reply.text != "".join(text_of(get(each, "content")) for each in messages):
            for each in messages:
                text = reply.text if each is messages[-1] else ""
                put(each, "content", with_text(items(each, "content"), text))
            output = [i for i in output if get(i, "type") != "message" or get(i, "content")]
        own = [item for item in output if get(item, "type") == "function_call"]
        for native, call in zip(own, reply.tool_calls, strict=False):
            put(native, "arguments", call.arguments)
            put(native, "call_id", call.id)
        added = [_call_data(call) for call in reply.tool_calls[len(own) :]]
        put(response, "output", [*output, *built(response, "output", added)])

    @needs("type")
    def read_event(self, item: Any) -> Event | None:
        kind = string(item, "type")
        if kind == "error" and get(item, "sequence_number") is not None:
            return Event("openai", finish="error", error=get(item, "error") or item)
        if not kind.startswith("response."):
            return None
        event, index = Event("openai", repeats_text=True), count(item, "output_index")
        event.block = index
        if kind == "response.output_text.delta":
            event.text = string(item, "delta")
        elif kind in _REASONING:
            event.reasoning = string(item, "delta")
        elif kind == "response.function_call_arguments.delta":
            event.calls = [CallPiece(index, "", string(item, "delta"))]
        elif kind == "response.output_item.added":
            added = get(item, "item")
            if get(added, "type") == "function_call":
                event.calls = [
                    CallPiece(index, string(added, "name"), "", string(added, "call_id"))
                ]
            event.has_other_output = get(added, "type") not in _ORDINARY_ITEMS
            event.has_other_calls = event.has_other_output and get(added, "call_id") is not None
            event.opens_aside = _is_commentary(added)
        elif (response := get(item, "response")) is not None:
            event.model, event.id = get(response, "model"), get(response, "id")
            if usage := get(response, "usage"):
                event.tokens, event.usage = tokens_of(usage), usage
            if kind in _CLOSING:
                event.error = get(response, "error")
                event.finish = (self.read_reply(response) or Reply()).finish or kind[9:]
                event.has_other_output = event.finish == "refusal"
        return event

    def write_text(self, item: Any, text: str) -> None:
        put(item, "delta", text)
        if get(item, "logprobs"):
            put(item, "logprobs", [])  # they spell out the text too

    def write_calls(self, items: list[Any], calls: Sequence[RequestedCall]) -> list[Any]:
        at = next(n for n, item in enumerate(items) if get(item, "type") in _CLOSING)
        closing, response = items[at], get(items[at], "response")
        output, number = list(get(response, "output") or ()), get(closing, "sequence_number") or 0
        added: list[Any] = []
        for index, call in enumerate(calls, len(output)):
            for kind, data in _call_events(_call_data(call)):
                name = kind.replace(".", "_").title().replace("_", "")
                data |= {
                    "type": kind,
                    "output_index": index,
                    "sequence_number": number + len(added),
                }
                added.append(built_like(items[0], f"{name}Event", data))
            output.append(get(added[-1], "item"))
        put(response, "output", output)
        put(closing, "sequence_number", number + len(added))
        return [*items[:at], *added, *items[at:]]

    @needs("type")
    def read_message(self, message: Any) -> Message | None:
        """An item with a role is read as a chat message is."""
        kind, id_ = string(message, "type"), get(message, "call_id")
        if not kind or get(message, "role") is not None:
            return None
        if kind.endswith("_output"):
            can_be_mended = kind == "function_call_output" and isinstance(id_, str)
            id_ = id_ if can_be_mended else None
            return Message(
                "tool", results=[CallResult(id_, get(message, "output"), native=message)]
            )
        if kind == "function_call":
            return Message("assistant", calls=[_call(message)], continues=True)
        calls = [] if id_ is None else [RequestedCall(string(message, "name") or kind, None)]
        return Message("assistant", calls=calls, continues=True)

    def write_call_ids(self, message: Any, ids: Sequence[str]) -> None:
        put(message, "call_id", ids[0])

    def write_results(self, messages: list[Any], results: Sequence[CallResult]) -> list[Any]:
        written = [
            r.native or {"type": "function_call_output", "output": r.content} for r in results
        ]
        for item, result in zip(written, results, strict=True):
            if result.id is not None:
                put(item, "call_id", result.id)
        return written

    def describe_tools(self, tools: Sequence[tuple[str, str, dict[str, Any]]]) -> list[Any]:
        keys = "name", "description", "parameters"
        return [
            {"type": "function", **dict(zip(keys, tool, strict=True)), "strict": False}
            for tool in tools
        ]

    def read_tools(self, definition: Any) -> dict[str, Any] | None:
        name = string(definition, "name")
        return {name: get(definition, "parameters")} if name else None


def finish_of(response: Any) -> Any:
    status, reason = get(response, "status"), get(get(response, "incomplete_details"), "reason")
    if reason is not None:
        return reason if ending_of(reason) in ("cut_off", "declined") else "incomplete"
    return "length" if status == "incomplete" else status


def _add_item(reply: Reply, item: Any) -> None:
    kind = get(item, "type")
    if kind == "function_call":
        reply.tool_calls.append(_call(item))
    elif kind == "message":
        reply.text += text_of(blocks := items(item, "content"))
        for block in blocks:
            if get(block, "type") == "refusal":
                reply.text, reply.finish = str(get(block, "refusal")), "refusal"
    elif kind == "reasoning":
        parts = (*items(item, "summary"), *items(item, "content"))
        reply.reasoning += "\n".join(string(part, "text") for part in parts)
    else:
        reply.has_other_output = True
        reply.has_other_calls = reply.has_other_calls or get(item, "call_id") is not None


def _is_commentary(item: Any) -> bool:
    return bool(get(item, "phase") == "commentary")


def _call(item: Any) -> RequestedCall:
    return RequestedCall(string(item, "name"), get(item, "arguments"), string(item, "call_id"))


def _call_data(call: RequestedCall) -> dict[str, Any]:
    ids = {"id": f"fc_{call.id}", "call_id": call.id}
    return {"type": "function_call", **ids, "name": call.name, "arguments": as_json(call.arguments)}


def _call_events(item: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    about, arguments = {"item_id": item["id"], "name": item["name"]}, item["arguments"]
    return [
        ("response.output_item.added", {"item": item | {"arguments": ""}}),
        ("response.function_call_arguments.delta", about | {"delta": arguments}),
        ("response.function_call_arguments.done", about | {"arguments": arguments}),
        ("response.output_item.done", {"item": item}),
    ]
