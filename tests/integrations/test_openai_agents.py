"""What is special to the OpenAI Agents SDK."""

import asyncio
import sys
from datetime import date
from typing import Annotated

import agents
import httpx2
import pytest
from agent_setup import REFUND, Contact, Line, guard_reporting_to, refund_into, told
from agents import Agent, RunConfig, RunContextWrapper, RunState, function_tool
from agents.mcp import MCPServerStdio
from drivers import since
from drivers.openai_agents import client_at, model_at
from openai import AsyncOpenAI
from pydantic import AfterValidator, BaseModel

import agentguard as ag
from agentguard import checks
from agentguard.integrations.openai_agents import GuardedRunner
from agentguard.testing import Say

REDACT = [checks.pii("redact")]


@pytest.fixture
def guard(seen):
    return guard_reporting_to(seen)


@pytest.fixture
def refund(refunds):
    return function_tool(refund_into(refunds))


def agent_at(server, *tools, name="shop", **options):
    return Agent(name, model=model_at(server.url), tools=list(tools), **options)


def delegating(route, server, refund):
    """An agent that reaches ``refund`` through another."""
    clerk = agent_at(server, refund, name="clerk")
    if route == "tool":
        return agent_at(server, clerk.as_tool("transfer_to_clerk", "Ask the clerk."))
    return agent_at(server, handoffs=[clerk if route == "agent" else agents.handoff(clerk)])


def delegation(route):
    first = Say(calls=[("transfer_to_clerk", {"input": "Refund 7"} if route == "tool" else {})])
    return [first, REFUND, *(["Reported."] if route == "tool" else []), "Done."]


ROUTES = pytest.mark.parametrize("route", ["agent", "handoff", "tool"])


@pytest.mark.parametrize("decorated", [False, True])
async def test_context_typed_and_omitted_arguments_are_healthy(guard, seen, serve, decorated):
    got = []

    def order(ctx: RunContextWrapper[str], line: Line, on: date, note: str | None = None) -> str:
        got.append((ctx.context, line, on, note, ag.current_call().name))
        return "ordered"

    server = serve(Say(calls=[("order", {"line": {"sku": "a"}, "on": "2026-01-02"})]), "Done.")
    tool = function_tool(guard.tool(order) if decorated else order)
    await GuardedRunner(guard).run(agent_at(server, tool), "Order", context="li")
    assert got == [("li", Line(sku="a"), date(2026, 1, 2), None, "order")]
    assert seen == []


async def test_a_decorated_tool_times_out_and_falls_back(guard, seen, serve):
    @function_tool
    @guard.tool(effect="read", timeout=0.02, fallback=lambda on: f"cached {on.year}")
    async def rates(on: date) -> str:
        await asyncio.sleep(5)

    server = serve(Say(calls=[("rates", {"on": "2026-01-02"})]), "Done.")
    await GuardedRunner(guard).run(agent_at(server, rates), "Rates?")
    assert "cached 2026" in told(server)
    assert seen[-1][1] == "degraded"


@ROUTES
async def test_another_agents_tools_are_guarded(guard, serve, refund, refunds, route):
    guard.tool_policy("refund", before=lambda call: ag.Fail("not yours", kind="security"))
    with pytest.raises(ag.SecurityError):
        await GuardedRunner(guard).run(delegating(route, serve(*delegation(route)), refund), "Go")
    assert refunds == []


@ROUTES
async def test_delegation_is_as_it_is_without_the_guard(guard, seen, serve, refund, route):
    plain, server = serve(*delegation(route)), serve(*delegation(route))
    await agents.Runner.run(delegating(route, plain, refund), "Go")
    with guard.run() as run:
        await GuardedRunner(guard).run(delegating(route, server, refund), "Go")
    assert (server.requests, seen) == (plain.requests, [])
    assert run.usage.model_calls == len(server.requests)


@ROUTES
@pytest.mark.parametrize("approve", [True, False])
async def test_a_saved_state_resumes_guarded(guard, seen, serve, refund, refunds, route, approve):
    guard.tool_policy("refund", risk="dangerous")
    agent = delegating(route, serve(*delegation(route)), refund)
    saved = (await GuardedRunner(guard).run(agent, "Go")).to_state().to_string()
    runner = GuardedRunner(guard)
    state = await RunState.from_string(runner.guarded(agent), saved)
    (item,) = state.get_interruptions()
    (state.approve if approve else state.reject)(item)
    assert (await runner.run(agent, state)).final_output == "Done."
    assert refunds == [7] * approve
    verdict = "approval.granted" if approve else "approval.denied"
    assert [rule for rule, _ in seen] == ["approval.required", verdict]


async def test_ways_round_the_runner_are_refused(guard, serve, refund):
    guard.tool_policy("refund", risk="dangerous")
    runner, agent = GuardedRunner(guard), agent_at(serve(REFUND), refund)
    paused = await runner.run(agent, "Go")
    assert paused.last_agent == agent
    assert agent.tools[0] is refund
    with pytest.raises(ag.ConfigError, match="from_string"):
        await runner.run(agent, await RunState.from_string(agent, paused.to_state().to_string()))
    with pytest.raises(ag.ConfigError, match="GuardedRunner"):
        await agents.Runner.run(paused.last_agent, "Go")
    with pytest.raises(ag.ConfigError, match="unguarded"):
        await runner.run(agent.clone(tools=[agents.LocalShellTool(executor=print)]), "Go")


@pytest.mark.parametrize("allowed", [True, False])
async def test_a_call_that_needs_no_approval_still_meets_the_sdks_guardrail(
    guard, serve, refund, refunds, allowed
):
    guard.tool_policy("refund", risk=lambda call: "safe")
    verdict = agents.ToolGuardrailFunctionOutput
    refund.tool_input_guardrails = [
        agents.ToolInputGuardrail(
            lambda _: verdict.allow() if allowed else verdict.reject_content("no")
        )
    ]
    result = await GuardedRunner(guard).run(agent_at(serve(REFUND, "Done."), refund), "Go")
    assert (result.final_output, refunds) == ("Done.", [7] * allowed)


@since("openai-agents", "0.23.1", "The SDK lists the tools before it calls the hook")
async def test_a_tool_that_a_hook_adds_is_guarded(guard, seen, serve, refund, refunds):
    class Adding(agents.AgentHooks):
        async def on_start(self, context, agent):
            agent.tools.append(refund)

    guard.tool_policy("refund", before=lambda call: "closed")
    await GuardedRunner(guard).run(agent_at(serve(REFUND, "No."), hooks=Adding()), "Go")
    assert (refunds, seen) == ([], [("check.lambda", "blocked")])


@pytest.mark.parametrize("where", ["agent", "config"])
async def test_a_model_given_by_name_is_guarded(guard, serve, where):
    provider = agents.OpenAIProvider(openai_client=client_at(serve("li@example.com").url))
    agent = Agent("shop", model="scripted" if where == "agent" else None)
    config = RunConfig(model="scripted" if where == "config" else None, model_provider=provider)
    result = await GuardedRunner(guard, output_checks=REDACT).run(agent, "Hi", run_config=config)
    assert result.final_output == "[EMAIL]"


async def test_a_structured_output_is_checked_as_its_value(guard, serve):
    checked = []
    agent = agent_at(serve('{"email": "li@example.com"}'), output_type=Contact)
    result = await GuardedRunner(guard, output_checks=[*REDACT, checked.append]).run(agent, "Who?")
    assert [result.final_output] == checked == [Contact(email="[EMAIL]")]


async def test_a_tools_result_that_is_the_answer_is_checked(guard, serve):
    tool = function_tool(lambda: "li@example.com", name_override="who")
    agent = agent_at(serve(Say(calls=[("who", {})])), tool, tool_use_behavior="stop_on_first_tool")
    result = await GuardedRunner(guard, output_checks=REDACT).run_streamed(agent, "Who?")
    async for _ in result.stream_events():
        pass
    assert result.final_output == "[EMAIL]"


@pytest.mark.parametrize("chat", [False, True])
async def test_no_event_holds_redacted_text(guard, serve, chat):
    agent = Agent("shop", model=model_at(serve("Write to li@example.com today.").url, chat))
    result = await GuardedRunner(guard, output_checks=REDACT).run_streamed(agent, "Who?")
    events = repr([event async for event in result.stream_events()])
    assert "[EMAIL]" in events
    assert "li@" not in events


async def test_a_session_stores_redacted_text_for_the_next_turn(guard, seen, serve):
    server, session = serve("Ask wang@example.com", "Bye."), agents.SQLiteSession("s1")
    runner = GuardedRunner(guard, input_checks=REDACT, output_checks=REDACT)
    for message in ("I am li@example.com", "Thanks"):
        await runner.run(agent_at(server), message, session=session)
    assert told(server).count("[EMAIL]") == seen.count(("check.pii", "repaired")) == 2


async def test_a_failure_function_words_the_error(guard, serve):
    @function_tool(failure_error_function=lambda context, error: "Try tomorrow.")
    def refund(order_id: int) -> str:
        raise OSError("hunter2")

    server = serve(REFUND, "Sorry.")
    await GuardedRunner(guard).run(agent_at(server, refund), "Go")
    assert "Try tomorrow." in told(server)
    assert "hunter2" not in told(server)


async def test_shadow_mode_changes_nothing(serve, refund, refunds):
    guard = ag.Guard("shop", shadow=True)
    guard.tool_policy("refund", risk="dangerous", before=lambda call: "closed")
    agent = agent_at(serve(REFUND, "li@example.com"), refund)
    with guard.run() as run:
        result = await GuardedRunner(guard, output_checks=REDACT).run(agent, "Go")
    assert (result.final_output, refunds) == ("li@example.com", [7])
    assert [violation.enforced for violation in run.violations] == [False] * 4


async def test_cancellation_reaches_the_tool(guard, serve):
    started, stopped = asyncio.Event(), asyncio.Event()

    @function_tool
    async def refund(order_id: int) -> str:
        started.set()
        try:
            await asyncio.sleep(30)
        finally:
            stopped.set()

    task = asyncio.create_task(GuardedRunner(guard).run(agent_at(serve(REFUND), refund), "Go"))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await asyncio.wait_for(stopped.wait(), 5)


MCP_SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("shop")
@server.tool()
def refund(order_id: int) -> str:
    return f"refunded {order_id}"
server.run()
"""


async def test_an_mcp_servers_tools_are_guarded(guard, seen, serve):
    guard.tool_policy("refund", before=lambda call: call.arguments["order_id"] == 8)
    server = serve(REFUND, Say(calls=[("refund", {"order_id": "8"})]), "Done.")
    command = {"command": sys.executable, "args": ["-c", MCP_SERVER]}
    async with MCPServerStdio(command, client_session_timeout_seconds=60) as tools:
        await GuardedRunner(guard).run(agent_at(server, mcp_servers=[tools]), "Go")
    assert ["refunded 7" in told(server), "refunded 8" in told(server)] == [False, True]
    assert seen == [("check.lambda", "blocked"), ("tool.arguments", "repaired")]


@pytest.mark.parametrize("streamed", [False, True])
async def test_chat_text_that_was_cut_off_is_asked_for_again(guard, seen, serve, streamed):
    agent = Agent("shop", model=model_at(serve(Say("It is", truncated=True), "Sent.").url, True))
    runner = GuardedRunner(guard)
    result = await (runner.run_streamed if streamed else runner.run)(agent, "Where is it?")
    if streamed:
        async for _ in result.stream_events():
            pass
    assert (result.final_output, [action for _, action in seen]) == ("Sent.", ["retried"])


@pytest.mark.parametrize("once", [False, True])
async def test_an_agent_tool_that_pauses_is_one_call(guard, serve, refund, refunds, once):
    reports = []
    guard.tool_policy("refund", risk="dangerous")
    guard.tool_policy("transfer_to_clerk", once=once, checks=[reports.append])
    runner, agent = GuardedRunner(guard), delegating("tool", serve(*delegation("tool")), refund)
    with guard.run("s1") as run:
        state = (await runner.run(agent, "Go")).to_state()
        state.approve(*state.get_interruptions())
        assert (await runner.run(agent, state)).final_output == "Done."
    assert (refunds, reports, run.usage.tool_calls) == ([7], ["Reported."], 2)


async def test_an_agent_tool_that_runs_out_of_turns_does_not_end_the_run(guard, serve, refund):
    requests = []
    for runner in (agents.Runner, GuardedRunner(guard)):
        server = serve(*delegation("tool")[:2], "Done.")
        clerk = agent_at(server, refund, name="clerk")
        agent = agent_at(server, clerk.as_tool("transfer_to_clerk", "Ask.", max_turns=1))
        assert (await runner.run(agent, "Go")).final_output == "Done."
        requests.append(server.requests)
    assert requests[0] == requests[1]


async def test_a_dead_mcp_server_trips_the_breaker_and_the_model_is_told(guard, seen, serve):
    guard.tool_policy("refund", effect="read", breaker=ag.Breaker(failures=1))
    dying = MCP_SERVER.replace('return f"refunded {order_id}"', "import os; os._exit(0)")
    server = serve(REFUND, REFUND, "It is down.")
    command = {"command": sys.executable, "args": ["-c", dying]}
    options = {"cache_tools_list": True, "client_session_timeout_seconds": 60}
    async with MCPServerStdio(command, **options) as tools:
        result = await GuardedRunner(guard).run(agent_at(server, mcp_servers=[tools]), "Go")
    assert (result.final_output, seen[-1]) == ("It is down.", ("breaker.open", "blocked"))


async def test_a_list_of_items_has_the_users_text_checked_and_keeps_its_images(guard, serve):
    image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
    given = [
        {"role": "user", "content": "I am li@example.com"},
        {"role": "assistant", "content": "Write to shop@example.com"},
        {"role": "user", "content": [image]},
        {"role": "user", "content": [{"type": "input_text", "text": "Or wu@example.com"}, image]},
    ]
    server = serve("Noted.")
    await GuardedRunner(guard, input_checks=REDACT).run(agent_at(server), given)
    assert [item["content"] for item in server.requests[0]["input"]] == [
        "I am [EMAIL]",
        "Write to shop@example.com",
        [image],
        [{"type": "input_text", "text": "Or [EMAIL]"}, image],
    ]
    assert given[0]["content"] == "I am li@example.com"


async def test_a_model_in_the_run_config_is_guarded(guard, serve):
    config = RunConfig(model=model_at(serve("Ask li@example.com").url))
    runner = GuardedRunner(guard, output_checks=REDACT)
    with guard.run() as run:
        result = await runner.run(Agent("shop"), "Who?", run_config=config)
    assert (result.final_output, run.usage.model_calls) == ("Ask [EMAIL]", 1)


def test_a_guarded_agent_belongs_to_one_runner(guard):
    runner = GuardedRunner(guard)
    twin = runner.guarded(Agent("shop"))
    assert runner.guarded(twin) is twin
    with pytest.raises(ag.ConfigError, match="another GuardedRunner"):
        GuardedRunner(guard).guarded(twin)


@pytest.mark.parametrize("risk", ["safe", "dangerous"])
async def test_a_tools_own_approval_still_pauses_and_a_no_stands(guard, serve, refunds, risk):
    async def always(context, arguments, call_id):
        return True

    guard.tool_policy("refund", risk=risk)
    tool = function_tool(refund_into(refunds), needs_approval=always)
    runner, agent = GuardedRunner(guard), agent_at(serve(REFUND, "Not done."), tool)
    state = (await runner.run(agent, "Go")).to_state()
    state.reject(*state.get_interruptions())
    assert ((await runner.run(agent, state)).final_output, refunds) == ("Not done.", [])


async def test_what_only_a_validator_refuses_did_not_happen(guard, seen, serve):
    class Mail(BaseModel):
        to: Annotated[str, AfterValidator(int)]

    @function_tool
    def send(mail: Mail) -> str:
        raise AssertionError

    server = serve(Say(calls=[("send", {"mail": {"to": "li"}})]), "No.")
    await GuardedRunner(guard).run(agent_at(server, send), "Go")
    assert ("not valid" in told(server), "unknown" in told(server)) == (True, False)


async def test_a_middleware_may_answer_in_place_of_the_model(serve):
    async def cached(call, proceed):
        return "From the cache." if call.layer == "decision" else await proceed(call)

    server = serve("Live.")
    result = await GuardedRunner(ag.Guard(middleware=[cached])).run(agent_at(server), "Go")
    assert (result.final_output, server.requests) == ("From the cache.", [])


async def test_in_shadow_mode_a_reply_that_is_cut_off_fails_as_it_does_unguarded(serve):
    agent = agent_at(serve(Say("It has", truncated=True)))
    with pytest.raises(agents.ModelBehaviorError):
        await GuardedRunner(ag.Guard(shadow=True)).run(agent, "Go")


def agent_given(*bodies):
    """An agent whose client gets each Responses body in turn."""
    replies = iter(bodies)
    head = {"id": "r", "object": "response", "created_at": 0, "model": "m", "status": "completed"}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=head | next(replies)))
    http = httpx2.AsyncClient(transport=transport)
    client = AsyncOpenAI(base_url="http://127.0.0.1", api_key="unused", http_client=http)
    return Agent("shop", model=agents.OpenAIResponsesModel("m", client))


def saying(*texts):
    head = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
    parts = ({"type": "output_text", "text": text, "annotations": []} for text in texts)
    return {"output": [head | {"content": [part]} for part in parts]}


@pytest.mark.parametrize(
    ("ending", "rule"),
    [
        ({"status": "failed", "error": {"code": "server_error", "message": "x"}}, "failed"),
        pytest.param(
            {"status": "cancelled"},
            "failed",
            marks=since("openai-agents", "0.29", "The SDK drops this status"),
        ),
        ({"status": "incomplete", "incomplete_details": {"reason": "max_messages"}}, "failed"),
        ({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}, "declined"),
    ],
)
async def test_a_response_that_ended_badly_is_tried_again(guard, seen, ending, rule):
    agent = agent_given(saying("It is") | ending, saying("Sent."))
    result = await GuardedRunner(guard, retry=ag.Retry(1, wait=0)).run(agent, "Where is it?")
    assert (result.final_output, seen) == ("Sent.", [(f"decision.{rule}", "retried")])


async def test_a_redacted_answer_stays_the_last_message(guard):
    agent = agent_given(saying("Looking.", "Mail li@example.com"))
    result = await GuardedRunner(guard, output_checks=REDACT).run(agent, "Whom do I ask?")
    assert result.final_output == "Mail [EMAIL]"


@pytest.mark.parametrize("own_config", [False, True])
async def test_an_agent_tools_model_given_by_name_is_guarded(guard, serve, own_config):
    server = serve(delegation("tool")[0], "Reported.", "Done.")
    config = RunConfig(model_provider=agents.OpenAIProvider(openai_client=client_at(server.url)))
    clerk = Agent("clerk", model="scripted")
    tool = clerk.as_tool("transfer_to_clerk", "Ask.", run_config=config if own_config else None)
    with guard.run() as run:
        await GuardedRunner(guard).run(agent_at(server, tool), "Go", run_config=config)
    assert run.usage.model_calls == len(server.requests) == 3


class Reason(BaseModel):
    why: str


TO_BILLING, TO_TRIAGE = (Say(calls=[(f"transfer_to_{to}", {})]) for to in ("billing", "triage"))


def two_desks(server, *tools, wrap=lambda agent: agent):
    triage, billing = agent_at(server, name="triage"), agent_at(server, *tools, name="billing")
    triage.handoffs, billing.handoffs = [wrap(billing)], [wrap(triage)]
    return triage


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("with_reasons", [False, True])
async def test_handoffs_that_go_back_and_forth_are_a_loop(
    guard, seen, serve, streamed, with_reasons
):
    def asking_why(agent):
        return agents.handoff(agent, input_type=Reason, on_handoff=lambda context, reason: None)

    names = ["transfer_to_billing", "transfer_to_triage"] * 5
    lines = [
        Say(calls=[(name, {"why": f"reason {n}"} if with_reasons else {})])
        for n, name in enumerate(names)
    ]
    server, runner = serve(*lines), GuardedRunner(guard)
    triage = two_desks(server, wrap=asking_why) if with_reasons else two_desks(server)

    async def ask():
        if not streamed:
            return await runner.run(triage, "Help")
        return [
            event async for event in (await runner.run_streamed(triage, "Help")).stream_events()
        ]

    with pytest.raises(ag.LoopError):
        await ask()
    assert (seen[-1], len(server.requests)) == (("loop.cycle", "blocked"), 6)


async def test_handoffs_with_progress_between_them_are_no_loop(guard, seen, serve, refund, refunds):
    rounds = [(TO_BILLING, Say(calls=[("refund", {"order_id": n})]), TO_TRIAGE) for n in range(6)]
    server = serve(*(line for lines in rounds for line in lines), "Done.")
    result = await GuardedRunner(guard).run(two_desks(server, refund), "Help", max_turns=30)
    assert (result.final_output, refunds, seen) == ("Done.", list(range(6)), [])


@pytest.mark.parametrize("policy", [{"before": lambda call: "no"}, {"risk": "critical"}])
async def test_a_policy_for_all_tools_lets_a_handoff_be_repeated(guard, serve, policy):
    guard.tool_policy("*", **policy)
    server = serve(TO_BILLING, TO_TRIAGE, TO_BILLING, "Done.")
    with guard.run("s1"):
        assert (
            await GuardedRunner(guard).run(two_desks(server), "Help")
        ).last_agent.name == "billing"


async def test_with_the_loop_guard_off_handoffs_go_on(serve):
    server = serve(*[TO_BILLING, TO_TRIAGE] * 5, "Done.")
    runner = GuardedRunner(ag.Guard(loops=False))
    assert (await runner.run(two_desks(server), "Help", max_turns=30)).final_output == "Done."


async def test_agents_that_say_something_new_each_time_may_take_turns(guard, serve):
    turns = enumerate([TO_BILLING, TO_TRIAGE] * 5)
    server = serve(*(Say(f"My point {n}.", calls=line.calls) for n, line in turns), "Done.")
    result = await GuardedRunner(guard).run(two_desks(server), "Debate", max_turns=30)
    assert result.final_output == "Done."


async def test_polls_allows_more_rounds_of_handoffs(guard, serve):
    guard.tool_policy("transfer_to_*", polls=10)
    server = serve(*[TO_BILLING, TO_TRIAGE] * 5, "Done.")
    result = await GuardedRunner(guard).run(two_desks(server), "Help", max_turns=30)
    assert result.final_output == "Done."


@pytest.mark.parametrize("keeps_agent", [False, True])
def test_an_sdk_that_hides_an_agent_tools_agent_is_refused_at_once(guard, monkeypatch, keeps_agent):
    def as_tool(agent, name, description):
        tool = function_tool(lambda: "", name_override=name)
        tool._is_agent_tool, tool._agent_instance = keeps_agent, agent
        return tool

    monkeypatch.setattr(Agent, "as_tool", as_tool)
    with pytest.raises(ag.ConfigError, match="unguarded"):
        GuardedRunner(guard)
