"""Cohere's Chat API, version 2. Its histories and tools are those of Chat Completions."""

from collections.abc import Sequence
from typing import Any

from agentguard.providers.base import ErrorKind, needs
from agentguard.providers.chat import ChatCompletions, call_data, write_message
from agentguard.providers.events import CallPiece, Event
from agentguard.providers.fields import built_like, count, get, is_from, put, string
from agentguard.providers.messages import Message
from agentguard.providers.replies import Reply, RequestedCall
from agentguard.providers.usage import Tokens

_EVENTS = {
    *("message-start", "message-end", "content-start", "content-delta", "content-end"),
    *("tool-plan-delta", "tool-call-start", "tool-call-delta", "tool-call-end"),
    *("citation-start", "citation-end"),
}


class Cohere(ChatCompletions):
    name = system = "cohere"

    @needs("finish_reason")
    def read_reply(self, response: Any) -> Reply | None:
        """A choice of Chat Completions has the same fields, but for the id."""
        finish, message = string(response, "finish_reason"), get(response, "message")
        if not finish or get(response, "id") is None or get(message, "role") != "assistant":
            return None
        reply = self._reply(message)
        reply.reasoning += string(message, "tool_plan")
        reply.finish, reply.id, reply.usage = finish, get(response, "id"), get(response, "usage")
        reply.tokens = _tokens(reply.usage)
        reply.prompt_tokens = _count(get(reply.usage, "tokens"), "input_tokens") or None
        return reply

    def write_reply(self, response: Any, reply: Reply) -> None:
        write_message(get(response, "message"), reply)
        if reply.tool_calls and get(response, "finish_reason") == "COMPLETE":
            put(response, "finish_reason", "TOOL_CALL")

    @needs("type")
    def read_event(self, item: Any) -> Event | None:
        if (kind := string(item, "type")) not in _EVENTS:
            is_debug = kind == "debug" and is_from(item, "cohere")
            return Event(self.system) if is_debug else None
        message = get(delta := get(item, "delta"), "message")
        content = get(message, "content")
        event = Event(self.system, string(content, "text"), id=get(item, "id"))
        event.reasoning = string(content, "thinking") + string(message, "tool_plan")
        if kind in ("tool-call-start", "tool-call-delta"):
            function = get(call := get(message, "tool_calls"), "function")
            name, arguments = string(function, "name"), string(function, "arguments")
            event.calls = [CallPiece(count(item, "index"), name, arguments, string(call, "id"))]
        elif kind == "message-end":
            event.finish = get(delta, "finish_reason")
            if said := get(delta, "error"):
                event.finish, event.error = "error", {"message": said}
            if (usage := get(delta, "usage")) is not None:
                event.tokens, event.usage = _tokens(usage), usage
                event.prompt_tokens = _count(get(usage, "tokens"), "input_tokens")
        elif kind == "citation-start":
            event.repeats_text = True
        return event

    def write_text(self, item: Any, text: str) -> None:
        put(get(get(get(item, "delta"), "message"), "content"), "text", text)
        if get(item, "logprobs") is not None:
            put(item, "logprobs", None)  # they spell out the text too

    def write_calls(self, items: list[Any], calls: Sequence[RequestedCall]) -> list[Any]:
        at = next(n for n, item in enumerate(items) if get(item, "type") == "message-end")
        added = []
        for index, call in enumerate(calls):
            data = call_data(call)
            steps = {
                "start": data | {"function": data["function"] | {"arguments": ""}},
                "delta": {"function": {"arguments": data["function"]["arguments"]}},
                "end": None,
            }
            for step, piece in steps.items():
                event: dict[str, Any] = {"type": f"tool-call-{step}", "index": index}
                if piece is not None:
                    event["delta"] = {"message": {"tool_calls": piece}}
                name = f"ToolCall{step.title()}V2ChatStreamResponse"
                added.append(built_like(items[at], name, event))
        put(get(items[at], "delta"), "finish_reason", "TOOL_CALL")
        return [*items[:at], *added, *items[at:]]

    @needs(package="cohere")
    def read_message(self, message: Any) -> Message | None:
        return super().read_message(message) if is_from(message, "cohere") else None

    def read_error(self, error: BaseException) -> ErrorKind | None:
        if not is_from(error, "cohere"):
            return None
        status, said = get(error, "status_code"), str(get(error, "body")).lower()
        if status == 429 and "calls / month" in said:  # a trial key's allowance
            return "quota"
        return "overflow" if status in (400, 422) and "too many tokens" in said else None


def _tokens(usage: Any) -> Tokens:
    """The model reads more than is billed, as Cohere adds a preamble of its own."""
    billed = get(usage, "billed_units") or get(usage, "tokens")
    return Tokens(_count(billed, "input_tokens"), _count(billed, "output_tokens"))


def _count(holder: Any, name: str) -> int:
    """The SDK has them as floats."""
    value = get(holder, name)
    return int(value) if type(value) is float and 0 < value < 1e15 else count(holder, name)
