"""What a tool gave, as the guard judges it and as LangChain hands it to the model."""

from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools.base import _format_output
from langgraph.prebuilt.tool_node import msg_content_output
from langgraph.types import Command

from agentguard.integrations import ToolAttempt
from agentguard.integrations.langchain.messages import users_text, with_text

_MEDIA = ("image", "image_url", "audio", "input_audio", "video", "file")


def own_message(call_id: Any, output: Any) -> ToolMessage | None:
    update = output.update if isinstance(output, Command) else None
    messages = update.get("messages") if isinstance(update, dict) else [output]
    for message in messages if isinstance(messages, list) else ():
        if isinstance(message, ToolMessage) and message.tool_call_id == call_id:
            return message
    return None


def to_judge(message: ToolMessage, attempt: ToolAttempt, *, has_artifact: bool) -> Any:
    """The function's own value, if that is what the message says."""
    if _has_media(message):  # cut to size as text, an image would be lost
        return attempt.untyped(users_text(message))
    if has_artifact or isinstance(attempt.value, Command | ToolMessage):
        return message.content
    if attempt.returned and message.content == _content_for(attempt.value):
        return attempt.value
    # A middleware further in answered for the tool, or rewrote its result.
    return attempt.untyped(message.content) if isinstance(message.content, str) else message.content


def saying(output: Any, message: ToolMessage, text: str) -> Any:
    """``output``, with ``text`` in its ``message``."""
    content = with_text(message, text).content if _has_media(message) else text
    mended = message.model_copy(update={"content": content, "status": "success"})
    if output is message:
        return mended
    messages = [mended if each is message else each for each in output.update["messages"]]
    return replace(output, update={**output.update, "messages": messages})


def _content_for(value: Any) -> Any:
    if isinstance(value, str):
        return value
    made = _format_output(value, None, "any", "any", "success")
    return msg_content_output(made.content) if isinstance(made, ToolMessage) else None


def _has_media(message: ToolMessage) -> bool:
    """Whether it holds media, and beside them only text."""
    if isinstance(message.content, str):
        return False
    kinds = [block.get("type") for block in message.content if isinstance(block, dict)]
    others = [kind for kind in kinds if kind != "text"]
    return bool(others) and all(kind in _MEDIA for kind in others)
