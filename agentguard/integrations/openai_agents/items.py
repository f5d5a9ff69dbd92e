"""The SDK's items, to and from the guard's messages."""

import json
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any

from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from agentguard.integrations import FrameworkMessage, FrameworkReply


def field_of(item: Any, name: str) -> Any:
    """An item is a dict or one of the SDK's objects."""
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def history_of(instructions: str | None, items: list[Any]) -> list[FrameworkMessage]:
    """Each ``native`` is a list: a reply's reasoning, text and calls stay or go together."""
    history = [FrameworkMessage([], "system", instructions)] if instructions else []
    for role, group in _groups(items):
        calls = [
            (i["name"], i["arguments"]) for i in group if field_of(i, "type") == "function_call"
        ]
        contents = [field_of(item, "content") or field_of(item, "output") for item in group]
        history.append(
            FrameworkMessage(group, role, next(filter(None, reversed(contents)), ""), calls)
        )
    return history


def items_of(role: str, text: str) -> list[Any]:
    return [{"role": role, "content": text}]


def users_text(item: Any) -> str | None:
    """``None`` for another's item, and for one that is only an image or a file."""
    if field_of(item, "role") != "user":
        return None
    if isinstance(content := item["content"], str):
        return content
    texts = [block["text"] for block in content if _is_text(block)]
    return "\n".join(texts) if texts or not content else None


def with_users_text(item: Any, text: str) -> Any:
    if isinstance(content := item["content"], str):
        return {**item, "content": text}
    others = [block for block in content if not _is_text(block)]
    return {**item, "content": [{"type": "input_text", "text": text}, *others]}


def reply_of(output: list[Any], usage: Any, native: Any) -> FrameworkReply:
    read = FrameworkReply.from_provider({"object": "response", "output": output, "usage": usage})
    reply = replace(read, tool_calls=[], provider=None, native=native)
    for call in read.tool_calls:
        # The SDK takes blank arguments for a reason to ask for approval.
        reply.add_call(call.name, call.arguments if call.arguments.strip() else "{}")
    return reply


def output_of(reply: FrameworkReply, output: list[Any]) -> list[Any]:
    """``output``, with the text and the calls of the checked ``reply``."""
    calls, rewritten = iter(reply.tool_calls), []
    messages = [item for item in output if item.type == "message"]
    unplaced = reply.text
    for item in output:
        if item.type == "function_call" and (call := next(calls, None)):
            rewritten.append(item.model_copy(update={"arguments": _as_text(call.arguments)}))
        elif item.type == "message":
            # The SDK's answer is the last message, so that takes whatever has changed.
            own = reply_of([item], None, None).text
            text = unplaced if item is messages[-1] else own if unplaced.startswith(own) else ""
            unplaced = unplaced.removeprefix(text)
            rewritten.append(
                item if text == own else item.model_copy(update={"content": _content(text)})
            )
        elif item.type != "function_call":
            rewritten.append(item)
    if unplaced:
        message = {"id": "msg_guard", "role": "assistant", "status": "completed", "type": "message"}
        rewritten.append(
            ResponseOutputMessage.model_validate(message | {"content": _content(unplaced)})
        )
    return rewritten + [
        ResponseFunctionToolCall(
            type="function_call",
            call_id=f"call_{uuid.uuid4().hex}",
            name=call.name,
            arguments=_as_text(call.arguments),
        )
        for call in calls
    ]


def _groups(items: list[Any]) -> Iterator[tuple[str, list[Any]]]:
    for role, group in groupby(items, _role):
        if role == "assistant":
            yield role, list(group)
        else:
            yield from ((role, [item]) for item in group)


def _role(item: Any) -> str:
    is_result = str(field_of(item, "type")).endswith(("_output", "_response"))
    return field_of(item, "role") or ("tool" if is_result else "assistant")


def _content(text: str) -> list[Any]:
    return [ResponseOutputText(type="output_text", text=text, annotations=[])]


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _is_text(block: Any) -> bool:
    return bool(field_of(block, "type") == "input_text")
