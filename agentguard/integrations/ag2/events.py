"""AG2's events, to and from the guard's messages."""

import copy
import json
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from ag2.events import (
    BaseEvent,
    DataInput,
    Input,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextInput,
    ToolCallEvent,
    ToolCallsEvent,
    ToolResultsEvent,
)

from agentguard.integrations import Adapter, FrameworkMessage, FrameworkReply

E = TypeVar("E")


def changed(event: E, **fields: Any) -> E:
    copied = copy.copy(event)
    for name, value in fields.items():
        setattr(copied, name, value)
    return copied


def value_of(parts: list[Input]) -> Any:
    values = [
        p.content if isinstance(p, TextInput) else p.data if isinstance(p, DataInput) else p
        for p in parts
    ]
    return values[0] if len(values) == 1 else values


def history_of(prompt: list[str], events: Iterable[BaseEvent]) -> Iterator[FrameworkMessage]:
    """Each ``native`` is a list: a message, behind the other events that led up to it.

    Some of those, such as a provider's reasoning, must be sent or trimmed together with it.
    """
    yield FrameworkMessage([], "system", "\n".join(prompt))
    group: list[BaseEvent] = []
    last: list[BaseEvent] = []
    for event in events:
        group.append(event)
        if messages := _messages_for(group, event):
            yield from messages
            last, group = group, []
    last.extend(group)


def events_of(messages: list[Any]) -> list[BaseEvent]:
    return [event for group in FrameworkMessage.to_native(messages, _group_of) for event in group]


def reply_of(response: ModelResponse) -> FrameworkReply:
    usage = response.usage
    read, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
    apart = read + written if response.provider in ("anthropic", "bedrock") else 0
    counts = (usage.prompt_tokens or 0) + apart, usage.completion_tokens or 0, read, written
    reply = FrameworkReply(
        response.content or "",
        finish=str(response.finish_reason).lower(),
        has_other_output=bool(response.files),
        provider=response.provider,
        model=response.model,
        native=response,
    )
    reply.set_usage(*map(int, counts))
    for call in response.tool_calls.calls:
        reply.add_call(call.name, call.arguments)
    return reply


def response_of(reply: FrameworkReply) -> ModelResponse:
    response: ModelResponse = reply.native or ModelResponse()
    if not reply.changed:
        return response
    own = response.tool_calls.calls
    calls = [
        with_arguments(own[index] if index < len(own) else ToolCallEvent(call.name), call.arguments)
        for index, call in enumerate(reply.tool_calls)
    ]
    message = ModelMessage(reply.text, metadata=response.metadata) if reply.text else None
    return changed(response, message=message, tool_calls=ToolCallsEvent(calls))


def with_arguments(call: ToolCallEvent, arguments: Any) -> ToolCallEvent:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return changed(call, arguments=text, serialized_arguments=None)


def _messages_for(group: list[BaseEvent], event: BaseEvent) -> list[FrameworkMessage]:
    if isinstance(event, ModelRequest):
        return [_message(group, "user", event.parts)]
    if isinstance(event, ToolResultsEvent):
        return [_message(group, "tool", each.result.parts) for each in event.results]
    if isinstance(event, ModelResponse):
        calls = [(call.name, call.arguments) for call in event.tool_calls.calls]
        return [FrameworkMessage(group, "assistant", event.content, calls)]
    summary = getattr(event, "summary", None)
    return [FrameworkMessage(group, "user", summary)] if isinstance(summary, str) else []


def _message(group: list[BaseEvent], role: str, parts: list[Input]) -> FrameworkMessage:
    readable = [part for part in parts if isinstance(part, (TextInput, DataInput))]
    text = "\n".join(Adapter.as_text(value_of([part])) for part in readable)
    return FrameworkMessage(group, role, text, has_media=len(readable) < len(parts))


def _group_of(role: str, text: str) -> list[BaseEvent]:
    """AG2's history has no system messages."""
    if role == "assistant":
        return [ModelResponse(ModelMessage(text))]
    return [ModelRequest([TextInput(text)])]
