"""Pydantic AI's messages, to and from the guard's."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextContent,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from agentguard.integrations import FrameworkMessage, FrameworkReply

_ROLES = {"system-prompt": "system", "tool-return": "tool"}


def history_of(messages: list[ModelMessage]) -> list[FrameworkMessage]:
    """A request holds parts of several roles, which the window keeps or drops one by one."""
    return [each for message in messages for each in _guard_messages(message)]


def messages_of(history: list[Any], originals: list[ModelMessage]) -> list[ModelMessage]:
    latest = next((m for m in reversed(originals) if isinstance(m, ModelRequest)), ModelRequest([]))

    def added(role: str, text: str) -> tuple[ModelMessage, Any]:
        if role == "assistant":
            return ModelResponse([TextPart(text)]), None
        part = UserPromptPart(text) if role == "user" else SystemPromptPart(text)
        return ModelRequest([part], instructions=latest.instructions), None

    kept: dict[int, tuple[Any, list[Any]]] = {}
    for message, part in FrameworkMessage.to_native(history, added):
        kept.setdefault(id(message), (message, []))[1].extend([] if part is None else [part])
    return [
        replace(message, parts=parts) if 0 < len(parts) < len(message.parts) else message
        for message, parts in kept.values()
    ]


def users_text(content: Any) -> str | None:
    """``None`` if there is only an image or a file."""
    if content is None or isinstance(content, str):
        return content
    texts = [getattr(item, "content", item) for item in content if _is_text(item)]
    return "\n".join(texts) if texts or not content else None


def with_users_text(content: Any, text: str) -> Any:
    if isinstance(content, str):
        return text
    return [text, *(item for item in content if not _is_text(item))]


def reply_of(response: ModelResponse) -> FrameworkReply:
    usage, known = response.usage, TextPart | ThinkingPart | ToolCallPart
    reply = FrameworkReply(
        _text(response),
        finish=response.finish_reason or (response.provider_details or {}).get("finish_reason"),
        has_other_output=response.state == "suspended"
        or not all(isinstance(part, known) for part in response.parts),
        provider=response.provider_name,
        model=response.model_name,
        native=response,
    )
    reply.set_usage(
        usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens
    )
    for call in response.tool_calls:
        reply.add_call(call.tool_name, call.args or {})
    return reply


def response_of(reply: FrameworkReply) -> ModelResponse:
    response: ModelResponse = reply.native or ModelResponse([])
    if not reply.changed:
        return response
    calls = iter(reply.tool_calls)
    parts: list[Any] = []
    reworded = reply.text != _text(response)
    unplaced = reply.text if reworded else ""
    for part in response.parts:
        if isinstance(part, ToolCallPart):
            if call := next(calls, None):
                parts.append(replace(part, args=call.arguments))
        elif not (isinstance(part, TextPart) and reworded):
            parts.append(part)
        elif unplaced:
            parts.append(replace(part, content=unplaced, provider_details=None))
            unplaced = ""
    parts += [TextPart(unplaced)] if unplaced else []
    parts += [ToolCallPart(call.name, call.arguments) for call in calls]
    return replace(response, parts=parts)


def _guard_messages(message: ModelMessage) -> Iterator[FrameworkMessage]:
    if isinstance(message, ModelResponse):
        calls = [(call.tool_name, call.args) for call in message.tool_calls]
        yield FrameworkMessage((message, None), "assistant", _text(message), calls)
        return
    if not message.parts:
        yield FrameworkMessage((message, None), "system", message.instructions or "")
    for part in message.parts:
        has_media = False
        if isinstance(part, ToolReturnPart):
            content, has_media = part.model_response_str(), bool(getattr(part, "files", ()))
        elif isinstance(part, UserPromptPart):
            content = users_text(part.content) or ""
            has_media = not isinstance(part.content, str) and not all(map(_is_text, part.content))
        else:
            content = str(getattr(part, "content", ""))
        role = _ROLES.get(part.part_kind, "user")
        yield FrameworkMessage((message, part), role, content, has_media=has_media)


def _text(response: ModelResponse) -> str:
    return "".join(part.content for part in response.parts if isinstance(part, TextPart))


def _is_text(item: Any) -> bool:
    return isinstance(item, str | TextContent)
