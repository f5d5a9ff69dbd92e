"""LangChain's messages, to and from the guard's."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from langchain.agents.middleware import ModelResponse
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from agentguard.integrations import Adapter, FrameworkMessage, FrameworkReply

M = TypeVar("M", bound=BaseMessage)

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}
_CLASSES: dict[str, type[BaseMessage]] = {"user": HumanMessage, "assistant": AIMessage}
_STOPPED = "Error: the run was stopped at this call, which may or may not have taken effect."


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


async def checked(
    adapter: Adapter, message: Any, is_async: bool, *, starts_turn: bool = True
) -> Any:
    """A user's message as the input layer leaves it, or any other as it is."""
    if not is_users(message):
        return message
    if not (text := users_text(message)) and message.content:
        return message  # only an image or a file
    passed = await adapter.check_input(text, starts_turn=starts_turn, is_async=is_async)
    return message if passed == text else with_text(message, passed)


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
    reply = FrameworkReply.from_provider(message)
    reply.native = response
    if message.response_metadata.get("normalized_finish_reason") == "length":
        reply.finish = "length"
    for call in reply.tool_calls:
        call.arguments = raw_arguments.get(call.id, call.arguments)
    return reply


def response_of(reply: FrameworkReply) -> ModelResponse[Any]:
    response: ModelResponse[Any] = reply.native or ModelResponse([AIMessage("")])
    if not reply.changed:
        return response
    message = _ai_message(response)
    rewritten = reply.written_into(message)
    result = [rewritten if each is message else each for each in response.result]
    return ModelResponse(result, response.structured_response)


def with_structured_value(message: BaseMessage, value: Any) -> BaseMessage:
    """A copy that holds the checked ``value``, so that the history loses what a check removed."""
    if not (isinstance(message, AIMessage) and message.tool_calls):
        return with_text(message, Adapter.as_text(value))
    if len(message.tool_calls) > 1:
        return message
    reply = FrameworkReply.from_provider(message)
    reply.tool_calls[0].arguments = Adapter.as_data(value)
    return reply.written_into(message)


def _ai_message(response: ModelResponse[Any]) -> AIMessage:
    return next(message for message in response.result if isinstance(message, AIMessage))


def _is_text(block: Any) -> bool:
    return isinstance(block, str) or (block.get("type") == "text" and "text" in block)
