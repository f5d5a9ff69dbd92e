"""The manual's toy framework and its adapter, which use public names alone."""

import asyncio
import gc
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import blocks_of

import agentguard as ag
from agentguard import checks
from agentguard.integrations import Adapter, ControlFlow, ErrorText, FrameworkReply, ToolAttempt

PAGE = Path(__file__).parents[2] / "docs/guides/writing-an-adapter.md"
SCHEMA = {
    "type": "object",
    "properties": {"order_id": {"type": "integer"}},
    "required": ["order_id"],
}


def load_toy():
    names = {"__name__": __name__}
    exec("".join(blocks_of(PAGE, "python")[:2]), names)
    return SimpleNamespace(**names)


toy = load_toy()


def calling(arguments, name="get_order", tokens=0):
    return toy.Completion(call=(name, arguments), tokens=tokens)


@pytest.fixture
def orders():
    return []


@pytest.fixture
def agent_for(seen, orders):
    """Makes a guarded agent whose model gives the script's completions in turn."""

    def get_order(order_id: int) -> str:
        orders.append(order_id)
        return "shipped"

    def make_agent(guard, *script, **options):
        def model(history):
            seen.append(list(history))
            return script[len(seen) - 1]

        return toy.GuardedAgent(guard, model, {"get_order": (get_order, SCHEMA)}, **options)

    return make_agent


async def test_a_healthy_run_passes_each_layer_unchanged(guard, run, agent_for, seen):
    agent = agent_for(guard, calling('{"order_id": 7}', tokens=5), toy.Completion("Shipped."))
    assert await agent.run("Where is it?") == "Shipped."
    assert [step.layer for step in run.steps] == ["input", "decision", "tool", "decision", "output"]
    assert (seen[1][-1], run.usage.output_tokens, run.violations) == (("tool", "shipped"), 5, [])


async def test_input_and_output_are_checked(guard, agent_for, seen):
    pii, answer = checks.pii("redact"), toy.Completion("Ask li@example.com")
    agent = agent_for(guard, answer, input_checks=pii, output_checks=pii)
    assert await agent.run("I am bo@example.com") == "Ask [EMAIL]"
    with pytest.raises(ag.ContractError):
        await agent.run(" ")
    assert seen == [[("user", "I am [EMAIL]")]]


async def test_broken_arguments_are_repaired(guard, run, agent_for, orders):
    await agent_for(guard, calling("{'order_id': '7',}"), toy.Completion("Done.")).run("Go")
    assert orders == [7]
    assert {violation.action for violation in run.violations} == {"repaired"}


async def test_a_refusal_and_an_unknown_tool_go_to_the_model(guard, agent_for, seen, orders):
    guard.tool_policy("get_order", before=lambda order_id: ag.Fail("it is another user's"))
    script = calling('{"order_id": 7}'), calling("{}", "get_ordr"), toy.Completion("I cannot.")
    assert await agent_for(guard, *script).run("Go") == "I cannot."
    refused, unknown = (history[-1][1] for history in seen[1:])
    assert orders == []
    assert "another user's" in refused
    assert "get_order" in unknown


async def test_a_budget_ends_the_run(make, agent_for, seen):
    script = [calling(f'{{"order_id": {n}}}', tokens=60) for n in range(5)]
    with pytest.raises(ag.BudgetError):
        await agent_for(make(budget=ag.Budget(tokens=100)), *script).run("Go")
    assert len(seen) == 2


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("timeout", [None, 30])
def test_control_flow_is_neither_retried_nor_recorded(guard, run, seen, is_async, timeout):
    guard.tool_policy("get_order", effect="read", retry=2, timeout=timeout)
    adapter, signal = Adapter(guard), ControlFlow("hand over")

    async def invoke(arguments, attempt):
        seen.append(arguments)
        raise signal

    async def call():
        tool = adapter.tool("get_order", SCHEMA)
        with pytest.raises(ControlFlow) as raised:
            await adapter.call_tool(tool, {"order_id": 7}, invoke, is_async=is_async)
        return raised.value

    assert (asyncio.run if is_async else adapter.run_sync)(call()) is signal
    assert (len(seen), run.violations, run.steps[0].outcome) == (1, [], "interrupted")


async def test_a_pause_is_resumed_with_the_answer(make, orders):
    guard = make()
    guard.tool_policy("refund", risk="dangerous")
    adapter = Adapter(guard)
    tool = adapter.tool("refund", SCHEMA)

    async def invoke(arguments, attempt):
        orders.append(arguments["order_id"])
        return "refunded"

    def pause(request):
        raise ControlFlow(adapter.describe(request))

    with adapter.request("s"), pytest.raises(ControlFlow, match="refund needs approval"):
        await adapter.call_tool(tool, {"order_id": 7}, invoke, pause=pause)
    assert orders == []
    with adapter.request("s") as run:
        await adapter.call_tool(tool, {"order_id": 7}, invoke, pause=lambda request: "ann")
    assert (orders, run.steps[0].approved_by) == ([7], "ann")


async def test_a_pause_record_is_found_by_its_names_until_it_expires(make, clock):
    guard = make(session_ttl=60)
    await Adapter(guard).pause_record("thread", 1).save(lambda: "asked")
    same, other = (Adapter(guard).pause_record("thread", task) for task in (1, 2))
    assert (await same.load(), await other.load()) == ("asked", None)
    clock.advance(61)
    assert await same.load() is None


async def test_an_attempt_knows_the_error_that_a_framework_made_text_of(guard, run):
    def get_order(order_id: int) -> str:
        raise ConnectionError("postgres://secret")

    async def invoke(arguments, attempt):
        try:
            return attempt.outcome(ToolAttempt.watch(get_order)(**arguments))
        except ConnectionError as error:
            return attempt.outcome(str(error), failed=True)

    adapter = Adapter(guard)
    result = await adapter.call_tool(adapter.tool("get_order", SCHEMA), {"order_id": 7}, invoke)
    assert "ConnectionError" in result.content
    assert "secret" not in result.content


async def test_error_text_is_a_failure_that_the_model_reads(guard, run):
    async def invoke(arguments, attempt):
        return ErrorText("no such order")

    adapter = Adapter(guard)
    result = await adapter.call_tool(adapter.tool("get_order", SCHEMA), {"order_id": 7}, invoke)
    assert not result.ok
    assert "no such order" in result.content


def test_a_request_for_another_principal_does_not_join_the_run(guard):
    ann, bo, adapter = ag.Principal("ann"), ag.Principal("bo"), Adapter(guard)
    with guard.run("s", principal=ann) as outer:
        with adapter.request(principal=ann) as same:
            assert same is outer
        with adapter.request(principal=bo) as other:
            assert (other.principal, outer.principal) == (bo, ann)


def test_a_request_is_closed_when_its_owner_is_freed(guard):
    adapter, owner = Adapter(guard), set()
    (request := adapter.request()).close_with(owner)
    with request.visit():
        assert adapter.in_run
    del owner
    gc.collect()
    with request.visit():
        assert not adapter.in_run


def test_what_is_no_providers_response_is_not_read_as_one():
    response = {"choices": [{"message": {"content": "hi"}}], "usage": {"prompt_tokens": 3}}
    reply = FrameworkReply.from_provider(response)
    assert (reply.text, reply.tokens.input) == ("hi", 3)
    with pytest.raises(ag.ConfigError, match="not int"):
        FrameworkReply.from_provider(7)
