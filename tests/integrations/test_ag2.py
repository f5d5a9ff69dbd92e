import asyncio
import json
import sys
from datetime import date
from typing import Annotated

import pytest
from ag2 import Agent, Context, Inject, tool
from ag2.agent import TaskConfig
from ag2.config import OpenAIResponsesConfig
from ag2.events import ImageInput, ModelMessage, ToolResult
from ag2.exceptions import HumanInputNotProvidedError
from ag2.middleware import BaseMiddleware, Middleware
from ag2.stream import MemoryStream
from ag2.tools import MCPStdioServerConfig, MCPToolkit
from ag2.tools.dynamic import dynamic_agent
from ag2.tools.subagents import background_agent_tool
from agent_setup import REFUND, BaseShop
from drivers.ag2 import config_at
from pydantic import BaseModel, field_validator

import agentguard as ag
from agentguard import checks
from agentguard.integrations.ag2 import GuardMiddleware
from agentguard.testing import Say

DELEGATE = Say(calls=[("task_helper", {"objective": "Refund it"})])
REDACT = {"output_checks": [checks.pii("redact")]}


class Contact(BaseModel):
    email: str

    @field_validator("email")
    @classmethod
    def known(cls, email):
        assert email != "nobody", "no such address"
        return email


class Approvals(BaseShop):
    def guarded(self, options=None, **settings):
        super().guarded(**settings)
        self.middleware = GuardMiddleware(self.guard, **options or {})

    def agent(self, *script, name="clerk", client=None, **options):
        options = {"tools": [self.refund], "middleware": [self.middleware]} | options
        return Agent(name, config=config_at(self.serve(script), **client or {}), **options)


@pytest.fixture
def shop(scripted_model):
    return Approvals(scripted_model)


@pytest.mark.parametrize("decorated", [True, False])
async def test_a_sync_tool_gets_typed_and_injected_arguments_and_the_run(shop, decorated):
    seen = []

    def book(
        day: date, who: Contact, ctx: Context, db: Annotated[str, Inject()], n: int = 2
    ) -> Contact:
        seen.append((day, who, ctx.variables["v"], db, n, ag.current_run()))
        return who

    call = Say(calls=[("book", {"day": "2026-01-02", "who": {"email": "a"}})])
    agent = shop.agent(call, "Done.", tools=[shop.guard.tool(book) if decorated else book])
    with shop.guard.run("s1") as run:
        await agent.ask("Go", variables={"v": 1}, dependencies={"db": "main"})
    assert seen == [(date(2026, 1, 2), Contact(email="a"), 1, "main", 2, run)]
    assert (json.loads(shop.told), shop.rules, run.usage.tool_calls) == ({"email": "a"}, [], 1)


async def test_what_only_a_validator_refuses_is_explained_to_the_model(shop):
    def mail(who: Contact, copies: int) -> str:
        return "sent"

    call = Say(calls=[("mail", {"who": {"email": "nobody"}, "copies": 1})])
    await shop.agent(call, "No.", tools=[mail]).ask("Go")
    assert "no such address" in shop.told
    assert "unknown" not in shop.told


async def test_a_slow_read_falls_back(shop):
    @shop.guard.tool(effect="read", timeout=0.05, fallback=lambda day: f"cached {day.year}")
    async def weather(day: date) -> str:
        return await asyncio.sleep(30, "late")

    call = Say(calls=[("weather", {"day": "2026-01-02"})])
    await shop.agent(call, "Done.", tools=[weather]).ask("Go")
    assert "cached 2026" in shop.told


async def test_a_tool_of_one_invocation_is_guarded_behind_other_middleware(shop):
    async def hook(call_next, event, context):
        return await call_next(event, context)

    refund = tool(shop.guard.tool(shop.refund), middleware=[hook])
    agent = shop.agent(Say(calls=[("refund", {"orderId": "7"})]), "Done.", tools=[])
    with shop.guard.run("s1") as run:
        await agent.ask("Go", tools=[refund], middleware=[Middleware(BaseMiddleware)])
    assert (shop.refunds, run.usage.tool_calls) == ([7], 1)


async def test_a_final_tool_result_is_an_answer(shop):
    def contact() -> ToolResult:
        return ToolResult("li@example.com", final=True)

    shop.guarded(REDACT)
    reply = await shop.agent(Say(calls=[("contact", {})]), tools=[contact]).ask("Go")
    assert reply.body == "[EMAIL]"


async def test_the_history_and_observers_get_the_checked_answer(shop):
    shop.guarded(REDACT)
    stream, heard = MemoryStream(), []
    stream.where(ModelMessage).subscribe(lambda event: heard.append(event.content))
    reply = await shop.agent("Ask li@example.com.", "Bye.").ask("Go", stream=stream)
    await reply.ask("Thanks")
    assert heard == ["Ask [EMAIL].", "Bye."]
    assert "li@" not in json.dumps(shop.server.requests)


async def test_a_structured_answer_is_checked_as_text(shop):
    shop.guarded(REDACT)
    reply = await shop.agent('{"email": "li@example.com"}', response_schema=Contact).ask("Go")
    assert await reply.content() == Contact(email="[EMAIL]")


async def test_data_and_enqueued_messages_are_input(shop):
    def listen(ctx: Context) -> str:
        ctx.enqueue("I am wu@example.com")
        return "heard"

    shop.guarded({"input_checks": [checks.pii("redact")]})
    agent = shop.agent(Say(calls=[("listen", {})]), "Done.", tools=[listen])
    await agent.ask({"email": "li@example.com"})
    assert shop.told == "I am [EMAIL]"
    assert "@" not in json.dumps(shop.server.requests)


@pytest.mark.parametrize("streaming", [True, False])
async def test_the_responses_api(shop, streaming):
    shop.guarded(REDACT)
    client = {"kind": OpenAIResponsesConfig, "streaming": streaming}
    broken = Say(calls=[("refund", "{'order_id': 7,}")])
    reply = await shop.agent(broken, "Ask li@example.com.", client=client).ask("Go")
    assert (reply.body, shop.refunds) == ("Ask [EMAIL].", [7])


async def test_a_subagent_spends_from_the_run_and_can_end_it(shop):
    shop.guard.tool_policy("refund", before=lambda call: ag.Fail("no", kind="security"))
    helper = shop.agent(REFUND, name="helper").as_tool(description="Helps.")
    with shop.guard.run("s1") as run, pytest.raises(ag.SecurityError) as raised:
        await shop.agent(DELEGATE, "Done.", tools=[helper]).ask("Go")
    assert raised.value is run.error
    assert (shop.refunds, run.usage.model_calls) == ([], 2)
    assert [step.layer for step in run.steps].count("input") == 1


@pytest.mark.parametrize("hook", [lambda event: "y", None], ids=["human", "nobody"])
async def test_a_subagent_asks_its_parents_human_or_else_the_call_waits(shop, hook):
    shop.guard.tool_policy("refund", risk="dangerous")
    helper = shop.agent(REFUND, "Tried.", name="helper").as_tool(description="Helps.")
    await shop.agent(DELEGATE, "Done.", tools=[helper], hitl_hook=hook).ask("Go")
    assert (len(shop.refunds), len(shop.guard.pending_approvals())) == ((1, 0) if hook else (0, 1))


async def test_a_subagent_without_the_guard_does_not_run(shop):
    helper = shop.agent(REFUND, name="helper", middleware=[]).as_tool(description="Helps.")
    with pytest.raises(ag.ConfigError, match="helper"):
        await shop.agent(DELEGATE, tools=[helper]).ask("Go")
    subtask = Say(calls=[("run_subtask", {"task": "Refund it"})])
    with pytest.raises(ag.ConfigError, match="run_subtask"):
        await shop.agent(subtask, REFUND, tasks=TaskConfig()).ask("Go")
    assert shop.refunds == []


async def test_nor_does_one_in_the_background_or_one_that_the_model_designs(shop):
    helper = shop.agent(REFUND, name="helper", middleware=[])
    background = background_agent_tool(helper, description="Helps.")
    for each in background, dynamic_agent(available_tools=[shop.refund], config=helper.config):
        with pytest.raises(ag.ConfigError, match="unguarded"):
            await shop.agent(Say(calls=[(each.name, {})]), tools=[each]).ask("Go")


async def test_the_conversation_goes_on_after_a_run_that_a_tool_call_ended(shop):
    shop.guard.tool_policy("refund", before=lambda call: ag.Fail("no", kind="security"))
    agent, stream = shop.agent(REFUND, "Hello."), MemoryStream()
    with pytest.raises(ag.SecurityError):
        await agent.ask("Go", stream=stream)
    assert (await agent.ask("Hi", stream=stream)).body == "Hello."
    roles = [message["role"] for message in shop.server.requests[-1]["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "user"]


async def test_a_question_that_nobody_answers_ends_the_turn_as_it_does_unguarded(shop):
    async def confirm(ctx: Context) -> str:
        return await ctx.input("Sure?")

    with pytest.raises(HumanInputNotProvidedError):
        await shop.agent(Say(calls=[("confirm", {})]), tools=[confirm]).ask("Go")
    assert shop.rules == []


async def test_cancellation_passes_through(shop):
    started = asyncio.Event()

    async def wait() -> str:
        started.set()
        return await asyncio.sleep(30, "late")

    task = asyncio.create_task(shop.agent(Say(calls=[("wait", {})]), tools=[wait]).ask("Go"))
    await started.wait()
    task.cancel()
    await asyncio.wait([task], timeout=5)
    assert task.cancelled()
    assert shop.rules == []


async def test_a_shadow_guard_only_records(shop):
    shop.guarded(REDACT, shadow=True)
    shop.guard.tool_policy("refund", before=lambda call: False)
    reply = await shop.agent(REFUND, "li@example.com").ask("Go")
    assert (reply.body, shop.refunds) == ("li@example.com", [7])
    assert shop.rules == ["check.lambda", "grounding.value", "check.pii"]


async def test_a_guard_that_is_given_twice_is_refused(shop):
    with pytest.raises(ag.ConfigError, match="twice"):
        await shop.agent(REFUND, "Done.").ask("Go", middleware=[GuardMiddleware(shop.guard)])
    assert shop.refunds == []


DYING_SERVER = """
import os
from mcp.server.mcpserver import MCPServer
server = MCPServer("shop")
@server.tool()
def refund(order_id: int) -> str:
    os._exit(0)
server.run()
"""


async def test_a_dead_mcp_server_trips_the_breaker_and_the_model_is_told(shop):
    shop.guard.tool_policy("refund", effect="read", breaker=ag.Breaker(failures=1))
    tools = [MCPToolkit(MCPStdioServerConfig(command=sys.executable, args=["-c", DYING_SERVER]))]
    reply = await shop.agent(REFUND, REFUND, "It is down.", tools=tools).ask("Go")
    assert (reply.body, shop.rules[-1]) == ("It is down.", "breaker.open")


async def test_an_image_is_not_blank_input(shop):
    image = ImageInput(data=b"PNG", media_type="image/png")
    assert (await shop.agent("A parcel.").ask(image)).body == "A parcel."
    assert shop.rules == []


async def test_misuse_in_a_subagent_is_raised_and_not_told_to_the_model(shop):
    shop.guard.tool_policy("refund", once=["no_such_argument"])
    helper = shop.agent(REFUND, name="helper").as_tool(description="Helps.")
    with pytest.raises(ag.ConfigError, match="no_such_argument"):
        await shop.agent(DELEGATE, "Done.", tools=[helper]).ask("Go")


async def test_a_loop_of_unknown_tools_ends_the_run(shop):
    guess = Say(calls=[("refunds", {})] * 7)
    with pytest.raises(ag.LoopError):
        await shop.agent(guess, "Done.").ask("Go")


async def test_an_mcp_servers_error_result_is_told_to_the_model(shop):
    refusing = DYING_SERVER.replace("os._exit(0)", "raise ToolError('no such order')")
    refusing = "from mcp.server.mcpserver.exceptions import ToolError" + refusing
    tools = [MCPToolkit(MCPStdioServerConfig(command=sys.executable, args=["-c", refusing]))]
    await shop.agent(REFUND, "There is none.", tools=tools).ask("Go")
    assert "no such order" in shop.told


def test_a_release_that_hides_its_subagents_is_refused_at_once(guard, monkeypatch):
    monkeypatch.setattr(Agent, "as_tool", lambda agent, description: tool(lambda: "", name="task"))
    with pytest.raises(ag.ConfigError, match="subagents"):
        GuardMiddleware(guard)
