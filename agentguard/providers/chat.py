"""OpenAI's Chat Completions, and the servers that are compatible with it."""

from collections.abc import Sequence
from typing import Any

from agentguard.providers.base import Provider
from agentguard.providers.endings import ending_of
from agentguard.providers.events import CallPiece, Event
from agentguard.providers.fields import (
    as_json,
    as_schema,
    built,
    count,
    fields_of,
    get,
    is_from,
    items,
    put,
    string,
    text_of,
    with_text,
)
from agentguard.providers.messages import CallResult, Message
from agentguard.providers.replies import Reply, RequestedCall
from agentguard.providers.usage import Tokens

_HELPER_EVENTS = ("content.", "refusal.", "tool_calls.", "logprobs.")
_ROLES = {"developer": "system", "function": "tool"}


class ChatCompletions(Provider):
    name = "openai"
    system = "openai"
    """For ``Reply.provider``."""

    def read_reply(self, response: Any) -> Reply | None:
        choices = get(response, "choices")
        if not isinstance(choices, list):
            if is_from(response, "openai") and (error := _error(None, response)):
                return Reply(finish="error", provider=self.system, error=error)  # with status 200
            return self._reply(response) if get(response, "role") == "assistant" else None
        response, choice = fields_of(response), fields_of(choices[0]) if choices else None
        usage, message = get(response, "usage") or get(choice, "usage"), get(choice, "message")
        if isinstance(message if choices else usage, str | None):
            return None
        reply = self._reply(message)
        reply.error = _error(choice, response)
        reply.finish = "error" if reply.error else reply.finish or get(choice, "finish_reason")
        reply.model, reply.id = get(response, "model"), get(response, "id")
        reply.tokens, reply.usage = tokens_of(usage), usage
        return reply

    def write_reply(self, response: Any, reply: Reply) -> None:
        choice = next(iter(items(response, "choices")), None)
        message = response if choice is None else get(choice, "message")
        write_message(message, reply)
        if reply.tool_calls and get(choice, "finish_reason") == "stop":
            put(choice, "finish_reason", "tool_calls")

    def read_event(self, item: Any) -> Event | None:
        if isinstance(choices := get(item, "choices"), list):
            return self._chunk(item) if _is_chunk(item, choices) else None
        kind = string(item, "type")
        is_helpers = kind == "chunk" or kind.startswith(_HELPER_EVENTS)
        if not is_helpers or not is_from(item, "openai"):
            return None
        event = self._chunk(item.chunk) if kind == "chunk" else Event(self.system)
        event.unfollowable = True
        return event

    def write_text(self, item: Any, text: str) -> None:
        choice = get(item, "choices")[0]
        if get(choice, "logprobs") is not None:
            put(choice, "logprobs", None)  # they spell out the text too
        content = get(delta := get(choice, "delta"), "content")
        put(delta, "content", with_text(content, text) if isinstance(content, list) else text)

    def write_calls(self, items: list[Any], calls: Sequence[RequestedCall]) -> list[Any]:
        choices = (choice for item in items for choice in get(item, "choices"))
        closing = next(each for each in choices if ending_of(get(each, "finish_reason")))
        delta = get(closing, "delta")
        pieces = [{"index": index, **call_data(call)} for index, call in enumerate(calls)]
        put(delta, "tool_calls", built(delta, "tool_calls", pieces))
        put(closing, "finish_reason", "tool_calls")
        return items

    def read_message(self, message: Any) -> Message | None:
        if not (role := string(message, "role")):
            return None
        role, content = _ROLES.get(role, role), get(message, "content")
        if role == "tool":
            id_, name = _id(message, "tool_call_id"), string(message, "name") or None
            result = CallResult(id_, content, get(message, "is_error") is True, name, message)
            return Message(role, results=[result])
        calls = []
        if role == "assistant":
            calls = [_call(each) for each in items(message, "tool_calls")]
            if legacy := get(message, "function_call"):
                calls.append(RequestedCall(string(legacy, "name"), get(legacy, "arguments")))
        return Message(role, text_of(content), calls)

    def write_call_ids(self, message: Any, ids: Sequence[str]) -> None:
        for call, id_ in zip(items(message, "tool_calls"), ids, strict=False):
            put(call, "id", id_)

    def write_results(self, messages: list[Any], results: Sequence[CallResult]) -> list[Any]:
        written = [each.native or {"role": "tool", "content": each.content} for each in results]
        for message, result in zip(written, results, strict=True):
            if result.id is not None:
                put(message, "tool_call_id", result.id)
        return written

    def describe_tools(self, tools: Sequence[tuple[str, str, dict[str, Any]]]) -> list[Any]:
        keys = "name", "description", "parameters"
        return [{"type": "function", "function": dict(zip(keys, t, strict=True))} for t in tools]

    def read_tools(self, definition: Any) -> dict[str, Any] | None:
        name = string(function := get(definition, "function"), "name")
        return {name: as_schema(get(function, "parameters"))} if name else None

    def _reply(self, message: Any) -> Reply:
        message = fields_of(message)
        reply = Reply(text_of(content := get(message, "content")), provider=self.system)
        reply.reasoning = _reasoning(message, content)
        if refusal := string(message, "refusal"):
            reply.text, reply.finish = refusal, "refusal"
        reply.has_other_calls = bool(string(get(message, "function_call"), "name"))
        for call in items(message, "tool_calls"):
            if get(call, "function") is None:
                reply.has_other_calls = True
            else:
                reply.tool_calls.append(_call(call))
        reply.has_other_output = reply.has_other_calls or bool(get(message, "audio"))
        return reply

    def _chunk(self, item: Any) -> Event:
        choices = get(item := fields_of(item), "choices")
        choice = fields_of(choices[0]) if choices else None
        event = Event(self.system, model=get(item, "model"), id=get(item, "id"))
        if usage := get(item, "usage") or get(choice, "usage"):
            event.tokens, event.usage = tokens_of(usage), usage
        delta = fields_of(get(choice, "delta"))
        event.error = _error(choice, item)
        event.finish = "error" if event.error else get(choice, "finish_reason")
        if choices:
            is_elsewhere = delta is None and bool(get(choice, "text") or get(choice, "message"))
            event.unfollowable = len(choices) > 1 or bool(get(choice, "index")) or is_elsewhere
            content = get(delta, "content")
            event.text, event.reasoning = text_of(content), _reasoning(delta, content)
            if calls := items(delta, "tool_calls"):
                event.calls = [_piece(each) for each in calls if get(each, "function") is not None]
            event.has_other_calls = len(event.calls) < len(calls) or bool(
                get(delta, "function_call")
            )
            event.has_other_output = event.has_other_calls or bool(get(delta, "audio"))
            if string(delta, "refusal"):
                event.finish, event.has_other_output = "refusal", True
        return event


def tokens_of(usage: Any) -> Tokens:
    """Also for the Responses API, and for the proxies that keep Anthropic's names."""
    usage = fields_of(usage)
    read = count(usage, "cache_read_input_tokens")
    written = count(usage, "cache_creation_input_tokens")
    given = count(usage, "prompt_tokens") or count(usage, "input_tokens") + read + written
    output = count(usage, "completion_tokens") or count(usage, "output_tokens")
    details = get(usage, "prompt_tokens_details") or get(usage, "input_tokens_details")
    return Tokens(
        given,
        # Some servers count reasoning in the total only.
        max(output, count(usage, "total_tokens") - given) if given else output,
        read or count(details, "cached_tokens") or count(usage, "prompt_cache_hit_tokens"),
        written or count(details, "cache_write_tokens"),
    )


def write_message(message: Any, reply: Reply) -> None:
    """For an assistant's message with ``content`` and ``tool_calls``."""
    if (content := get(message, "content")) and text_of(content) != reply.text:
        is_blocks = isinstance(content, list)
        put(message, "content", with_text(content, reply.text) if is_blocks else reply.text)
    known = items(message, "tool_calls")
    own = [each for each in known if get(each, "function") is not None]
    for native, call in zip(own, reply.tool_calls, strict=False):
        put(get(native, "function"), "arguments", call.arguments)
        if call.id:
            put(native, "id", call.id)
    if added := [call_data(call) for call in reply.tool_calls[len(own) :]]:
        put(message, "tool_calls", [*known, *built(message, "tool_calls", added)])


def _call(call: Any) -> RequestedCall:
    function, id_ = get(call, "function") or get(call, "custom"), _id(call, "id")
    if id_ is None and get(call, "type") is not None:  # with no type either, it is Ollama's form
        id_ = ""
    return RequestedCall(string(function, "name"), get(function, "arguments"), id_)


def call_data(call: RequestedCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": as_json(call.arguments)}
    return {"id": call.id, "type": "function", "function": function}


def _error(choice: Any, response: Any) -> Any:
    """Some servers send an empty one with every reply."""
    error = get(choice, "error") or get(response, "error")
    if not error or isinstance(error, str):
        return error or None
    return (
        error if string(error, "message") or string(error, "code") or count(error, "code") else None
    )


def _id(holder: Any, name: str) -> str | None:
    """Some servers number their calls."""
    id_ = get(holder, name)
    return str(id_) if isinstance(id_, (str, int)) else None


def _piece(call: Any) -> CallPiece:
    function, id_, index = get(call, "function"), _id(call, "id"), get(call, "index")
    written = as_json(get(function, "arguments") or "")
    which = index if isinstance(index, int) else id_
    return CallPiece(which, string(function, "name"), written, id_)


def _is_chunk(item: Any, choices: list[Any]) -> bool:
    """A user's own value may have choices too, as a quiz has."""
    if not choices:
        return any(get(item, name) is not None for name in ("usage", "object", "model", "error"))
    first = choices[0]
    return get(first, "delta") is not None or (
        not isinstance(first, str)
        and (get(first, "finish_reason") is not None or get(item, "model") is not None)
    )


def _reasoning(message: Any, content: Any) -> str:
    said = string(message, "reasoning_content") or string(message, "reasoning")
    if said or not isinstance(content, list):
        return said
    return "".join(text_of(get(block, "thinking")) for block in content)  # Mistral's and Cohere's
