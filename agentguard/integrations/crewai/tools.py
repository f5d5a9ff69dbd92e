"""An agent's tools, behind the tool layer. No hook stands between a verdict and the function."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from crewai.hooks.dispatch import InterceptionPoint, get_scoped_hooks, scoped_hooks
from crewai.tools import BaseTool
from crewai.tools.tool_failure import ToolFailure, ToolFailureReason
from crewai.utilities.agent_utils import format_native_tool_output_for_agent, parse_tools
from crewai.utilities.string_utils import sanitize_tool_name
from pydantic_core import to_jsonable_python

from agentguard import Refuse
from agentguard.integrations import Adapter, ErrorText, ToolAttempt
from agentguard.integrations.crewai import internals
from agentguard.integrations.crewai.internals import ToolProxy, mix_in
from agentguard.integrations.crewai.kickoffs import KICKOFF, in_kickoff


class _Formatted(str):
    """Text for the model as it stands, which the tool's own formatter must not be given."""


def guard_tools(executor: Any, adapter: Adapter) -> None:
    """Every tool of a task is here: the agent's, the task's, MCP's and those for delegation."""
    executor.original_tools = [_proxy_for(tool, adapter) for tool in executor.original_tools]
    executor.tools = parse_tools(executor.original_tools)
    if (kickoff := KICKOFF.get()) is not None:
        kickoff.tool_names = [sanitize_tool_name(tool.name) for tool in executor.tools]


def _proxy_for(tool: BaseTool, adapter: Adapter) -> BaseTool:
    proxy = mix_in(copy.copy(tool), ToolProxy, adapter, _guarded=GuardedTool(adapter, tool))
    proxy.cache_function = _never  # a cached result would be handed out with no check
    return proxy


class GuardedTool:
    def __init__(self, adapter: Adapter, tool: BaseTool) -> None:
        self._adapter, self._tool = adapter, tool
        schema = tool.args_schema.model_json_schema()
        function = internals.function_of(tool)
        self._framework_tool = adapter.tool(sanitize_tool_name(tool.name), schema, function)

    def run(self, written: dict[str, Any]) -> Any:
        returned: list[Any] = []

        async def invoke(arguments: dict[str, Any], attempt: ToolAttempt) -> Any:
            value = self._invoke(arguments, attempt.typed_arguments)
            if isinstance(value, ToolFailure):
                if value.reason is ToolFailureReason.USAGE_LIMIT:
                    raise Refuse(value.message)
                return ErrorText(value.as_agent_message())
            returned.append(value)
            return value

        with in_kickoff(self._adapter):
            data = to_jsonable_python(written)  # CrewAI has typed a call that was written as text
            result = Adapter.run_sync(
                self._adapter.call_tool(self._framework_tool, data, invoke, is_async=False)
            )
        if not result.ok or isinstance(result.value, ErrorText):
            return ToolFailure(message=result.content)
        if returned and Adapter.is_unchanged(result, returned[-1]):
            return returned[-1]
        return _Formatted(result.content)

    def format(self, result: Any) -> str:
        if isinstance(result, _Formatted):
            return str(result)
        return format_native_tool_output_for_agent(self._tool, result)

    def _invoke(self, arguments: dict[str, Any], typed: dict[str, Any] | None) -> Any:
        tool = self._tool
        try:
            validated = internals.validated(tool, arguments)
        except ValueError as error:  # a validator that no schema shows
            raise Refuse(str(error)) from error
        if typed is None:
            return tool.run(**arguments)
        # ``run`` would hand over a dict where the decorator promises a model.
        return internals.run_validated(tool, validated | typed)


@contextmanager
def reporting_unknown_tools() -> Iterator[None]:
    """Only a hook is told of these. If CrewAI swallows its error, there is still nothing to run."""
    hooks = {point: list(get_scoped_hooks(point)) for point in InterceptionPoint}
    if _unknown_tool not in (after := hooks[InterceptionPoint.POST_TOOL_CALL]):
        after.append(_unknown_tool)
    with scoped_hooks(hooks):
        yield


def _unknown_tool(context: Any) -> str | None:
    kickoff = KICKOFF.get()
    if context.tool is not None or kickoff is None:
        return None
    with kickoff.step():
        asked = kickoff.adapter.unknown_tool(
            context.tool_name, context.tool_input, kickoff.tool_names, is_async=False
        )
        return Adapter.run_sync(asked).content


def _never(*_: Any) -> bool:
    return False
