"""What is special to Pydantic AI."""

import asyncio
import json
from datetime import date

import pytest
from agent_setup import REFUND, Contact, Line, guard_reporting_to, refund_into, told
from drivers.pydantic_ai import model_at
from pydantic_ai import (
    Agent,
    BinaryContent,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    ModelRetry,
    NativeOutput,
    RunContext,
    Tool,
    ToolDenied,
    ToolFailed,
    ToolReturn,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.messages import ModelRequest, UserPromptPart

import agentguard as ag
from agentguard import checks
from agentguard.integrations.pydantic_ai import GuardCapability
from agentguard.testing import Say

REDACT = [checks.pii("redact")]


@pytest.fixture
def guard(seen):
    return guard_reporting_to(seen)


@pytest.fixture
def refund(refunds):
    return refund_into(refunds)


def agent_at(server, guard, *tools, output_type=str, **options):
    capabilities = [GuardCapability(guard, **options)] if guard else []
    return Agent(
        model_at(server.url), tools=tools, output_type=output_type, capabilities=capabilities
    )


@pytest.mark.parametrize("decorated", [False, True])
async def test_context_typed_and_omitted_arguments_are_healthy(guard, seen, serve, decorated):
    got = []

    def order(ctx: RunContext[str], line: Line, on: date, note: str | None = None) -> str:
        got.append((ctx.deps, line, on, note, ag.current_call().name))
        return "ordered"

    server = serve(Say(calls=[("order", {"line": {"sku": "a"}, "on": "2026-01-02"})]), "Done.")
    await agent_at(server, guard, guard.tool(order) if decorated else order).run("Go", deps="li")
    assert got == [("li", Line(sku="a"), date(2026, 1, 2), None, "order")]
    assert seen == []


@pytest.mark.parametrize("decorated", [False, True])
async def test_a_lone_model_parameter_is_flattened(guard, seen, serve, decorated):
    def order(line: Line) -> str:
        return f"ordered {line.sku}"

    server = serve(Say(calls=[("order", {"sku": "a"})]), "Done.")
    await agent_at(server, guard, guard.tool(order) if decorated else order).run("Go")
    assert "ordered a" in told(server)
    assert seen == []


async def test_a_decorated_tool_times_out_and_falls_back(guard, seen, serve):
    @guard.tool(effect="read", timeout=0.02, fallback=lambda on: f"cached {on.year}")
    async def rates(on: date) -> str:
        await asyncio.sleep(5)

    server = serve(Say(calls=[("rates", {"on": "2026-01-02"})]), "Done.")
    await agent_at(server, guard, rates).run("Rates?")
    assert "cached 2026" in told(server)
    assert seen[-1][1] == "degraded"


@pytest.mark.parametrize(
    "outcome", [ModelRetry("Again."), ToolFailed("No."), ToolReturn("ok", content="See this.")]
)
async def test_its_own_signals_and_envelopes_pass_untouched(guard, seen, serve, outcome):
    def refund(order_id: int) -> ToolReturn:
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    plain, server = serve(REFUND, "Done."), serve(REFUND, "Done.")
    await agent_at(plain, None, refund).run("Go")
    await agent_at(server, guard, refund).run("Go")
    assert (server.requests, seen) == (plain.requests, [])


async def test_bad_arguments_do_not_spend_the_tools_retries(guard, serve, refund, refunds):
    bad = [Say(calls=[("refund", {"order_id": word})]) for word in ("a", "b", "c")]
    await agent_at(serve(*bad, REFUND, "Done."), guard, refund).run("Go")
    assert refunds == [7]


async def test_a_prefixed_toolset_given_to_the_run_is_guarded_once(guard, serve, refund, refunds):
    checked = []
    toolset = FunctionToolset([guard.tool(before=checked.append)(refund)]).prefixed("pay")
    server = serve(Say(calls=[("pay_refund", {"order_id": 7})]), "Done.")
    await agent_at(server, guard).run("Go", toolsets=[toolset])
    assert (refunds, len(checked)) == ([7], 1)


async def test_a_delegate_spends_from_the_same_run(guard, serve, refund):
    server = serve(Say(calls=[("ask_clerk", {})]), REFUND, "Reported.", "Done.")

    async def ask_clerk() -> str:
        return (await agent_at(server, guard, refund).run("Refund 7")).output

    with guard.run("s1") as run:
        await agent_at(server, guard, ask_clerk).run("Go")
    assert (run.usage.model_calls, run.usage.tool_calls) == (4, 2)


@pytest.mark.parametrize("own", [False, True])
async def test_approval_is_asked_for_once(guard, serve, refund, refunds, own):
    guard.tool_policy("refund", risk="dangerous")
    tool, output_type = Tool(refund, requires_approval=own), [str, DeferredToolRequests]
    agent = agent_at(serve(REFUND, "Done."), guard, tool, output_type=output_type)
    paused = await agent.run("Go")
    answers = DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: True})
    done = await agent.run(message_history=paused.all_messages(), deferred_tool_results=answers)
    assert (done.output, refunds) == ("Done.", [7])


async def test_a_run_that_cannot_pause_waits_in_the_store(guard, serve, refund, refunds):
    guard.tool_policy("refund", risk="dangerous")
    server = serve(REFUND, "It is waiting.", REFUND, "Done.")
    agent = agent_at(server, guard, refund)
    with guard.run("s1") as run:
        first = await agent.run("Go")
    assert (first.output, refunds) == ("It is waiting.", [])
    assert "waiting for a person's approval" in told(server)
    guard.approve(run.violations[0].message.rpartition(" ")[2], by="ops")
    done = await agent.run("Go on", message_history=first.all_messages(), conversation_id="s1")
    assert (done.output, refunds) == ("Done.", [7])


async def test_a_runs_own_output_type_lets_it_pause(guard, serve, refund, refunds):
    guard.tool_policy("refund", risk="dangerous")
    agent = agent_at(serve(REFUND), guard, refund)
    paused = await agent.run("Go", output_type=[str, DeferredToolRequests])
    assert ([call.tool_name for call in paused.output.approvals], refunds) == (["refund"], [])


async def test_a_handler_of_deferred_calls_is_asked(guard, serve, refund, refunds):
    guard.tool_policy("refund", risk="dangerous")
    handler = HandleDeferredToolCalls(lambda ctx, asked: asked.build_results(approve_all=True))
    await agent_at(serve(REFUND, "Done."), guard, refund).run("Go", capabilities=[handler])
    assert refunds == [7]


async def test_an_optional_output_may_be_empty(guard, seen, serve):
    result = await agent_at(serve(""), guard, output_type=str | None).run("Go")
    assert (result.output, seen) == (None, [])


@pytest.mark.parametrize("same", [False, True])
async def test_a_guard_that_is_given_twice_is_refused(guard, serve, same):
    first = GuardCapability(guard)
    agent = Agent(model_at(serve("Hello.").url), capabilities=[first])
    with pytest.raises(ag.ConfigError, match="twice"):
        await agent.run("Go", capabilities=[first if same else GuardCapability(guard)])


@pytest.mark.parametrize("native", [False, True])
async def test_a_structured_output_is_checked_once_before_it_streams(guard, serve, native):
    checked, data = [], {"email": "li@example.com"}
    server = serve(json.dumps(data) if native else Say(calls=[("final_result", data)]))
    output_type = NativeOutput(Contact) if native else Contact
    agent = agent_at(
        server, guard, output_type=output_type, output_checks=[*REDACT, checked.append]
    )
    async with agent.run_stream("Who?") as stream:
        outputs = [output async for output in stream.stream_output(debounce_by=None)]
    assert {output.email for output in outputs} == {"[EMAIL]"}
    assert checked == [Contact(email="[EMAIL]")]
    assert b"li@" not in stream.all_messages_json()


@pytest.mark.parametrize("output_checks", [[], REDACT])
async def test_run_stream_flows_before_the_reply_ends(guard, serve, output_checks):
    server = serve(Say("Plain words, and many more of them. " * 40, stall_after=200))
    async with agent_at(server, guard, output_checks=output_checks).run_stream("Hi") as stream:
        async for text in stream.stream_text(debounce_by=None):
            assert "Plain words".startswith(text[:11])
            await stream.cancel()
    assert len(server.requests) == 1


async def test_run_stream_raises_the_guards_error(guard, serve):
    agent = agent_at(serve("Ask li@example.com"), guard, output_checks=[checks.pii()])
    with pytest.raises(ag.PolicyError):
        async with agent.run_stream("Who?") as stream:
            await stream.get_output()


async def test_history_holds_redacted_text_for_the_next_turn(guard, seen, serve):
    server = serve("Ask wang@example.com", "Bye.")
    agent = agent_at(server, guard, input_checks=REDACT, output_checks=REDACT)
    first = await agent.run("I am li@example.com")
    await agent.run("Thanks", message_history=first.all_messages())
    assert told(server).count("[EMAIL]") == seen.count(("check.pii", "repaired")) == 2


async def test_a_prompt_in_the_history_is_checked(guard, serve):
    server, history = serve("Hello."), [ModelRequest([UserPromptPart("I am li@example.com")])]
    await agent_at(server, guard, input_checks=REDACT).run(message_history=history)
    assert "li@" not in told(server)
    assert history[0].parts[0].content == "I am li@example.com"


async def test_shadow_mode_changes_nothing(serve, refund, refunds):
    guard = ag.Guard("shop", shadow=True)
    guard.tool_policy("refund", risk="dangerous", before=lambda call: "closed")
    agent = agent_at(serve(REFUND, "li@example.com"), guard, refund, output_checks=REDACT)
    with guard.run("s1") as run:
        assert ((await agent.run("Go")).output, refunds) == ("li@example.com", [7])
    assert [violation.enforced for violation in run.violations] == [False] * 4


async def test_cancellation_passes_through(guard, serve):
    started = asyncio.Event()

    async def refund(order_id: int) -> str:
        started.set()
        await asyncio.sleep(30)

    task = asyncio.create_task(agent_at(serve(REFUND), guard, refund).run("Go"))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@pytest.mark.parametrize("words", [[], ["I am li@example.com"]])
async def test_a_prompt_keeps_its_image_and_has_its_text_checked(guard, serve, words):
    server, image = serve("Noted."), BinaryContent(b"PNG", media_type="image/png")
    await agent_at(server, guard, input_checks=REDACT).run([*words, image])
    assert ("image/png" in told(server), "li@" in told(server)) == (True, False)
    assert ("[EMAIL]" in told(server)) is bool(words)


async def test_a_system_prompt_and_a_remark_survive_a_repair(guard, serve, refund, refunds):
    server = serve(Say("One moment.", calls=[("refund", "{'order_id': 7,}")]), "Done.")
    agent = agent_at(server, guard, refund)
    agent.system_prompt(lambda: "Be brief.")
    await agent.run("Go")
    assert ("Be brief." in told(server), "One moment." in told(server)) == (True, True)
    assert refunds == [7]


async def test_a_checked_result_keeps_the_rest_of_its_envelope(guard, serve):
    def refund(order_id: int) -> ToolReturn:
        return ToolReturn("Ask li@example.com", content="See the receipt.")

    guard.tool_policy("refund", checks=REDACT)
    await agent_at(server := serve(REFUND, "Done."), guard, refund).run("Go")
    assert ("Ask [EMAIL]" in told(server), "See the receipt." in told(server)) == (True, True)


async def test_a_fallback_may_give_an_envelope(guard, serve):
    def refund(order_id: int) -> ToolReturn:
        raise ConnectionError

    stand_in = ToolReturn("queued", content="It is tried again tonight.")
    guard.tool_policy("refund", effect="idempotent", fallback=lambda order_id: stand_in)
    await agent_at(server := serve(REFUND, "Done."), guard, refund).run("Go")
    assert "tried again tonight" in told(server)


async def test_an_output_with_nothing_to_redact_is_left_alone(guard, seen, serve):
    server = serve(Say(calls=[("final_result", {"sku": "a"})]))
    result = await agent_at(server, guard, output_type=Line, output_checks=REDACT).run("Go")
    assert (result.output, seen) == (Line(sku="a"), [])


async def test_partial_outputs_stream_when_there_is_no_check(guard, serve):
    server = serve(Say(calls=[("final_result", {"sku": "a", "tags": ["red", "large"]})]))
    async with agent_at(server, guard, output_type=Line).run_stream("Go") as stream:
        outputs = [output async for output in stream.stream_output(debounce_by=None)]
    assert (outputs[0].tags, outputs[-1].tags) == ([], ["red", "large"])


@pytest.mark.parametrize("risk", ["safe", "dangerous"])
async def test_a_persons_own_reason_for_a_no_reaches_the_model(guard, serve, refund, refunds, risk):
    guard.tool_policy("refund", risk=risk)
    server, tool = serve(REFUND, "Not done."), Tool(refund, requires_approval=True)
    agent = agent_at(server, guard, tool, output_type=[str, DeferredToolRequests])
    paused = await agent.run("Go")
    no = {paused.output.approvals[0].tool_call_id: ToolDenied("It was paid in cash.")}
    answers = DeferredToolResults(approvals=no)
    await agent.run(message_history=paused.all_messages(), deferred_tool_results=answers)
    assert ("paid in cash" in told(server), refunds) == (True, [])


async def test_a_call_that_the_application_runs_is_validated_by_the_framework(guard, serve, refund):
    bad = Say(calls=[("refund", {"order_id": "mine"})])
    tool, output_type = Tool(refund, requires_approval=True), [str, DeferredToolRequests]
    paused = await agent_at(serve(bad, REFUND), guard, tool, output_type=output_type).run("Go")
    assert [call.args_as_dict() for call in paused.output.approvals] == [{"order_id": 7}]
