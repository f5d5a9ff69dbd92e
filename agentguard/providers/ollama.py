"""Ollama's own API: chat and generate. Its calls have no ids, and their arguments are data."""

from collections.abc import Mapping, Sequence
from typing import Any

from agentguard.providers.base import ErrorKind, needs
from agentguard.providers.chat import ChatCompletions
from agentguard.providers.events import Event, whole_pieces
from agentguard.providers.fields import as_data, built, count, get, is_from, items, put, string
from agentguard.providers.messages import CallResult, Message
from agentguard.providers.replies import Reply, RequestedCall
from agentguard.providers.usage import Tokens


class Ollama(ChatCompletions):
    name = system = "ollama"

    @needs("done", "thinking")
    def read_reply(self, response: Any) -> Reply | None:
        if is_from(response, "ollama") and get(response, "role") == "assistant":
            return _message(response)
        if (reply := _response(response)) is not None and get(response, "done") is False:
            reply.finish = "error"  # the server gave up, and sent what it had
        return reply

    def write_reply(self, response: Any, reply: Reply) -> None:
        own = items(_message_in(response), "tool_calls")
        for native, call in zip(own, reply.tool_calls, strict=False):
            put(get(native, "function"), "arguments", as_data(call.arguments))
        _add_calls(response, reply.tool_calls[len(own) :])
        if reply.text != _message(_message_in(response)).text:
            self.write_text(response, reply.text)

    @needs("done")
    def read_event(self, item: Any) -> Event | None:
        if (reply := _response(item)) is None:
            return None
        event = Event(self.system, reply.text, reply.reasoning, whole_pieces(reply.tool_calls))
        event.finish, event.model = reply.finish, reply.model
        event.has_other_output = reply.has_other_output
        event.tokens = reply.tokens if any(reply.tokens) else None
        return event

    def write_text(self, item: Any, text: str) -> None:
        if get(item, "logprobs"):
            put(item, "logprobs", None)  # they spell out the text too
        message = _message_in(item)
        put(message, "content" if get(message, "role") else "response", text)

    def write_calls(self, items: list[Any], calls: Sequence[RequestedCall]) -> list[Any]:
        _add_calls(next(item for item in items if get(item, "done")), calls)
        return items

    @needs("tool_name")
    def read_message(self, message: Any) -> Message | None:
        """Only a result differs from a chat message."""
        if not (name := string(message, "tool_name")) or get(message, "role") != "tool":
            return None
        id_, content = string(message, "tool_call_id") or None, get(message, "content")
        return Message("tool", results=[CallResult(id_, content, name=name, native=message)])

    def read_error(self, error: BaseException) -> ErrorKind | None:
        """An error in mid-stream has the status -1, and is the server's."""
        if not is_from(error, "ollama") or not (said := string(error, "error").lower()):
            return None
        if "context length" in said:
            return "overflow"
        return "transient" if get(error, "status_code") == -1 else None


def _response(response: Any) -> Reply | None:
    done, message = get(response, "done"), _message_in(response)
    if not ((isinstance(done, bool) and get(response, "model")) or is_from(response, "ollama")):
        return None
    if message is response:
        if not isinstance(get(response, "response"), str) and not get(response, "image"):
            return None
    elif get(message, "role") is None:
        return None
    reply = _message(message)
    reply.finish = get(response, "done_reason") or ("stop" if done else None)
    reply.model = get(response, "model")
    reply.tokens = Tokens(count(response, "prompt_eval_count"), count(response, "eval_count"))
    return reply


def _message_in(response: Any) -> Any:
    """A reply of ``generate`` has no message, and holds the text itself."""
    return get(response, "message") or response


def _message(message: Any) -> Reply:
    reply = Reply(string(message, "content") or string(message, "response"), provider="ollama")
    reply.reasoning = string(message, "thinking")
    reply.has_other_output = bool(get(message, "images") or get(message, "image"))
    for call in items(message, "tool_calls"):
        function = get(call, "function")
        arguments = get(function, "arguments") or {}
        given = dict(arguments) if isinstance(arguments, Mapping) else arguments
        reply.tool_calls.append(RequestedCall(string(function, "name"), given))
    return reply


def _add_calls(response: Any, calls: Sequence[RequestedCall]) -> None:
    if not calls:
        return
    if get(message := _message_in(response), "role") is None:
        raise NotImplementedError
    added = [{"function": {"name": c.name, "arguments": as_data(c.arguments)}} for c in calls]
    put(
        message, "tool_calls", [*items(message, "tool_calls"), *built(message, "tool_calls", added)]
    )
