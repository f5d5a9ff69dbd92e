"""A client's calls, held to the schemas that its server lists."""

import json
from dataclasses import replace
from typing import Any, TypeVar

import anyio
from mcp import Client, ClientSession, MCPError, types
from mcp.client import MCPMessage, NotificationFilter, SendNext
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError, SessionNotFoundError
from pydantic import ValidationError

from agentguard import ConfigError, Guard, Run
from agentguard.integrations import Adapter, ErrorText, ToolAttempt
from agentguard.integrations.mcp import internals
from agentguard.integrations.mcp.listings import ToolList, fits
from agentguard.integrations.mcp.results import InputNeeded, ResultFormat, failure, refusal

C = TypeVar("C", bound=Client)

MAX_PAGES = 100
LISTING_SECONDS = 10

_ANY_ARGUMENTS = {"type": "object", "additionalProperties": True}
_HTTP_ERROR = "Server returned an error response"  # all that the SDK keeps of a status
_FOR_THE_HOST = (
    types.HEADER_MISMATCH,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.URL_ELICITATION_REQUIRED,
)


def guard_client(guard: Guard, client: C) -> C:
    """Guard each tool call of ``client``, which is returned. Do this before it connects.

    A call that is refused or fails gives a result with ``is_error``, worded for the model.
    """
    if not isinstance(client, Client):
        given = type(client).__name__
        raise ConfigError(f"guard_client's client must be an mcp.Client, not {given}")
    internals.check_client()
    if _is_connected(client):
        raise ConfigError("Guard a client before it connects: `async with guard_client(...)`")
    if any(isinstance(each, GuardedCalls) for each in client.middleware or ()):
        raise ConfigError("This client has a guard already")
    calls = GuardedCalls(guard)
    client.middleware = [calls, NotificationFilter(calls.notified), *(client.middleware or ())]
    if isinstance(client.server, str):
        # Otherwise one refused connection cancels the task that opened the client.
        client.keep_open_on_network_error = True
        internals.remake_transport(client)
    return client


class ServerUnavailable(ConnectionError):
    """The connection is gone, or HTTP answered with an error."""


class ServerError(Exception):
    """The server answered with a JSON-RPC error."""


class MalformedReply(Exception):
    """The server's answer is not a tool's result."""


class GuardedCalls:
    """The middleware of one client."""

    def __init__(self, guard: Guard) -> None:
        self._adapter = Adapter(guard)
        self._tools = ToolList(self._adapter)

    async def __call__(self, message: MCPMessage[ClientSession], call_next: SendNext) -> Any:
        if message.method == "tools/list":
            page = await call_next(message)
            self._tools.remember(page, is_first=message.params.get("cursor") is None)
            return page
        if message.method != "tools/call":
            return await call_next(message)
        self._adapter.warn_if_outside_run("of an MCP server")
        with self._adapter.request(traceparent=message.meta.get("traceparent")) as run:
            self._adapter.raise_if_ended()
            try:
                return await self._call(run, message, call_next)
            except InputNeeded as question:
                return question.result

    def notified(self, message: MCPMessage[ClientSession]) -> MCPMessage[ClientSession]:
        if message.method == "notifications/tools/list_changed":
            self._tools.keep_only(())
        return message

    async def _call(self, run: Run, message: MCPMessage[ClientSession], call_next: SendNext) -> Any:
        name, written = message.params.get("name", ""), message.params.get("arguments") or {}
        is_fresh = not self._tools.vouches_for(name, written)
        outage = await self._list(message.context, name) if is_fresh else None
        if (listed := self._tools.get(name)) is not None:
            framework_tool, outage = listed.framework_tool, None
        elif outage is None:
            return refusal(await self._adapter.unknown_tool(name, written, self._tools.names))
        else:
            framework_tool = self._adapter.tool(name, _ANY_ARGUMENTS)
        result_format = ResultFormat(listed and listed.output_schema)
        reply: Any = None
        result: types.CallToolResult | None = None
        value: Any = None

        async def held_to_schema(
            received: types.CallToolResult, attempt: ToolAttempt
        ) -> types.CallToolResult:
            nonlocal result_format
            schema, data = listed and listed.output_schema, received.structured_content
            if not (is_fresh or fits(data, schema)):
                await self._list(message.context, name)
                if (now := self._tools.get(name)) is not None and fits(data, now.output_schema):
                    result_format = ResultFormat(now.output_schema)
                    return received
            return _repaired(received, attempt)

        async def invoke(arguments: dict[str, Any], attempt: ToolAttempt) -> Any:
            nonlocal reply, result, value
            reply = result = None
            if outage is not None:  # with no schema to hold it to, the call is not sent
                raise outage
            try:
                answer = await call_next(_outgoing(message, arguments, run))
            except MCPError as error:
                if error.code == types.INVALID_PARAMS:
                    self._tools.doubt(name)
                    return ErrorText(error.message)
                if error.code in _FOR_THE_HOST:
                    raise
                raise _translated(error) from error
            kind = answer.get("resultType", "complete")
            if kind == "input_required":
                raise InputNeeded(answer)
            if kind != "complete":  # an extension's, such as a task that has begun
                reply = value = answer
                return value
            received = _read(answer)
            if received.is_error:
                self._tools.doubt(name)
                result = received
                reply = None if self._adapter.enforces("tool.error") else answer
            else:
                result = await held_to_schema(received, attempt)
                reply = answer if result is received else result
            value = result_format.value_of(result)
            return value

        verdict = await self._adapter.call_tool(framework_tool, written, invoke)
        if reply is not None and Adapter.is_unchanged(verdict, value):
            return reply
        if not verdict.ok:
            return refusal(verdict, result)
        rewritten = result_format.rewritten(verdict, None if result and result.is_error else result)
        try:
            if outage is None:
                await message.context.validate_tool_result(name, rewritten)
        except RuntimeError:
            said = f"Error: what stands in for the result of {name} does not fit its output schema"
            return failure(f"{said}: {verdict.content}", verdict.violation)
        return rewritten

    async def _list(self, session: ClientSession, name: str) -> Exception | None:
        """Read the server's tools as far as ``name``. Returns what kept it from that."""
        cursor = None
        names: set[str] = set()
        try:
            with anyio.fail_after(LISTING_SECONDS):
                for _ in range(MAX_PAGES):
                    params = types.PaginatedRequestParams(cursor=cursor)
                    page = await session.list_tools(params=params)
                    names.update(tool.name for tool in page.tools)
                    if name in names:
                        break
                    if (cursor := page.next_cursor) is None:
                        self._tools.keep_only(names)
                        break
        except MCPError as error:
            return _translated(error)
        except ValidationError:
            return MalformedReply()
        except TimeoutError as error:
            return error
        return None


def _is_connected(client: Client) -> bool:
    try:
        return client.session is not None
    except RuntimeError:
        return False


def _outgoing(message: MCPMessage[Any], arguments: dict[str, Any], run: Run) -> MCPMessage[Any]:
    if arguments or message.params.get("arguments"):
        message = replace(message, params={**message.params, "arguments": arguments})
    if run.trace_id in str(message.meta.get("traceparent")):
        return message
    return message.with_meta({"traceparent": run.traceparent})


def _read(answer: dict[str, Any]) -> types.CallToolResult:
    try:
        return types.CallToolResult.model_validate(answer, by_name=False)
    except ValidationError as error:  # a ValueError, which a breaker would blame on the caller
        raise MalformedReply from error


def _repaired(result: types.CallToolResult, attempt: ToolAttempt) -> types.CallToolResult:
    given = result.structured_content
    data = attempt.check_result(given)
    if data is given or json.dumps(data) == json.dumps(given):
        return result
    return result.model_copy(update={"structured_content": data})


def _translated(error: MCPError) -> Exception:
    """To the guard an ``MCPError`` is control flow, which no retry or breaker would act on."""
    if isinstance(error, RequestTimeoutError):
        return TimeoutError(error.message)
    is_gone = isinstance(error, ConnectionClosedError | SessionNotFoundError)
    if is_gone or error.message == _HTTP_ERROR:
        return ServerUnavailable(error.message)
    return (MalformedReply if error.code == types.PARSE_ERROR else ServerError)(error.message)
