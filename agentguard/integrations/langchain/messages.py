"""LangChain's messages, to and from the guard's."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from langchain.agents.middleware import ModelResponse
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from agentguard.integrations import Adapter, FrameworkMessage, FrameworkReply

M = TypeVar("M", bound=BaseMessage)

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}
_CLASSES: dict[str, type[BaseMessage]] = {"user": HumanMessage, "assistant": AIMessage}
_NOT_AN_ANSWER = ("text", "reasoning", "thinking", "redacted_thinking", "refusal")
_STOPPED = "Error: the run was stopped at this call, which may or may not have taken effect."
_CALL_BLOCKS = {"tool_use": "input", "tool_call": "args", "function_call": "arguments"}


def guard_message(message: BaseMessage) -> FrameworkMessage:
    role = _ROLES.get(message.type) or getattr(message, "role", "assistant")
    calls = message.tool_calls if isinstance(message, AIMessage) else ()
    return FrameworkMessage(
        message, role, message.content, [(call["name"], call["args"]) for call in calls]
    )


def message_of(role: str, text: str) -> BaseMessage:
    return _CLASSES.get(role, SystemMessage)(content=text)


def start_of_turn(messages: Sequence[Any]) -> int:
    start = len(messages)
    while start and not isinstance(messages[start - 1], AIMessage | ToolMessage):
        start -= 1
    return start


def is_users(message: Any) -> bool:
    return isinstance(message, HumanMessage) or getattr(message, "role", None) in ("user", "human")


def missing_results(messages: Sequence[Any]) -> list[ToolMessage]:
    """For the last reply's calls that a run left open. A provider refuses a history with those."""
    answered = set()
    for message in reversed(messages):
        if not isinstance(message, ToolMessage):
            return [
                ToolMessage(_STOPPED, tool_call_id=call["id"], name=call["name"], status="error")
                for call in getattr(message, "tool_calls", ())
                if call["id"] not in answered
            ]
        answered.add(message.tool_call_id)
    return []


def users_text(message: BaseMessage) -> str:
    content = message.content
    if isinstance(content, str):
        return content
    return "\n".join(b if isinstance(b, str) else b["text"] for b in content if _is_text(b))


def with_text(message: M, text: str) -> M:
    """A copy in which ``text`` stands for all of the text. Other blocks stay."""
    if isinstance(message.content, str):
        return message.model_copy(update={"content": text})
    blocks = message.content
    first = next((index for index, block in enumerate(blocks) if _is_text(block)), 0)
    after = [block for block in blocks[first:] if not _is_text(block)]
    content = [*blocks[:first], {"type": "text", "text": text}, *after]
    return message.model_copy(update={"content": content})


def reply_of(response: ModelResponse[Any], raw_arguments: Mapping[Any, str]) -> FrameworkReply:
    """``raw_arguments`` are by call id. LangChain completes streamed JSON that was cut short."""
    message = _ai_message(response)
    about = message.response_metadata
    usage: Mapping[str, Any] = message.usage_metadata or {}
    details = usage.get("input_token_details") or {}
    incomplete = about.get("incomplete_details")
    finish = (
        (incomplete.get("reason") if isinstance(incomplete, Mapping) else None)
        or about.get("finish_reason")
        or about.get("stop_reason")
        or about.get("stopReason")
        or about.get("done_reason")
    )
    reply = FrameworkReply(
        message.content if isinstance(message.content, str) else str(message.text),
        finish=str(finish).lower(),
        provider=about.get("model_provider"),
        model=about.get("model_name") or about.get("model"),
        native=response,
    )
    reply.set_usage(
        usage.get("input_tokens") or 0,
        usage.get("output_tokens") or 0,
        details.get("cache_read") or 0,
        details.get("cache_creation") or 0,
    )
    reply.has_other_output = bool(message.additional_kwargs.get("audio")) or any(
        block.get("type") not in _NOT_AN_ANSWER for block in _blocks(message)
    )
    if about.get("normalized_finish_reason") == "length":
        reply.finish = "length"
    if message.additional_kwargs.get("refusal"):
        reply.finish = "refusal"
    for call in _calls(message):
        written = raw_arguments.get(call["id"], call["args"])
        reply.add_call(call["name"] or "", "" if written is None else written)
    return reply


def response_of(reply: FrameworkReply) -> ModelResponse[Any]:
    response: ModelResponse[Any] = reply.native or ModelResponse([AIMessage("")])
    if not reply.changed:
        return response
    message = _ai_message(response)
    rewritten = message if reply.text == message.text else with_text(message, reply.text)
    ids = [call["id"] for call in _calls(message)]
    calls = [
        {
            "name": call.name,
            "args": _decoded(call.arguments),
            "id": ids[index] if index < len(ids) else call.id or f"call_{index}",
            "type": "tool_call",
        }
        for index, call in enumerate(reply.tool_calls)
    ]
    rewritten = _with_calls(rewritten, calls)
    result = [rewritten if each is message else each for each in response.result]
    return ModelResponse(result, response.structured_response)


def with_structured_value(message: BaseMessage, value: Any) -> BaseMessage:
    """A copy that holds the checked ``value``, so that the history loses what a check removed."""
    if not (isinstance(message, AIMessage) and message.tool_calls):
        return with_text(message, Adapter.as_text(value))
    if len(message.tool_calls) > 1:
        return message
    return _with_calls(message, [{**message.tool_calls[0], "args": Adapter.as_data(value)}])


def _with_calls(message: AIMessage, calls: list[Any]) -> AIMessage:
    """A provider's own copy of a call is sent back in the history too, so it gets the repair."""
    by_id = {call["id"]: call["args"] for call in calls if isinstance(call["args"], dict)}

    def rewritten(block: Any) -> Any:
        key = None if isinstance(block, str) else _CALL_BLOCKS.get(block.get("type"))
        if key is None or (id_ := block.get("call_id") or block.get("id")) not in by_id:
            return block
        return {**block, key: json.dumps(by_id[id_]) if key == "arguments" else by_id[id_]}

    extras = {key: value for key, value in message.additional_kwargs.items() if key != "tool_calls"}
    content = message.content
    return message.model_copy(
        update={
            "content": content if isinstance(content, str) else list(map(rewritten, content)),
            "additional_kwargs": extras,
            "tool_calls": [call for call in calls if call["id"] in by_id],
            "invalid_tool_calls": [c for c in message.invalid_tool_calls if c["id"] not in by_id],
        }
    )


def _decoded(arguments: Any) -> Any:
    try:
        return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except ValueError:  # its rule is shadowed
        return arguments


def _ai_message(response: ModelResponse[Any]) -> AIMessage:
    return next(message for message in response.result if isinstance(message, AIMessage))


def _calls(message: AIMessage) -> list[Any]:
    return [*message.tool_calls, *message.invalid_tool_calls]


def _blocks(message: BaseMessage) -> list[Any]:
    return (
        [] if isinstance(message.content, str) else [b for b in message.content if not _is_text(b)]
    )


def _is_text(block: Any) -> bool:
    return isinstance(block, str) or (block.get("type") == "text" and "text" in block)
