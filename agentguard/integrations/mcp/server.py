"""A server's tools, each behind the tool layer."""

import contextvars
import math
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from mcp import types
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.context import ServerRequestContext
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError, UnexpectedToolError
from mcp.server.mcpserver.tools import Tool, ToolManager
from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from pydantic import ValidationError

from agentguard import ConfigError, Guard, GuardError, Principal, Refuse, ToolResult
from agentguard.integrations import Adapter, ErrorText, Request, ToolAttempt
from agentguard.integrations.mcp import internals
from agentguard.integrations.mcp.results import (
    InputNeeded,
    ResultFormat,
    failure,
    refusal,
    reworded,
)

S = TypeVar("S", bound=MCPServer[Any])
SessionOf = Callable[[ServerRequestContext[Any, Any]], str | None]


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
        guard: The guard whose rules apply.
        server: The MCP server.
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
    internals.check_server()
    adapter, manager = Adapter(guard), internals.tool_manager(server)
    if isinstance(manager.call_tool, GuardedTools):
        raise ConfigError(f"The server {server.name} has a guard already")
    runs = CallerRuns(adapter, session, idle, max_runs)
    internals.intercept_calls(manager, GuardedTools(adapter, manager, runs))
    return server


class GuardedTools:
    def __init__(self, adapter: Adapter, manager: ToolManager, runs: "CallerRuns") -> None:
        self._adapter, self._manager, self._runs = adapter, manager, runs

    async def __call__(
        self, name: str, arguments: Any, context: Context[Any, Any], convert_result: bool = True
    ) -> Any:
        try:
            with self._runs.visit(_request_of(context)):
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
        framework_tool = self._adapter.tool(tool.name, tool.parameters, tool.fn)
        latest: tuple[Any, Any] | None = None

        async def invoke(arguments: dict[str, Any], attempt: ToolAttempt) -> Any:
            nonlocal latest
            latest = None
            value = returned = await _run(tool, arguments, context)
            if isinstance(returned, types.InputRequiredResult) or _is_content(returned):
                returned = tool.fn_metadata.convert_result(returned)
                if isinstance(returned, types.InputRequiredResult):
                    raise InputNeeded(returned)
                value = ResultFormat(tool.output_schema).value_of(returned)
            latest = returned, value
            return value

        verdict = await self._adapter.call_tool(framework_tool, written, invoke)
        returned, value = latest or (None, None)
        whole = returned if isinstance(returned, types.CallToolResult) else None
        if not verdict.ok:
            return refusal(verdict, whole)
        if isinstance(verdict.value, ErrorText):  # its rule is shadowed
            return whole if whole and verdict.content == value else failure(verdict.content)
        if whole is None:
            return _converted(tool, verdict)
        if Adapter.is_unchanged(verdict, value):
            return returned
        return ResultFormat(tool.output_schema).rewritten(verdict, returned)


def _request_of(context: Context[Any, Any]) -> ServerRequestContext[Any, Any] | None:
    try:
        return context.request_context
    except ValueError:  # the application itself calls the tool
        return None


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
        return reworded(verdict, result)
    return result


def _is_content(returned: Any) -> bool:
    """Whether it is a whole result, or holds blocks such as an ``Image``."""
    items = returned if isinstance(returned, list | tuple) else [returned]
    return any(type(item).__module__.partition(".")[0] in ("mcp", "mcp_types") for item in items)


class Caller(NamedTuple):
    principal: Principal | None
    session: str | None
    trace: int


class CallerRuns:
    """The protocol marks no start or end of a user's request, so each caller has one run.

    It is closed when it has been idle for long enough, or when room is needed.
    """

    def __init__(
        self, adapter: Adapter, session: SessionOf | None, idle: float, limit: int
    ) -> None:
        self._adapter, self._session_of = adapter, session
        self._idle, self._limit = idle, limit
        self._local_session = uuid.uuid4().hex
        self._open: OrderedDict[Caller, tuple[Request, float]] = OrderedDict()
        self._lock = threading.Lock()

    @contextmanager
    def visit(self, context: ServerRequestContext[Any, Any] | None) -> Iterator[None]:
        is_local = context is None or context.request is None
        if is_local and self._adapter.in_run:
            yield
            return
        principal, traceparent = _principal(), _traceparent(context)
        caller = Caller(principal, self._session(context, principal), _trace_id(traceparent))
        if not any(caller):  # callers with no identity must not end each other's runs
            with self._begin(caller, None):
                yield
            return
        with self._request(caller, traceparent).visit():
            yield

    def _session(self, context: Any, principal: Principal | None) -> str | None:
        if context is not None and self._session_of and (chosen := self._session_of(context)):
            return chosen
        if context is None or context.request is None:  # stdio has one client
            return self._local_session
        return internals.issued_session(context) or (principal.id if principal else None)

    def _request(self, caller: Caller, traceparent: str | None) -> Request:
        now = self._adapter.clock.now()
        with self._lock:
            while self._open and now - next(iter(self._open.values()))[1] >= self._idle:
                self._close_oldest()
            request = self._open[caller][0] if caller in self._open else None
            if request is None:
                request = self._begin(caller, traceparent)
                request.close_with(self)
                if len(self._open) >= self._limit:
                    self._close_oldest()
            if not request.ended:  # or a caller that keeps trying would be shut out for good
                self._open[caller] = request, now
                self._open.move_to_end(caller)
            return request

    def _begin(self, caller: Caller, traceparent: str | None) -> Request:
        # In a context of its own, since it outlives whatever is current now.
        return contextvars.Context().run(
            self._adapter.request,
            caller.session,
            principal=caller.principal,
            traceparent=traceparent,
        )

    def _close_oldest(self) -> None:
        request, _ = self._open.popitem(last=False)[1]
        request.close()


def _principal() -> Principal | None:
    if (token := get_access_token()) is None:
        return None
    return Principal(token.subject or token.client_id, scopes=tuple(token.scopes))


def _traceparent(context: Any) -> str | None:
    if context is None:
        return None
    headers = getattr(context.request, "headers", {})
    given = (context.meta or {}).get("traceparent") or headers.get("traceparent")
    return given if isinstance(given, str) else None


def _trace_id(traceparent: str | None) -> int:
    """0 if there is none, or if it is malformed."""
    carried = TraceContextTextMapPropagator().extract({"traceparent": traceparent or ""})
    return trace.get_current_span(carried).get_span_context().trace_id
