"""smolagents' messages, to the guard's and back."""

import json
from contextlib import suppress
from typing import Any

from smolagents import ChatMessage, ChatMessageStreamDelta, MessageRole
from smolagents.models import ChatMessageToolCallFunction, ChatMessageToolCallStreamDelta

from agentguard import ConfigError
from agentguard.integrations import FrameworkMessage, FrameworkReply
from agentguard.integrations.smolagents.internals import remembered_calls

_ROLES = {MessageRole.TOOL_CALL: "assistant", MessageRole.TOOL_RESPONSE: "tool"}


def guard_message(native: Any) -> FrameworkMessage:
    message = ChatMessage(**native) if isinstance(native, dict) else native
    role, text = MessageRole(message.role), _text_of(message)
    calls = remembered_calls(text) if role == MessageRole.TOOL_CALL else []
    has_media = isinstance(message.content, list) and any("text" not in p for p in message.content)
    return FrameworkMessage(
        native, _ROLES.get(role, role.value), "" if calls else text, calls, has_media=has_media
    )


def text_message(role: str, text: str) -> ChatMessage:
    return ChatMessage(MessageRole(role), [{"type": "text", "text": text}])


def reply_of(message: ChatMessage) -> FrameworkReply:
    reply = FrameworkReply(_text_of(message), native=message)
    for call in message.tool_calls or ():
        reply.add_call(call.function.name, call.function.arguments)
        reply.tool_calls[-1].id = call.id
    if usage := message.token_usage:
        reply.set_usage(usage.input_tokens, usage.output_tokens)
    with suppress(ConfigError):  # only a provider's response tells why it ended, and of its cache
        raw = FrameworkReply.from_provider(message.raw)
        reply.finish, reply.model, reply.provider = raw.finish, raw.model, raw.provider
        if raw.tokens.input:
            reply.tokens, reply.usage = raw.tokens, raw.usage
    return reply


def as_delta(message: ChatMessage) -> ChatMessageStreamDelta:
    calls = [
        ChatMessageToolCallStreamDelta(index, call.id, call.type, _with_text(call.function))
        for index, call in enumerate(message.tool_calls or ())
    ]
    return ChatMessageStreamDelta(_text_of(message), calls or None, message.token_usage)


def _with_text(function: ChatMessageToolCallFunction) -> ChatMessageToolCallFunction:
    given = function.arguments
    text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
    return ChatMessageToolCallFunction(text, function.name)


def _text_of(message: ChatMessage) -> str:
    if isinstance(message.content, list):
        return "\n".join(part["text"] for part in message.content if "text" in part)
    return message.content or ""
