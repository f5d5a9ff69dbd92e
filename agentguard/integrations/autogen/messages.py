"""AutoGen's messages, to and from the guard's."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from autogen_agentchat.messages import (
    BaseChatMessage,
    HandoffMessage,
    MultiModalMessage,
    StructuredMessage,
)
from autogen_core import FunctionCall
from autogen_core.models import (
    AssistantMessage,
    CreateResult,
    FunctionExecutionResultMessage,
    LLMMessage,
    RequestUsage,
    SystemMessage,
    UserMessage,
)

from agentguard.integrations import Adapter, FrameworkMessage, FrameworkReply


def history_of(messages: Sequence[LLMMessage]) -> Iterator[FrameworkMessage]:
    for message in messages:
        if isinstance(message, FunctionExecutionResultMessage):
            yield from (
                FrameworkMessage(message, "tool", result.content) for result in message.content
            )
        elif isinstance(message, SystemMessage):
            yield FrameworkMessage(message, "system", message.content)
        elif isinstance(message, UserMessage):
            parts = () if isinstance(message.content, str) else message.content
            has_media = not all(isinstance(part, str) for part in parts)
            yield FrameworkMessage(message, "user", _text(message.content), has_media=has_media)
        elif isinstance(message.content, str):
            yield FrameworkMessage(message, "assistant", message.content)
        else:
            calls = [(call.name, call.arguments) for call in message.content]
            yield FrameworkMessage(message, "assistant", message.thought, calls)


def message_of(role: str, text: str) -> LLMMessage:
    if role == "assistant":
        return AssistantMessage(content=text, source=role)
    return UserMessage(content=text, source=role) if role == "user" else SystemMessage(content=text)


def reply_of(result: CreateResult, model: str | None) -> FrameworkReply:
    """AutoGen files a remark beside tool calls under ``thought``."""
    content = result.content
    reply = FrameworkReply(
        content if isinstance(content, str) else result.thought or "",
        finish=result.finish_reason,
        model=model,
        native=result,
    )
    reply.set_usage(result.usage.prompt_tokens, result.usage.completion_tokens)
    for call in () if isinstance(content, str) else content:
        reply.add_call(call.name, call.arguments)
    return reply


def result_of(reply: FrameworkReply) -> CreateResult:
    result: CreateResult = reply.native or CreateResult(
        finish_reason="stop", content="", usage=RequestUsage(0, 0), cached=False
    )
    if not reply.changed:
        return result
    if not reply.tool_calls:
        return result.model_copy(update={"content": reply.text})
    ids = [] if isinstance(result.content, str) else [call.id for call in result.content]
    calls = [
        FunctionCall(
            ids[index] if index < len(ids) else call.id or f"call_{index}",
            call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments),
            call.name,
        )
        for index, call in enumerate(reply.tool_calls)
    ]
    return result.model_copy(update={"content": calls, "thought": reply.text or None})


async def checked_input(adapter: Adapter, message: Any) -> Any:
    if not isinstance(message, BaseChatMessage):
        return message  # AutoGen says what is wrong with it
    content: Any = getattr(message, "content", None)
    if isinstance(message, MultiModalMessage):
        if not (text := _text(message.content)) and content:
            return message
        images = [part for part in message.content if not isinstance(part, str)]
        checked = await adapter.check_input(text)
        return message if checked == text else _with_content(message, [checked, *images])
    is_structured = isinstance(message, StructuredMessage)
    text = content.model_dump_json() if is_structured else message.to_model_text()
    if (checked := await adapter.check_input(text)) == text:
        return message
    content = content.model_validate_json(checked) if is_structured else checked
    return _with_content(message, content)


async def checked_output(adapter: Adapter, message: BaseChatMessage, *, is_answer: bool) -> Any:
    if not (content := getattr(message, "content", None)):
        return message
    is_answer = is_answer and not isinstance(message, HandoffMessage)
    checked = await (adapter.check_output if is_answer else adapter.screen)(content)
    return message if checked == content else _with_content(message, checked)


def _with_content(message: BaseChatMessage, content: Any) -> BaseChatMessage:
    return message.model_copy(update={"content": content})


def _text(content: Any) -> str:
    parts = [content] if isinstance(content, str) else content
    return "\n".join(part for part in parts if isinstance(part, str))
