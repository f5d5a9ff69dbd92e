"""One tool call, from AG2's event to its result."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from ag2.context import ConversationContext
from ag2.events import (
    ClientToolCallEvent,
    ToolApprovalRequest,
    ToolCallEvent,
    ToolErrorEvent,
    ToolResult,
    ToolResultEvent,
)
from ag2.exceptions import HumanInputError
from pydantic import ValidationError

from agentguard import ApprovalRequest, Refuse
from agentguard.integrations import Adapter, ErrorText, ToolAttempt
from agentguard.integrations.ag2.events import changed, value_of, with_arguments

_YES = ("y", "yes", "1")


class _Paused(HumanInputError):
    def __init__(self, request: ApprovalRequest) -> None:
        self.request = request


async def call_tool(
    adapter: Adapter,
    call_next: Any,
    call: ToolCallEvent,
    context: ConversationContext,
    schema: Mapping[str, Any],
    function: Callable[..., Any] | None,
    *,
    has_human: bool,
) -> ToolResultEvent | ClientToolCallEvent:
    tool = adapter.tool(call.name, schema, function)
    latest: tuple[Any, Any] = None, None

    async def invoke(arguments: dict[str, Any], attempt: ToolAttempt) -> Any:
        nonlocal latest
        event = await call_next(with_arguments(call, json.dumps(arguments)), context)
        latest = event, _outcome(call, event, function, attempt)
        return latest[1]

    async def guarded_call(pause: Callable[[ApprovalRequest], Any] | None) -> Any:
        return await adapter.call_tool(tool, call.arguments, invoke, pause=pause)

    try:
        result = await guarded_call(_pause if has_human else None)
    except _Paused as paused:
        question = f"{adapter.describe(paused.request)}\nApprove? (y/n)"
        answer = await context.ask(ToolApprovalRequest(question, tool_call_id=call.id))
        result = await guarded_call(lambda _: answer.strip().lower() in _YES)

    event, returned = latest
    if not result.ok:
        return failure(call, result.content)
    if isinstance(event, ClientToolCallEvent):
        return event
    if not isinstance(event, ToolResultEvent) or isinstance(event, ToolErrorEvent):
        return ToolResultEvent.from_call(call, result.content)
    if Adapter.is_unchanged(result, returned):
        return event
    own = event.result
    return changed(event, result=ToolResult(result.content, final=own.final, metadata=own.metadata))


def failure(call: ToolCallEvent, told: str) -> ToolErrorEvent:
    """``from_call`` would send the model a traceback."""
    return ToolErrorEvent(
        parent_id=call.id, name=call.name, error=Refuse(told), result=ToolResult(told)
    )


def _pause(request: ApprovalRequest) -> None:
    raise _Paused(request)


def _outcome(call: ToolCallEvent, event: Any, function: Any, attempt: ToolAttempt) -> Any:
    if isinstance(event, ClientToolCallEvent):
        return "The client runs this tool."
    if not isinstance(event, ToolErrorEvent):
        return value_of(event.result.parts)
    error, name = event.error, getattr(function, "__name__", None)
    if isinstance(error, ValidationError) and error.title == name and not attempt.entered:
        raise Refuse(str(error))  # AG2's own validation
    if (call.source or "").startswith("mcp:"):
        if type(error) is RuntimeError:
            return ErrorText(error)  # the server's error result
        if Adapter.is_control_flow(error) and not isinstance(error, HumanInputError):
            raise ConnectionError(str(error)) from error  # an ``MCPError`` would end the turn
    raise error
