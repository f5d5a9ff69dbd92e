"""The tool calls of one run, from Pydantic AI's validation to its result."""

import json
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_ai import ApprovalRequired, ModelRetry, RunContext, ToolDenied, ToolFailed, ToolReturn
from pydantic_ai.exceptions import ToolFailedError, ToolRetryError, UnexpectedModelBehavior
from pydantic_ai.messages import ToolCallPart, ToolReturnPart
from pydantic_ai.tools import ToolDefinition

from agentguard import ApprovalRequest, Refuse
from agentguard.integrations import Adapter, FrameworkTool, ToolAttempt
from agentguard.integrations.pydantic_ai import internals

_UNKNOWN = "Unknown tool name"


class Validation(NamedTuple):
    written: Any
    again: Any
    passed: bool


class _WrappedSignal(ModelRetry):
    """What Pydantic AI made of a tool's ``ModelRetry`` or ``ToolFailed``: still control flow."""

    def __init__(self, signal: Exception) -> None:
        super().__init__(str(signal))
        self.signal = signal


class ToolCalls:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._validations: dict[str, Validation] = {}

    async def validate(self, call: ToolCallPart, written: Any, handler: Any, *, runs: bool) -> Any:
        """Bad arguments of a call that ``runs`` next are the guard's to repair or refuse."""
        self._validations[call.tool_call_id] = Validation(written, handler, passed=True)
        try:
            return await handler(written)
        except ValidationError:
            if not runs:
                raise
        self._validations[call.tool_call_id] = Validation(written, handler, passed=False)
        return {}

    async def call(
        self,
        ctx: RunContext[Any],
        call: ToolCallPart,
        definition: ToolDefinition,
        validated: Any,
        handler: Any,
    ) -> Any:
        validation = self._validations[call.tool_call_id]
        latest: Any = object()

        async def invoke(arguments: dict[str, Any], attempt: ToolAttempt) -> Any:
            nonlocal latest
            as_written = validation.passed and _is_same(arguments, validation.written)
            given = validated if as_written else await _validated(validation, arguments)
            try:
                latest = await handler(given)
            except (ToolRetryError, ToolFailedError) as signal:
                raise _WrappedSignal(signal) from None
            except UnexpectedModelBehavior as error:
                if not isinstance(error.__cause__, ModelRetry):
                    raise
                raise _WrappedSignal(error) from None  # the tool is out of retries
            return _return_value(latest)

        def pause(request: ApprovalRequest) -> bool:
            if not ctx.tool_call_approved:
                raise ApprovalRequired(metadata=Adapter.as_data(asdict(request)))
            return True

        tool = self._framework_tool(ctx, definition)
        waits = pause if ctx.tool_call_approved or internals.can_pause(ctx) else None
        try:
            result = await self._adapter.call_tool(tool, validation.written, invoke, pause=waits)
        except _WrappedSignal as wrapped:
            raise wrapped.signal from wrapped.signal.__cause__
        if Adapter.is_unchanged(result, _return_value(latest)):
            return latest
        if not result.ok:
            raise ToolFailed(result.content)
        if isinstance(result.value, ToolReturn):  # a fallback's
            return result.value
        if isinstance(latest, ToolReturn):
            return replace(latest, return_value=result.content)
        return result.content

    async def reworded(self, ctx: RunContext[Any], part: Any, calls: list[ToolCallPart]) -> Any:
        """A call that is unknown or denied reaches no hook. It is recorded from its answer."""
        if not isinstance(part, ToolReturnPart):
            return part
        if (call := next((c for c in calls if c.tool_call_id == part.tool_call_id), None)) is None:
            return part
        tools, written = _tools(ctx), call.args or {}
        if part.outcome == "retried" and str(part.content).startswith(_UNKNOWN):
            known = [name for name, tool in tools.items() if ctx.is_tool_available(tool.tool_def)]
            result = await self._adapter.unknown_tool(call.tool_name, written, known)
            hint = str(part.content) if "load_capability" in str(part.content) else None
            return replace(part, content=hint or result.content)
        if part.outcome == "denied" and call.tool_name in tools:
            tool = self._framework_tool(ctx, tools[call.tool_name].tool_def)
            if self._adapter.may_pause(tool):
                result = await self._adapter.deny_tool(tool, written)
                if part.content == ToolDenied().message:
                    return replace(part, content=result.content)
        return part

    def _framework_tool(self, ctx: RunContext[Any], definition: ToolDefinition) -> FrameworkTool:
        function = internals.function_of(_tools(ctx).get(definition.name))
        return self._adapter.tool(definition.name, definition.parameters_json_schema, function)


async def _validated(validation: Validation, arguments: dict[str, Any]) -> Any:
    try:
        return await validation.again(json.dumps(arguments))
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise Refuse("; ".join(faults)) from error
    except Exception as error:  # an ``args_validator`` may ask for approval
        raise getattr(error, "deferral", error) from None


def _is_same(arguments: dict[str, Any], written: Any) -> bool:
    try:
        decoded = json.loads(written or "{}") if isinstance(written, str) else written
        return json.dumps(decoded, sort_keys=True) == json.dumps(arguments, sort_keys=True)
    except (TypeError, ValueError):
        return False


def _return_value(returned: Any) -> Any:
    return returned.return_value if isinstance(returned, ToolReturn) else returned


def _tools(ctx: RunContext[Any]) -> dict[str, Any]:
    return (ctx.tool_manager and ctx.tool_manager.tools) or {}
