"""A function tool behind the tool layer."""

import asyncio
import copy
import inspect
import json
from contextlib import suppress
from typing import Any

from agents import FunctionTool, ModelBehaviorError, ToolApprovalItem, default_tool_error_function
from agents.function_schema import function_schema
from agents.tool import (
    invoke_function_tool,
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from agentguard import Refuse, ToolResult
from agentguard.integrations import Adapter, ControlFlow, ToolAttempt
from agentguard.integrations.openai_agents.internals import has_paused
from agentguard.integrations.openai_agents.invocations import current_invocation, unwrapping

_BAD_ARGUMENTS = "Invalid JSON input for tool"
_MCP_ERRORS = {("mcp", "MCPError"), ("mcp", "McpError")}


class _Waiting(ControlFlow):
    """The SDK has no signal of its own for a pause."""


class GuardedTool:
    """``shown`` is the copy that the SDK gets."""

    def __init__(self, adapter: Adapter, tool: FunctionTool) -> None:
        self._adapter, self._own_approval = adapter, tool.needs_approval
        function = getattr(tool, "__wrapped__", None)
        self._framework_tool = adapter.tool(tool.name, _schema(tool, function), function)
        self._format_error = resolve_function_tool_failure_error_function(tool)
        self._raising = set_function_tool_failure_error_function(copy.copy(tool), None)
        self._raising.timeout_seconds = None
        self.shown = copy.copy(tool)
        self.shown.on_invoke_tool = self._invoke
        self.shown._guarded = self  # type: ignore[attr-defined]

    def refreshed(self) -> FunctionTool:
        """A policy may be set at any time."""
        may_pause = self._adapter.may_pause(self._framework_tool)
        asks = may_pause and self._own_approval is not True
        self.shown.needs_approval = self._needs_approval if asks else self._own_approval
        return self.shown

    async def denial(self, written: Any) -> str | None:
        """Record that a person said no, if the guard may have been the one to ask."""
        if not self._adapter.may_pause(self._framework_tool):
            return None
        return (await self._adapter.deny_tool(self._framework_tool, written)).content

    async def _needs_approval(self, context: Any, arguments: dict[str, Any], call_id: str) -> bool:
        """The SDK asks first and invokes later, so the call is taken as far as its body."""
        own: Any = self._own_approval
        if callable(own) and await _resolved(own(context, arguments, call_id)):
            return True
        invocation = current_invocation()
        if call_id not in invocation.held:
            invocation.held[call_id] = _PendingCall(
                self, invocation.written.get(call_id, arguments)
            )
        if waits := await invocation.held[call_id].waits():
            invocation.held.pop(call_id, None)
        return bool(waits)

    async def _invoke(self, context: ToolContext[Any], written: str) -> Any:
        call: _PendingCall | None = current_invocation().held.pop(context.tool_call_id, None)
        call = call or _PendingCall(self, written, is_approved=_is_approved(context))
        try:
            result = await call.run(context)
        except Exception as error:
            if (
                error is not call.error
                or not Adapter.is_control_flow(error)
                or self._format_error is None
            ):
                raise
            # Such as a subagent's turn limit, which the SDK alone would have told the model of.
            return await _resolved(self._format_error(context, error))
        if result is None or Adapter.is_unchanged(result, call.returned):
            return call.returned
        if (
            result.ok
            or call.error is None
            or self._format_error in (None, default_tool_error_function)
        ):
            return result.content
        assert self._format_error is not None
        return f"{await _resolved(self._format_error(context, call.error))}\n{result.content}"


class _PendingCall:
    def __init__(self, tool: GuardedTool, written: Any, *, is_approved: bool | None = None) -> None:
        self._tool, self._is_approved = tool, is_approved
        self.returned: Any = object()
        self.error: Exception | None = None
        loop = asyncio.get_running_loop()
        self._at_body: asyncio.Future[None] = loop.create_future()
        self._context: asyncio.Future[ToolContext[Any] | None] = loop.create_future()
        self._task = loop.create_task(self._guarded(written))

    async def waits(self) -> bool:
        stops: list[asyncio.Future[Any]] = [self._task, self._at_body]
        await asyncio.wait(stops, return_when=asyncio.FIRST_COMPLETED)
        return self._task.done() and self._task.result() is None

    async def run(self, context: ToolContext[Any]) -> ToolResult | None:
        """``None`` if the tool is an agent, and has paused."""
        self._context.set_result(context)
        return await self._task

    def abandon(self) -> None:
        self._context.set_result(None)
        self._task.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def _guarded(self, written: Any) -> ToolResult | None:
        tool = self._tool
        with suppress(_Waiting):
            return await tool._adapter.call_tool(
                tool._framework_tool, written, self._attempt, pause=self._pause
            )
        return None

    def _pause(self, request: object) -> bool:
        if self._is_approved is None and not self._context.done():
            raise _Waiting
        return bool(self._is_approved)

    async def _attempt(self, arguments: dict[str, Any], attempt: ToolAttempt) -> Any:
        if not self._at_body.done():
            self._at_body.set_result(None)
        if (context := await asyncio.shield(self._context)) is None:
            raise Refuse("the application did not let it run")
        self.error = None
        try:
            with unwrapping():
                self.returned = await invoke_function_tool(
                    function_tool=self._tool._raising,
                    context=context,
                    arguments=json.dumps(arguments),
                )
        except Exception as error:
            if isinstance(error, ModelBehaviorError) and str(error).startswith(_BAD_ARGUMENTS):
                raise Refuse("its arguments are not valid") from error
            self.error = error
            if _is_mcp_error(error):  # control flow, which no breaker would count
                raise ConnectionError(str(error)) from error
            raise
        if has_paused(context):  # it is entered again on resuming, and only that has a result
            raise _Waiting
        return self.returned


def _is_mcp_error(error: Exception) -> bool:
    """By name, since the ``mcp`` package may not be installed."""
    kinds = type(error).__mro__
    return any((kind.__module__.partition(".")[0], kind.__name__) in _MCP_ERRORS for kind in kinds)


def _is_approved(context: Any) -> bool:
    if context.tool_call is None or context.agent is None:
        return False
    name, namespace = context.tool_name, context.tool_namespace
    asked = ToolApprovalItem(
        agent=context.agent, raw_item=context.tool_call, tool_name=name, tool_namespace=namespace
    )
    status = context.get_approval_status(
        name, context.tool_call_id, tool_namespace=namespace, current_invocation=asked
    )
    return status is True


def _schema(tool: FunctionTool, function: Any) -> dict[str, Any]:
    """A strict schema requires every parameter, but the SDK runs a call that omits a default."""
    if not tool.strict_json_schema:
        return tool.params_json_schema
    if inspect.isroutine(function):
        loose = function_schema(function, use_docstring_info=False, strict_json_schema=False)
        return loose.params_json_schema
    relaxed: dict[str, Any] = _relaxed(tool.params_json_schema)
    return relaxed


def _relaxed(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(_relaxed, schema))
    if not isinstance(schema, dict):
        return schema
    relaxed = {key: _relaxed(value) for key, value in schema.items()}
    if isinstance(required := schema.get("required"), list):
        described = schema.get("properties", {})
        relaxed["required"] = [name for name in required if not _is_optional(described.get(name))]
    return relaxed


def _is_optional(schema: Any) -> bool:
    """Making a schema strict drops a default of ``None``."""
    return isinstance(schema, dict) and (
        "default" in schema or {"type": "null"} in schema.get("anyOf", ())
    )


async def _resolved(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
