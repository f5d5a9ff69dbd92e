"""A server's tools, each behind the tool layer."""

import math
from typing import Any, TypeVar

from mcp import types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError, UnexpectedToolError
from mcp.server.mcpserver.tools import Tool, ToolManager
from pydantic import ValidationError

from agentguard import ConfigError, Guard, GuardError, Refuse, ToolResult
from agentguard.integrations import Adapter, ErrorText, ToolAttempt
from agentguard.integrations.mcp.results import InputNeeded, Output, failure, refusal, saying
from agentguard.integrations.mcp.runs import Runs, SessionOf

S = TypeVar("S", bound=MCPServer[Any])


def guard_server(
    guard: Guard,
    server: S,
    *,
    session: SessionOf | None = None,
    idle: float = 60,
    max_runs: int = 1_000,
) -> S:
    """Guard the tools of ``server``, those added later too. The server is returned.

    Args:
        session: Names the session of a request, from its ``ServerRequestContext``.
        idle: Seconds without a call after which a caller's run is over.
        max_runs: How many runs are kept open. The least recently used goes first.
    """
    if not isinstance(server, MCPServer):
        given = type(server).__name__
        raise ConfigError(f"guard_server's server must be an MCPServer, not {given}")
    if isinstance(idle, bool) or not isinstance(idle, int | float) or not 0 < idle < math.inf:
        raise ConfigError(f"idle must be a number, above 0, not {idle!r}")
    if type(max_runs) is not int or max_runs < 1:
        raise ConfigError(f"max_runs must be a whole number of at least 1, not {max_runs!r}")
    adapter, manager = Adapter(guard), server._tool_manager
    if isinstance(manager.call_tool, GuardedTools):
        raise ConfigError(f"The server {server.name} has a guard already")
    runs = Runs(adapter, session, idle, max_runs)
    # A middleware would see only the text that the SDK makes of a tool's result or exception.
    manager.call_tool = GuardedTools(adapter, manager, runs)  # type: ignore[method-assign]
    return server


class GuardedTools:
    def __init__(self, adapter: Adapter, manager: ToolManager, runs: Runs) -> None:
        self._adapter, self._manager, self._runs = adapter, manager, runs

    async def __call__(
        self, name: str, arguments: Any, context: Context[Any, Any], convert_result: bool = True
    ) -> Any:
        try:
            with self._runs.visit(context._request_context):
                if (tool := self._manager.get_tool(name)) is not None:
                    return await self._call(tool, arguments, context)
                known = [each.name for each in self._manager.list_tools()]
                return refusal(await self._adapter.unknown_tool(name, arguments, known))
        except InputNeeded as question:
            return question.result
        except GuardError as error:
            return failure(f"Error: {error.feedback} Make no more calls.", error.violation)
        except Exception as error:
            if self._adapter.is_control_flow(error):
                raise
            # The SDK logs this with its cause. Of any other exception it sends the text.
            raise UnexpectedToolError(f"Error executing tool {name}") from error

    async def _call(self, tool: Tool, written: Any, context: Context[Any, Any]) -> Any:
        hosted = self._adapter.tool(tool.name, tool.parameters, tool.fn)
        latest: tuple[Any, Any] | None = None

        async def invoke(arguments: dict[str, Any], attempt: ToolAttempt) -> Any:
            nonlocal latest
            latest = None
            value = returned = await _run(tool, arguments, context)
            if isinstance(returned, types.InputRequiredResult) or _is_content(returned):
                returned = tool.fn_metadata.convert_result(returned)
                if isinstance(returned, types.InputRequiredResult):
                    raise InputNeeded(returned)
                value = Output(tool.output_schema).value_of(returned)
            latest = returned, value
            return value

        verdict = await self._adapter.call_tool(hosted, written, invoke)
        if not verdict.ok:
            return refusal(verdict)
        if isinstance(verdict.value, ErrorText):  # its rule is shadowed
            return failure(verdict.content)
        returned, value = latest or (None, None)
        if not isinstance(returned, types.CallToolResult):
            return _converted(tool, verdict)
        if Adapter.is_unchanged(verdict, value):
            return returned
        return Output(tool.output_schema).restated(verdict, returned)


async def _run(tool: Tool, arguments: dict[str, Any], context: Context[Any, Any]) -> Any:
    """What the function returned or raised, which the SDK wraps."""
    try:
        return await tool.run(arguments, context)
    except UnexpectedToolError as error:
        crash = error.__cause__ or error
    except ToolError as error:
        if isinstance(error.__cause__, ValidationError):  # a validator that no schema shows
            raise Refuse(str(error.__cause__)) from error
        return ErrorText(error.__cause__ or error)
    raise crash


def _converted(tool: Tool, verdict: ToolResult) -> Any:
    result = tool.fn_metadata.convert_result(verdict.value)
    if verdict.content_differs and isinstance(result, types.CallToolResult):
        return saying(verdict.content, result)
    return result


def _is_content(returned: Any) -> bool:
    """Whether it is a whole result, or holds blocks such as an ``Image``."""
    items = returned if isinstance(returned, list | tuple) else [returned]
    return any(type(item).__module__.partition(".")[0] in ("mcp", "mcp_types") for item in items)
