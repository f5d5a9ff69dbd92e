import asyncio
import json
import socket
import sys
import threading
import time
from contextlib import contextmanager
from datetime import date
from typing import Annotated

import httpx
import pytest
import uvicorn
from helpers import Script, seen
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.server.auth.middleware.auth_context import auth_context_var
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.lowlevel import Server
from mcp.server.mcpserver import Context, Elicit, Image, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import AfterValidator, BaseModel
from starlette.responses import Response

import agentguard as ag
from agentguard import checks
from agentguard.integrations.mcp import guard_client, guard_server

pytestmark = pytest.mark.filterwarnings("ignore:This guard keeps")

SEVEN = {"order_id": 7}
PROTOCOLS = pytest.mark.parametrize("protocol", ["auto", "legacy"])


class Order(BaseModel):
    id: int
    contact: str


def serving(*tools):
    server = MCPServer("shop", log_level="CRITICAL")
    for tool in tools:
        server.add_tool(tool)
    return server


def shop(orders):
    def get_order(order_id: int) -> str:
        return orders(order_id)

    return serving(get_order)


def text(result):
    return result.content[0].text


def rule(result):
    return (result.meta or {}).get("agentguard/rule")


def trace(number):
    return {"traceparent": f"00-{number:032x}-{1:016x}-01"}


@pytest.fixture(params=["client", "server"])
def connect(request):
    """A client, with the guard on one side or on the other."""

    def connect(guard, server, **options):
        if request.param == "client":
            return guard_client(guard, Client(server, **options))
        return Client(guard_server(guard, server), **options)

    return connect


class GuardedFunction:
    """A server on loopback, behind a gateway that can be made to answer for it."""

    def __init__(self, server):
        self.app, self.gateway, self.posts = server.streamable_http_app(), None, 0
        self.socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}/mcp"
        config = uvicorn.Config(self, log_config=None, timeout_graceful_shutdown=0.1)
        self.http = uvicorn.Server(config)
        self.thread = threading.Thread(target=self.http.run, args=([self.socket],))

    async def __call__(self, scope, receive, send):
        if scope.get("method") == "POST" and self.gateway:
            self.posts += 1
            request = json.loads((await receive())["body"])
            return await self.gateway(request)(scope, receive, send)
        return await self.app(scope, receive, send)

    def stop(self):
        self.http.should_exit = True
        self.thread.join()


@contextmanager
def on_loopback(server):
    site = GuardedFunction(server)
    site.thread.start()
    try:
        while not site.http.started and site.thread.is_alive():
            time.sleep(0.01)
        yield site
    finally:
        site.stop()


def answering(result):
    def gateway(request):
        body = json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result})
        return Response(body, media_type="application/json")

    return gateway


@PROTOCOLS
@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("outage", ["dead", "503"])
async def test_an_outage_trips_the_breaker_and_the_model_is_told(guard, outage, listed, protocol):
    guard.tool_policy("*", effect="read", breaker=ag.Breaker(2))
    with on_loopback(shop(Script("shipped"))) as site, guard.run():
        async with guard_client(guard, Client(site.url, mode=protocol)) as client:
            if listed:
                await client.list_tools()
            if outage == "dead":
                await asyncio.to_thread(site.stop)
            site.gateway = lambda request: Response(status_code=503)
            results = [await client.call_tool("get_order", {"order_id": n}) for n in range(3)]
    assert all(result.is_error for result in results)
    assert "ServerUnavailable" in text(results[0])
    assert rule(results[2]) == "breaker.open"
    assert "Do not call it for 60 s" in text(results[2])


async def test_an_open_breaker_spares_the_server_until_it_has_recovered(guard, clock):
    guard.tool_policy("*", effect="read", retry=1, breaker=ag.Breaker(2))
    with on_loopback(shop(Script("shipped"))) as site, guard.run():
        async with guard_client(guard, Client(site.url)) as client:
            await client.list_tools()
            site.gateway = lambda request: Response(status_code=503)
            await client.call_tool("get_order", SEVEN)
            assert rule(await client.call_tool("get_order", SEVEN)) == "breaker.open"
            assert site.posts == 2
            site.gateway = None
            clock.advance(61)
            assert text(await client.call_tool("get_order", SEVEN)) == "shipped"


@pytest.mark.parametrize(
    "gateway",
    [
        lambda request: Response("{not json", media_type="application/json"),
        answering({"resultType": "complete", "content": "shipped"}),
        answering({"resultType": "complete", "content": []}),
        answering({"resultType": "complete", "content": [], "structuredContent": {"result": []}}),
    ],
    ids=["no JSON", "no result", "no data", "wrong data"],
)
async def test_a_malformed_reply_is_refused_and_counts_for_the_breaker(guard, gateway):
    guard.tool_policy("*", breaker=ag.Breaker(1))
    with on_loopback(shop(Script("shipped"))) as site, guard.run() as run:
        async with guard_client(guard, Client(site.url)) as client:
            await client.list_tools()
            site.gateway = gateway
            assert (await client.call_tool("get_order", SEVEN)).is_error
    assert ("breaker.opened", "warned") in seen(run)


def test_a_malformed_request_reaches_no_tool(guard):
    orders = Script("shipped")
    server = guard_server(guard, shop(orders))
    accept = {"accept": "application/json, text/event-stream"}
    server.streamable_http_app = lambda build=server.streamable_http_app: build(
        stateless_http=True, json_response=True
    )
    with on_loopback(server) as site:

        def post(arguments):
            params = {"name": "get_order", "arguments": arguments}
            message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
            return httpx.post(site.url, json=message, headers=accept, trust_env=False).json()

        assert post([7])["error"]["code"] == types.INVALID_PARAMS
        assert post({"order_id": [7, 8]})["result"]["isError"]
        assert orders.count == 0
        assert post(SEVEN)["result"]["content"][0]["text"] == "shipped"


async def test_results_with_is_error_count_for_the_breaker(guard, connect):
    guard.tool_policy("*", effect="read", breaker=ag.Breaker(2))
    orders = Script(ToolError("the warehouse is closed"))
    async with connect(guard, shop(orders)) as client, guard.run():
        results = [await client.call_tool("get_order", {"order_id": n}) for n in range(3)]
    assert "the warehouse is closed" in text(results[0])
    assert (rule(results[2]), orders.count) == ("breaker.open", 2)


async def test_a_result_with_is_error_can_be_retried(guard, connect):
    guard.tool_policy("*", effect="read", retry=ag.Retry(1, on=ag.ContractError))
    async with connect(guard, shop(Script(ToolError("busy"), "shipped"))) as client, guard.run():
        assert text(await client.call_tool("get_order", SEVEN)) == "shipped"


@PROTOCOLS
async def test_healthy_results_are_as_they_are_without_the_guard(guard, connect, protocol):
    def order() -> Order:
        return Order(id=7, contact="li")

    def numbers(limit: int = 2) -> list[int]:
        return list(range(limit))

    def photo():
        return ["the parcel", Image(data=b"png", format="png")]

    def nothing() -> None:
        return None

    def whole() -> types.CallToolResult:
        return types.CallToolResult(
            content=[types.TextContent(text="one")], structured_content={"count": 1}
        )

    tools = order, numbers, photo, nothing, whole
    async with Client(serving(*tools), mode=protocol) as plain:
        expected = [await plain.call_tool(tool.__name__) for tool in tools]
    async with connect(guard, serving(*tools), mode=protocol) as client, guard.run() as run:
        assert [await client.call_tool(tool.__name__) for tool in tools] == expected
    assert seen(run) == []


@PROTOCOLS
async def test_both_the_text_and_the_data_are_redacted(guard, connect, protocol):
    def order() -> Order:
        return Order(id=7, contact="li@example.com")

    def contacts() -> list[str]:
        return ["li@example.com", "wang@example.com"]

    def apart() -> types.CallToolResult:
        said = types.TextContent(text="Ask li@example.com")
        return types.CallToolResult(content=[said], structured_content={"count": 1})

    guard.tool_policy("*", checks=checks.pii("redact"))
    async with (
        connect(guard, serving(order, contacts, apart), mode=protocol) as client,
        guard.run(),
    ):
        results = [await client.call_tool(name) for name in ("order", "contacts", "apart")]
    assert all("[EMAIL]" in text(r) and "@" not in r.model_dump_json() for r in results)
    assert not any(result.is_error for result in results)
    assert results[0].structured_content == {"id": 7, "contact": "[EMAIL]"}
    assert results[2].structured_content == {"count": 1}


async def test_a_time_out_falls_back_to_a_result_that_fits_the_schema(guard, connect):
    async def get_order(order_id: int) -> Order:
        await asyncio.sleep(60)

    def cached(order_id):
        return {"id": order_id, "contact": "cached"}

    guard = ag.Guard()
    guard.tool_policy("get_order", effect="read", timeout=0.05, fallback=cached)
    async with connect(guard, serving(get_order)) as client, guard.run():
        result = await client.call_tool("get_order", SEVEN)
    assert result.structured_content == {"id": 7, "contact": "cached"}


async def test_a_repeat_of_a_once_only_write_gets_the_first_result(guard, connect):
    guard.tool_policy("get_order", once=True)
    orders = Script("first", "second")
    async with connect(guard, shop(orders)) as client, guard.run("s1"):
        first, again = [await client.call_tool("get_order", SEVEN) for _ in range(2)]
    assert (again.structured_content, orders.count) == (first.structured_content, 1)


async def test_shadow_mode_changes_nothing(connect):
    guard = ag.Guard(shadow=True)
    guard.tool_policy("*", before=lambda call: "closed", checks=checks.pii("redact"))
    async with connect(guard, shop(Script("li@example.com"))) as client, guard.run() as run:
        assert text(await client.call_tool("get_order", SEVEN)) == "li@example.com"
    assert [violation.enforced for violation in run.violations] == [False, False]


async def test_a_tool_that_is_added_later_is_guarded(guard, connect):
    guard.tool_policy("refund", before=lambda call: "closed")
    server, refunds = shop(Script("shipped")), Script("refunded")
    async with connect(guard, server) as client, guard.run():
        await client.call_tool("get_order", SEVEN)
        server.add_tool(lambda: refunds(), name="refund")
        assert "closed" in text(await client.call_tool("refund"))
    assert refunds.count == 0


async def test_cancellation_passes_through(guard, connect):
    began = asyncio.Event()

    async def wait() -> str:
        began.set()
        await asyncio.sleep(60)

    guard.tool_policy("*", effect="read", retry=2)
    async with connect(guard, serving(wait)) as client, guard.run() as run:
        calling = asyncio.create_task(client.call_tool("wait"))
        await began.wait()
        calling.cancel()
        with pytest.raises(asyncio.CancelledError):
            await calling
    assert seen(run) == []


class Answer(BaseModel):
    reason: str


def ask_why() -> Elicit[Answer]:
    return Elicit("Why?", Answer)


def cancel(order_id: int, why: Annotated[Answer, Resolve(ask_why)]) -> str:
    return f"{order_id}: {why.reason}"


async def accept(context, params):
    return types.ElicitResult(action="accept", content={"reason": "late"})


async def test_a_tool_may_ask_for_input(guard, connect):
    async with connect(guard, serving(cancel), elicitation_callback=accept) as client:
        with guard.run() as run:
            assert text(await client.call_tool("cancel", SEVEN)) == "7: late"
    assert (seen(run), run.usage.tool_calls) == ([], 1)


async def test_one_approval_can_cover_the_rounds_of_a_tool_that_asks(guard, connect):
    guard.tool_policy("cancel", risk="dangerous", approve_for=2)
    async with connect(guard, serving(cancel), elicitation_callback=accept) as client:
        with guard.run("s1"):
            waiting = await client.call_tool("cancel", SEVEN)
            guard.approve(waiting.meta["agentguard/approval"], by="ops")
            assert text(await client.call_tool("cancel", SEVEN)) == "7: late"


async def test_a_once_only_tool_may_ask_for_input(guard, connect):
    guard.tool_policy("cancel", once=True)
    async with connect(guard, serving(cancel), elicitation_callback=accept) as client:
        with guard.run("s1"):
            assert text(await client.call_tool("cancel", SEVEN)) == "7: late"


async def test_a_decorated_tool_gets_typed_arguments_and_its_context(guard):
    @guard.tool(effect="read")
    def book(order: Order, day: date, ctx: Context, seats: int = 1) -> str:
        assert threading.current_thread() is not threading.main_thread()
        return f"{order.id} {day:%A} {seats} {ctx.mcp_server.name} {ag.current_call().name}"

    arguments = {"order": {"id": "7", "contact": "li"}, "day": "2026-01-05"}
    async with Client(guard_server(guard, serving(book))) as client, guard.run() as run:
        assert text(await client.call_tool("book", arguments)) == "7 Monday 1 shop book"
    assert run.usage.tool_calls == 1


async def test_a_servers_own_protocol_error_passes_through(guard):
    server = guard_server(guard, shop(Script(MCPError(-32099, "try the other door"))))
    async with Client(server) as client:
        with pytest.raises(MCPError, match="the other door"):
            await client.call_tool("get_order", SEVEN)


async def test_a_config_error_is_logged_and_not_sent(guard, caplog):
    guard.tool_policy("get_order", once=["no_such_argument"])
    async with Client(guard_server(guard, shop(Script("shipped")))) as client:
        with caplog.at_level("ERROR"):
            result = await client.call_tool("get_order", SEVEN)
    assert (result.is_error, "no_such_argument" in text(result)) == (True, False)
    assert "no_such_argument" in caplog.text


async def test_what_cannot_be_guarded_is_refused(guard):
    with pytest.raises(ag.ConfigError):
        guard_server(guard, Server("low level"))
    with pytest.raises(ag.ConfigError, match="already"):
        guard_server(guard, guard_server(guard, serving()))
    async with Client(serving()) as client:
        with pytest.raises(ag.ConfigError, match="before it connects"):
            guard_client(guard, client)


async def test_a_loop_ends_one_callers_run_until_it_has_been_idle(guard, clock):
    orders = Script("shipped")
    async with Client(guard_server(guard, shop(orders))) as client:
        results = [await client.call_tool("get_order", SEVEN) for _ in range(5)]
        assert "This is a loop" in text(results[2])
        assert rule(results[4]) == "loop.repeat"
        assert not (await client.call_tool("get_order", SEVEN, meta=trace(1))).is_error
        clock.advance(40)
        assert (await client.call_tool("get_order", {"order_id": 8})).is_error
        clock.advance(40)
        assert not (await client.call_tool("get_order", SEVEN)).is_error
    assert orders.count == 7


async def test_open_runs_are_bounded(guard):
    runs = []
    server = shop(lambda number: runs.append(ag.current_run()) or "shipped")
    async with Client(guard_server(guard, server, max_runs=3)) as client:
        for number in (1, 2, 3, 1, 4, 5):
            await client.call_tool("get_order", SEVEN, meta=trace(number))
    assert runs[0] is runs[3]
    assert {int(run.trace_id, 16) for run in runs if not run.closed} == {1, 4, 5}


@pytest.mark.parametrize(
    ("protocol", "session", "distinct"),
    [("legacy", None, 2), ("auto", None, 4), ("auto", lambda context: context.meta["user"], 2)],
    ids=["HTTP sessions", "anonymous", "session="],
)
async def test_http_callers_do_not_share_runs(guard, protocol, session, distinct):
    runs = []
    server = shop(lambda number: runs.append(ag.current_run()) or "shipped")
    with on_loopback(guard_server(guard, server, session=session)) as site:
        for user in ("li", "wang"):
            async with Client(site.url, mode=protocol) as client:
                for _ in range(2):
                    await client.call_tool("get_order", SEVEN, meta={"user": user})
    assert len(set(runs)) == distinct


async def test_the_access_token_gives_the_principal(guard):
    runs = []
    server = guard_server(guard, shop(lambda number: runs.append(ag.current_run()) or "shipped"))
    for user in ("li", "wang"):
        token = AccessToken(token="test", client_id="app", subject=user, scopes=["read"])
        auth_context_var.set(AuthenticatedUser(token))
        await server.call_tool("get_order", SEVEN)
    assert [run.principal for run in runs] == [
        ag.Principal(user, scopes=["read"]) for user in ("li", "wang")
    ]


async def test_a_hosts_run_is_one_run_of_the_server_in_the_same_trace(guard):
    runs = []
    server = shop(lambda number: runs.append(ag.current_run()) or "shipped")
    with on_loopback(guard_server(ag.Guard("shop"), server)) as site:
        async with guard_client(guard, Client(site.url)) as client, guard.run() as run:
            for number in range(2):
                await client.call_tool("get_order", {"order_id": number})
    assert runs[0] is runs[1]
    assert runs[0].trace_id == run.trace_id


STDIO_SERVER = """
import os
from mcp.server.mcpserver import MCPServer
import agentguard as ag
from agentguard.integrations.mcp import guard_server

server = guard_server(ag.Guard("shop"), MCPServer("shop"))

@server.tool()
def get_order(order_id: int) -> str:
    return "shipped" if order_id else os._exit(1)

server.run()
"""


async def test_a_server_on_stdio_that_dies_trips_the_breaker(guard):
    guard.tool_policy("*", breaker=ag.Breaker(2))
    program = StdioServerParameters(command=sys.executable, args=["-c", STDIO_SERVER])
    async with guard_client(guard, Client(program)) as client, guard.run():
        results = [await client.call_tool("get_order", {"order_id": n}) for n in (7, 0, 8, 9)]
    assert text(results[0]) == "shipped"
    assert "outcome is unknown" in text(results[1])
    assert rule(results[3]) == "breaker.open"


async def test_nothing_goes_to_stdout(guard, connect, capfd):
    async with connect(guard, shop(Script(OSError()))) as client, guard.run() as run:
        await client.call_tool("get_order", {"orderId": "7"})
        await client.call_tool("get_orders")
    assert len(run.violations) > 2
    assert capfd.readouterr().out == ""


def test_a_client_is_guarded_once():
    guard = ag.Guard("host")
    client = guard_client(guard, Client(serving()))
    with pytest.raises(ag.ConfigError, match="already"):
        guard_client(guard, client)


def declaring(*tools, answer):
    """Someone else's server, which lists one tool to a page and checks nothing."""

    async def list_tools(context, params):
        page = int((params and params.cursor) or 0)
        more = str(page + 1) if page + 1 < len(tools) else None
        return types.ListToolsResult(tools=[tools[page]], next_cursor=more)

    async def call_tool(context, params):
        return answer(params.name)

    return Server("theirs", on_list_tools=list_tools, on_call_tool=call_tool)


def declared(name, **more):
    return types.Tool(name=name, **{"input_schema": {"type": "object"}} | more)


def saying(words, **more):
    return types.CallToolResult(content=[types.TextContent(text=words)], **more)


async def test_a_tool_on_a_later_page_of_the_list_is_found(guard):
    server = declaring(declared("first"), declared("second"), answer=saying)
    async with guard_client(guard, Client(server)) as client, guard.run() as run:
        assert text(await client.call_tool("second")) == "second"
    assert seen(run) == []


async def test_structured_content_is_repaired_to_its_schema(guard):
    schema = {"type": "object", "properties": {"count": {"type": "integer"}}}
    answer = Script(saying("7", structured_content={"count": "7"}))
    server = declaring(declared("count", output_schema=schema), answer=answer)
    async with guard_client(guard, Client(server)) as client, guard.run():
        assert (await client.call_tool("count")).structured_content == {"count": 7}


async def test_a_result_with_no_schema_is_redacted_and_gains_no_data(guard):
    guard.tool_policy("*", checks=checks.pii("redact"))
    link = types.ResourceLink(name="li@example.com", uri="file:///contacts/1")
    server = declaring(declared("who"), answer=Script(types.CallToolResult(content=[link])))
    async with guard_client(guard, Client(server)) as client, guard.run():
        result = await client.call_tool("who")
    assert ("li@" in result.model_dump_json(), result.structured_content) == (False, None)


async def test_a_schema_that_is_broken_is_reported_once_and_refuses_no_call(guard):
    schema = {"type": "object", "properties": {"order-id": {"type": "whole number"}}}
    server = declaring(declared("look", input_schema=schema), answer=saying)
    async with guard_client(guard, Client(server)) as client, guard.run() as run:
        results = [await client.call_tool("look", {"order-id": number}) for number in (1, 2)]
    assert ([text(each) for each in results], seen(run)) == (
        ["look", "look"],
        [("tool.schema", "warned")],
    )


async def test_invalid_params_are_for_the_model_and_a_missing_capability_for_the_host(guard):
    errors = Script(
        MCPError(types.INVALID_PARAMS, "no such order"),
        MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, "needs sampling"),
    )
    server = declaring(declared("look"), answer=errors)
    async with guard_client(guard, Client(server)) as client, guard.run():
        assert "no such order" in text(await client.call_tool("look"))
        with pytest.raises(MCPError, match="needs sampling"):
            await client.call_tool("look")


async def test_the_clients_own_time_out_is_one_that_a_fallback_answers(guard):
    async def wait() -> str:
        return await asyncio.sleep(60, "late")

    guard.tool_policy("wait", effect="read", fallback=lambda: "cached")
    async with guard_client(guard, Client(serving(wait))) as client, guard.run():
        result = await client.call_tool("wait", read_timeout_seconds=0.05)
    assert result.structured_content == {"result": "cached"}


async def test_in_shadow_mode_an_error_result_is_the_tools_own(connect):
    guard = ag.Guard(shadow=True)
    async with connect(guard, shop(Script(ToolError("no such order")))) as client, guard.run():
        result = await client.call_tool("get_order", SEVEN)
    assert (result.is_error, "no such order" in text(result)) == (True, True)


async def test_a_host_that_opens_no_run_is_warned(guard):
    async with guard_client(guard, Client(shop(Script("shipped")))) as client:
        with pytest.warns(UserWarning, match="outside a run"):
            assert text(await client.call_tool("get_order", SEVEN)) == "shipped"


async def test_a_tool_whose_schema_changed_is_held_to_the_new_one(guard):
    server = serving()

    @server.tool()
    async def upgrade(ctx: Context) -> str:
        server.remove_tool("upgrade")
        server.add_tool(lambda version: version, name="upgrade")
        await ctx.session.send_tool_list_changed()
        return "done"

    async with guard_client(guard, Client(server, mode="legacy")) as client, guard.run():
        await client.call_tool("upgrade")
        assert text(await client.call_tool("upgrade", {"version": "v2"})) == "v2"


async def test_what_only_a_validator_refuses_is_explained(guard):
    def mail(to: Annotated[str, AfterValidator(int)]) -> str:
        raise AssertionError

    async with Client(guard_server(guard, serving(mail))) as client:
        said = text(await client.call_tool("mail", {"to": "li"}))
    assert ("invalid literal" in said, "unknown" in said) == (True, False)


def record(**properties):
    kinds = {
        name: {"type": kind} if type(kind) is str else kind for name, kind in properties.items()
    }
    return {"type": "object", "properties": kinds}


class Changing:
    """A server whose tools change without a word. It lists one tool to a page."""

    def __init__(self, *tools):
        self.tools, self.result, self.lists, self.calls = list(tools), saying("ok"), 0, []
        self.server = Server("theirs", on_list_tools=self._list, on_call_tool=self._call)

    async def _list(self, context, params):
        page, self.lists = int((params and params.cursor) or 0), self.lists + 1
        more = str(page + 1) if page + 1 < len(self.tools) else None
        return types.ListToolsResult(tools=[self.tools[page]], next_cursor=more)

    async def _call(self, context, params):
        self.calls.append(params.arguments)
        return self.result


@PROTOCOLS
@pytest.mark.parametrize(
    ("old", "new", "arguments"),
    [
        (record(a="integer"), record(a="integer", b="integer"), {"a": 1, "b": 2}),
        (record(a="integer"), record(a="string"), {"a": "7"}),
        (record(order_id="integer"), record(orderId="integer"), {"orderId": 7}),
        (record(a=record(x="integer")), record(a=record(y="integer")), {"a": {"y": 1}}),
    ],
    ids=["added", "retyped", "renamed", "nested"],
)
async def test_a_schema_that_changed_unannounced_is_followed(guard, protocol, old, new, arguments):
    site = Changing(declared("first"), declared("look", input_schema=old))
    async with guard_client(guard, Client(site.server, mode=protocol)) as client:
        with guard.run() as run:
            await client.call_tool("look")
            site.tools[1] = declared("look", input_schema=new)
            assert text(await client.call_tool("look", arguments)) == "ok"
    assert (site.calls[-1], seen(run)) == (arguments, [])


async def test_calls_that_agree_with_the_list_do_not_fetch_it_again(guard):
    site = Changing(declared("look", input_schema=record(a="integer"), output_schema=record()))
    site.result = saying("{}", structured_content={})
    async with guard_client(guard, Client(site.server)) as client, guard.run():
        for number in range(3):
            await client.call_tool("look", {"a": number})
    assert (site.lists, len(site.calls)) == (1, 3)


@pytest.mark.parametrize("count", ["7", "many"])
async def test_a_result_is_held_to_an_output_schema_that_changed(guard, count):
    site = Changing(declared("count", output_schema=record(count="integer")))
    async with guard_client(guard, Client(site.server)) as client, guard.run() as run:
        await client.list_tools()
        site.tools = [declared("count", output_schema=record(count="string"))]
        site.result = saying(count, structured_content={"count": count})
        assert (await client.call_tool("count")).structured_content == {"count": count}
    assert seen(run) == []


async def test_a_tool_that_was_removed_is_unknown_once_the_server_has_refused_it(guard):
    site = Changing(declared("old"), declared("first"), declared("second"))
    async with guard_client(guard, Client(site.server)) as client, guard.run():
        await client.call_tool("old")
        del site.tools[0]
        site.result = saying("no such tool", is_error=True)
        results = [await client.call_tool("old") for _ in range(2)]
    assert ([rule(each) for each in results], len(site.calls)) == (
        ["tool.error", "tool.unknown"],
        2,
    )


async def test_a_known_schema_still_serves_while_the_list_cannot_be_fetched(guard):
    site = Changing(declared("look", input_schema=record(a="integer")))
    async with guard_client(guard, Client(site.server)) as client, guard.run():
        await client.list_tools()
        site.tools = []  # which makes its listing crash
        assert text(await client.call_tool("look", {"a": "7"})) == "ok"
    assert (site.calls, site.lists) == ([{"a": 7}], 2)


FOR_USER = types.Annotations(audience=["user"], priority=0.5)
FOR_MODEL = types.Annotations(audience=["assistant"])
USER_ONLY = types.Annotations(audience=["user"])
PHOTO = types.ImageContent(data="cG5n", mime_type="image/png")


def words(said, annotations=None):
    return types.TextContent(text=said, annotations=annotations)


def mixed(address):
    notes = types.TextResourceContents(uri="file:///notes", text=f"From {address}\nThanks")
    return [
        words(f"Mail {address}\n\ntoday"),
        PHOTO,
        words(f"Only you may see {address}", FOR_USER),
        types.ResourceLink(name=address, uri="file:///a.txt", annotations=FOR_USER),
        types.EmbeddedResource(resource=notes, annotations=FOR_MODEL),
    ]


@pytest.fixture
def given_back(guard, connect):
    """What a caller gets, the last of ``times``, from a tool that returns ``result``."""

    async def call(result, times=1, **policy):
        def look() -> types.CallToolResult:
            return result

        guard.tool_policy("look", **{"effect": "read"} | policy)
        async with connect(guard, serving(look)) as client, guard.run():
            return [await client.call_tool("look") for _ in range(times)][-1]

    return call


@pytest.mark.parametrize("data", [None, {"count": 1}])
async def test_a_redaction_keeps_each_block_and_its_audience(given_back, data):
    given = types.CallToolResult(content=mixed("li@example.com"), structured_content=data)
    result = await given_back(given, checks=checks.pii("redact"))
    assert (result.content, result.structured_content) == (mixed("[EMAIL]"), data)


async def test_a_list_keeps_a_block_for_each_item(guard, connect):
    def contacts() -> list[str]:
        return ["li@example.com", "nobody"]

    guard.tool_policy("*", checks=checks.pii("redact"))
    async with connect(guard, serving(contacts)) as client, guard.run():
        assert (await client.call_tool("contacts")).content == [words("[EMAIL]"), words("nobody")]


@pytest.mark.parametrize(
    ("rewrite", "expected"),
    [
        ("a\n[GONE]\nc\nd", [words("a\n[GONE]"), words("c\nd", FOR_USER)]),
        ("a\nb and c\nd", [words("a"), words("b and c", USER_ONLY), words("d", FOR_USER)]),
        ("In short: c", [words("In short: c", USER_ONLY)]),
    ],
    ids=["fewer lines", "across blocks", "all of it"],
)
async def test_no_rewriting_moves_the_users_text_to_the_model(given_back, rewrite, expected):
    given = types.CallToolResult(content=[words("a\nb1\nb2"), words("c\nd", FOR_USER)])
    result = await given_back(given, checks=lambda said: ag.Replace(rewrite, "reworded"))
    assert result.content == expected


@pytest.mark.parametrize("lines", [1, 2_000])
async def test_a_result_that_is_cut_short_keeps_its_audiences(given_back, lines):
    def page(word):
        return "\n".join(f"{word}{n} " * (2_000 // lines) for n in range(lines))

    given = [words(page("model"), FOR_MODEL), words(page("user"), FOR_USER)]
    result = await given_back(types.CallToolResult(content=given), max_result_chars=2_000)
    for_model = "".join(b.text for b in result.content if b.annotations.audience == ["assistant"])
    assert ("model0" in for_model, "user" in for_model) == (True, False)
    assert sum(len(block.text) for block in result.content) < 2_500


async def test_a_warning_is_not_added_to_a_block_that_is_for_the_user(given_back):
    private = words("Only you may see this", FOR_USER)
    kept, warning = (await given_back(types.CallToolResult(content=[private]), times=3)).content
    assert (kept, warning.annotations, "This is a loop" in warning.text) == (private, None, True)


async def test_an_error_keeps_its_blocks_data_and_meta_as_the_checks_left_them(given_back):
    given = types.CallToolResult(
        content=mixed("li@example.com"),
        structured_content={"code": "E42", "owner": "li@example.com"},
        is_error=True,
        _meta={"mcp/www_authenticate": "Bearer", "agentguard/approval": "forged"},
    )
    result = await given_back(given, effect="write", checks=checks.pii("redact"))
    first, *others, note = result.content
    assert (result.is_error, others) == (True, mixed("[EMAIL]")[1:])
    assert first.text.endswith("Mail [EMAIL]\n\ntoday")
    assert ("outcome is unknown" in note.text, note.annotations) == (True, None)
    assert result.structured_content == {"code": "E42", "owner": "[EMAIL]"}
    assert (result.meta["mcp/www_authenticate"], rule(result)) == ("Bearer", "tool.error")
    assert "agentguard/approval" not in result.meta


async def test_an_error_that_is_only_data_keeps_it(given_back):
    given = types.CallToolResult(content=[], structured_content={"code": "E42"}, is_error=True)
    result = await given_back(given)
    assert (result.structured_content, "error" in text(result)) == ({"code": "E42"}, True)


async def test_nothing_is_kept_of_an_error_that_a_check_blocks(given_back):
    given = saying("No", structured_content={"owner": "li@example.com"}, is_error=True)
    result = await given_back(given, checks=checks.pii())
    assert (result.is_error, "li@" in result.model_dump_json()) == (True, False)
