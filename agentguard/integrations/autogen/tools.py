"""One tool call, from the model's request to its result."""

import functools
import inspect
import json
from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import replace
from typing import Any

from autogen_core import FunctionCall
from autogen_core.models import FunctionExecutionResult
from autogen_core.tools import BaseTool, ToolSchema, Workbench
from pydantic import ValidationError

from agentguard import Refuse
from agentguard.integrations import Adapter, ToolAttempt
from agentguard.integrations.autogen import internals
from agentguard.integrations.autogen.invocations import Invocation


async def call_tool(
    adapter: Adapter,
    call: FunctionCall,
    workbenches: Sequence[Workbench],
    handoff_tools: Sequence[BaseTool[Any, Any]],
    execute: internals.Execute,
    guard_in_place: Callable[[Any], None],
) -> FunctionExecutionResult:
    offered: dict[str, tuple[ToolSchema, Workbench | None]] = {
        tool.name: (tool.schema, None) for tool in handoff_tools
    }
    for each in workbenches:
        for schema in await each.list_tools():
            offered.setdefault(schema["name"], (schema, each))
    if call.name not in offered:
        refusal = await adapter.unknown_tool(call.name, call.arguments, offered)
        return result_for(call, refusal.content, is_error=True)

    schema, workbench = offered[call.name]
    tool = internals.tool_in(workbench, call.name)
    if (runner := internals.runner_of(tool)) is not None:
        guard_in_place(runner)
    function = internals.function_of(tool)
    latest: tuple[FunctionExecutionResult | None, Any] = None, None

    async def invoke(arguments: dict[str, Any], attempt: ToolAttempt) -> Any:
        nonlocal latest
        errors: list[Exception] = []
        with Invocation(adapter, is_tool=True).entered():
            watched = _watched(workbench, tool, errors) if tool else workbench
            shown = await execute(
                replace(call, arguments=json.dumps(arguments)), [watched] if watched else []
            )
        if errors and not attempt.entered and _refuses_arguments(tool, errors[0]):
            raise Refuse(str(errors[0]))
        if errors:
            raise errors[0]
        latest = shown, attempt.outcome(shown.content, failed=bool(shown.is_error))
        return latest[1]

    guarded = adapter.tool(call.name, schema.get("parameters", {}), function)
    result = await adapter.call_tool(guarded, call.arguments, invoke)
    shown, returned = latest
    if shown is not None and Adapter.is_unchanged(result, returned):
        return shown
    return result_for(call, result.content, is_error=not result.ok)


def result_for(call: FunctionCall, content: str, *, is_error: bool) -> FunctionExecutionResult:
    return FunctionExecutionResult(
        content=content, name=call.name, call_id=call.id, is_error=is_error
    )


def _watched(workbench: Any, tool: BaseTool[Any, Any], errors: list[Exception]) -> Any:
    """A copy for one attempt. It reports the value or error that AutoGen would turn into text."""

    def keep(error: Exception) -> str:
        errors.append(error)
        return ""

    if (function := internals.function_of(tool)) is not None:
        function = ToolAttempt.watch(function)
        if not inspect.iscoroutinefunction(function):  # AutoGen's threads get no context
            function = functools.partial(copy_context().run, function)
    return internals.rewired(workbench, tool, function, keep)


def _refuses_arguments(tool: Any, error: Exception) -> bool:
    return isinstance(error, ValidationError) and error.title == tool.args_type().__name__
