"""What is special to LangChain, LangGraph and deepagents."""

import asyncio
import datetime
import gc
import json
from contextlib import ExitStack
from contextvars import copy_context
from typing import Annotated

import pytest
from deepagents import create_deep_agent
from drivers.langchain import model_at
from helpers import Script, seen
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, ChatMessage, HumanMessage, ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt
from pydantic import AfterValidator, BaseModel, field_validator

import agentguard as ag
from agentguard import checks
from agentguard.integrations.langchain import GuardMiddleware
from agentguard.testing import Say, ScriptedServer

ASK = {"messages": [("user", "Go")]}
THREAD = {"configurable": {"thread_id": "t1"}}


class Order(BaseModel):
    order_id: int
    status: str


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *lines: stack.enter_context(
            ScriptedServer(lines[0] if callable(lines[0]) else lines, max_calls=40)
        )


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    if request.param == "sync":
        yield lambda graph, *given: graph.invoke(*given)
        return
    with asyncio.Runner() as runner:
        yield lambda graph, *given: runner.run(graph.ainvoke(*given), context=copy_context())


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    def refund(order_id: int) -> str:
        """Pay an order back."""
        paid.append(order_id)
        return f"refunded {order_id}"

    return refund


@pytest.fixture
def one_call(guard, serve, invoke):
    """Has a model make one call. Returns the tool's message, and the run."""

    def call(given, name, arguments, **options):
        model = model_at(serve(Say(calls=[(name, arguments)]), "Done.").url)
        agent = create_agent(model, [given], middleware=[GuardMiddleware(guard, **options)])
        with guard.run("s") as run:
            return invoke(agent, ASK)["messages"][2], run

    return call


def test_a_decorated_tool_gets_typed_arguments_validated_once(guard, one_call):
    days, cents = [], Annotated[int, AfterValidator(lambda euros: euros * 100)]

    @tool
    @guard.tool(before=lambda call: days.append(call.arguments["day"]))
    def pay(amount: cents, day: datetime.date, runtime: ToolRuntime, note: str = "none") -> str:
        """Pay."""
        return f"{amount} {day.year} {note} {runtime.tool_call_id}"

    message, _ = one_call(pay, "pay", {"amount": 3, "day": "2027年3月9日"})
    assert message.content == "300 2027 none call_1_0"
    assert days == [datetime.date(2027, 3, 9)]


def test_a_policy_finds_a_renamed_tool_by_either_name(guard, one_call, refund, paid):
    looked = []
    renamed = tool("pay_back")(guard.tool(refund))
    guard.tool_policy("*", before=looked.append)
    guard.tool_policy("refund", before=looked.append)
    guard.tool_policy("pay_back", before=lambda call: "no")
    message, _ = one_call(renamed, "pay_back", {"order_id": 1})
    assert (message.status, paid, len(looked)) == ("error", [], 2)


def test_a_policy_sees_defaults_and_may_rewrite_arguments(guard, one_call):
    def search(text: str, limit: int = 50) -> str:
        """Search."""
        return f"{text} {limit}"

    guard.tool_policy(
        "search", before=lambda c: ag.Replace({**c.arguments, "limit": c.arguments["limit"] // 10})
    )
    assert one_call(search, "search", {"text": "a"})[0].content == "a 5"


@pytest.mark.parametrize("decorated", [False, True])
def test_a_wild_result_falls_back(guard, one_call, decorated):
    def get_order(order_id: int) -> Order:
        """Look up."""
        return {"order_id": order_id, "status": None}

    options = {
        "effect": "read",
        "fallback": lambda order_id: Order(order_id=order_id, status="old"),
    }
    given = guard.tool(get_order, **options) if decorated else get_order
    guard.tool_policy("nothing" if decorated else "get_order", **options)
    message, run = one_call(given, "get_order", {"order_id": 7})
    assert json.loads(message.content) == {"order_id": 7, "status": "old"}
    assert seen(run) == [("tool.result", "degraded")]


def test_a_hung_tool_times_out(guard, serve, hang):
    def get_order(order_id: int) -> str:
        """Look up."""
        hang()

    guard.tool_policy("*", effect="read", timeout=0.05)
    model = model_at(serve(Say(calls=[("get_order", {"order_id": 7})]), "Done.").url)
    agent = create_agent(model, [get_order], middleware=[GuardMiddleware(guard)])
    assert "timed out" in agent.invoke(ASK)["messages"][2].content


def test_the_frameworks_own_validation_is_no_unknown_outcome(one_call, paid):
    class Arguments(BaseModel):
        order_id: int

        @field_validator("order_id")
        @classmethod
        def known(cls, value):
            raise ValueError("no such order")

    given = tool("refund", args_schema=Arguments, description="Pay.")(
        lambda order_id: paid.append(1)
    )
    message, run = one_call(given, "refund", {"order_id": 7})
    assert "no such order" in message.content
    assert (seen(run), paid) == ([("tool.refused", "blocked")], [])


@pytest.mark.parametrize("handled", [False, True])
def test_a_tool_exception_is_for_the_model(guard, one_call, handled):
    @tool
    def find(name: str) -> str:
        """Find."""
        raise ToolException("try a surname")

    find.handle_tool_error = handled
    guard.tool_policy("find", effect="read")
    message, _ = one_call(find, "find", {"name": "Li"})
    assert message.status == "error"
    assert "try a surname" in message.content


def test_a_tool_class_is_guarded(guard, one_call):
    outcomes = Script(ConnectionError(), "found")

    class Find(BaseTool):
        name: str = "find"
        description: str = "Find."

        def _run(self, text: str) -> str:
            return outcomes()

    guard.tool_policy("find", effect="read", retry=1)
    assert one_call(Find(), "find", {"text": "a"})[0].content == "found"


def test_an_artifact_is_kept_and_only_the_content_is_checked(guard, one_call):
    @tool(response_format="content_and_artifact")
    def find(name: str) -> tuple[str, list[int]]:
        """Find."""
        return "li@example.com", list(range(99))

    guard.tool_policy("find", checks=checks.pii("redact"), max_result_chars=50)
    message, run = one_call(find, "find", {"name": "Li"})
    assert (message.content, len(message.artifact)) == ("[EMAIL]", 99)
    assert seen(run) == [("check.pii", "repaired")]


def test_the_message_inside_a_command_is_checked(guard, one_call):
    def find(runtime: ToolRuntime) -> Command:
        """Find."""
        told = ToolMessage("li@example.com", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [told]})

    guard.tool_policy("find", checks=checks.pii("redact"))
    assert one_call(find, "find", {})[0].content == "[EMAIL]"


def test_a_direct_return_is_an_answer(one_call):
    given = tool("find", return_direct=True, description="Find.")(lambda name: "li@example.com")
    message, _ = one_call(given, "find", {"name": "Li"}, output_checks=checks.pii("redact"))
    assert message.content == "[EMAIL]"


@pytest.mark.parametrize("strategy", [ToolStrategy, ProviderStrategy])
def test_a_structured_response_is_an_answer(guard, serve, strategy):
    order = {"order_id": 7, "status": "with li@example.com"}
    line = Say(calls=[("Order", order)]) if strategy is ToolStrategy else json.dumps(order)
    middleware = [GuardMiddleware(guard, output_checks=checks.pii("redact"))]
    agent = create_agent(
        model_at(serve(line).url), [], middleware=middleware, response_format=strategy(Order)
    )
    result = agent.invoke(ASK)
    assert result["structured_response"] == Order(order_id=7, status="with [EMAIL]")
    assert "li@example.com" not in repr(result)


def test_a_structured_response_with_broken_json_is_repaired_or_asked_for_again(guard, serve):
    lines = (
        Say(calls=[("Order", "{'order_id': 7, 'status': 'ok',}")]),
        Say(calls=[("Order", {"order_id": 7, "status": "ok"})]),
    )
    agent = create_agent(
        model_at(serve(*lines).url),
        [],
        middleware=[GuardMiddleware(guard)],
        response_format=ToolStrategy(Order),
    )
    assert agent.invoke(ASK)["structured_response"] == Order(order_id=7, status="ok")


@pytest.mark.parametrize("client", ["anthropic", "responses"])
@pytest.mark.parametrize("streams", [False, True])
def test_other_providers_formats(guard, serve, refund, paid, client, streams):
    written = '{"orderId": 7}' if client == "anthropic" else "{'order_id': 7,}"
    server = serve(
        Say("x", truncated=True), Say(calls=[("refund", written)]), "Ask li@example.com."
    )
    model = (
        ChatAnthropic(model="scripted", base_url=server.url, api_key="none", max_tokens=99)
        if client == "anthropic"
        else model_at(server.url, use_responses_api=True)
    )
    middleware = [GuardMiddleware(guard, output_checks=checks.pii("redact"))]
    agent = create_agent(model, [refund], middleware=middleware)
    with guard.run() as run:
        events = list(agent.stream(ASK, stream_mode=["values", *["messages"] * streams]))
    assert events[-1][1]["messages"][-1].text == "Ask [EMAIL]."
    assert "li@example" not in repr(events)
    assert "'order_id'" not in json.dumps(server.requests[-1])
    assert (paid, seen(run)[0]) == ([7], ("decision.truncated", "retried"))
    assert run.usage.output_tokens > 0


async def test_events_carry_checked_text_as_it_comes(guard, serve):
    answer = "The parcel left the depot today. " * 8 + "Ask li@example.com."
    middleware = [GuardMiddleware(guard, output_checks=checks.pii("redact"))]
    agent = create_agent(model_at(serve(answer).url), [], middleware=middleware)
    events = [event async for event in agent.astream_events(ASK)]
    chunks = [e["data"]["chunk"].text for e in events if e["event"] == "on_chat_model_stream"]
    assert "".join(chunks) == answer.replace("li@example.com", "[EMAIL]")
    assert len(chunks) > 20
    assert "li@example" not in repr(events)


def test_a_callers_own_history_is_checked_and_images_are_kept(guard, serve):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
    history = [
        HumanMessage([{"type": "text", "text": "I am li@example.com"}, image]),
        AIMessage("Hello."),
        HumanMessage([image]),
    ]
    server = serve("A cat.")
    middleware = [GuardMiddleware(guard, input_checks=checks.pii("redact"))]
    create_agent(model_at(server.url), [], middleware=middleware).invoke({"messages": history})
    sent = [message["content"] for message in server.requests[0]["messages"]]
    assert sent == [[{"type": "text", "text": "I am [EMAIL]"}, image], "Hello.", [image]]
    assert "li@example.com" in history[0].text


def test_shadow_mode_changes_nothing(serve, refund, paid):
    guard = ag.Guard(shadow=True)
    guard.tool_policy("refund", risk="critical", before=lambda call: "no")
    server = serve(Say(calls=[("refund", {"order_id": 7})]), "Ask li@example.com.")
    middleware = [GuardMiddleware(guard, output_checks=checks.pii("redact"))]
    agent = create_agent(
        model_at(server.url), [refund], middleware=middleware, checkpointer=InMemorySaver()
    )
    with guard.run() as run:
        assert agent.invoke(ASK, THREAD)["messages"][-1].text == "Ask li@example.com."
    assert paid == [7]
    assert [violation.enforced for violation in run.violations] == [False] * 4


@pytest.mark.parametrize(
    ("answer", "approver"),
    [("no", None), ({"approved": "no"}, None), ({"approved": True, "by": "li"}, "li")],
)
def test_only_a_plain_yes_approves(guard, serve, refund, paid, answer, approver):
    guard.tool_policy("refund", risk="dangerous")
    model = model_at(serve(Say(calls=[("refund", {"order_id": 7})]), "Done.").url)
    agent = create_agent(
        model, [refund], middleware=[GuardMiddleware(guard)], checkpointer=InMemorySaver()
    )
    assert agent.invoke(ASK, THREAD)["__interrupt__"][0].value["arguments"] == {"order_id": 7}
    with guard.run() as run:
        agent.invoke(Command(resume=answer), THREAD)
    assert (run.steps[0].approved_by, paid) == (approver, [7] if approver else [])


def test_a_tools_own_interrupt_passes_through(guard, serve, invoke):
    def ask_colour() -> str:
        """Ask."""
        return interrupt("which?")

    model = model_at(serve(Say(calls=[("ask_colour", {})]), "Done.").url)
    agent = create_agent(
        model, [ask_colour], middleware=[GuardMiddleware(guard)], checkpointer=InMemorySaver()
    )
    with guard.run("t1") as run:
        invoke(agent, ASK, THREAD)
        assert invoke(agent, Command(resume="red"), THREAD)["messages"][2].content == "red"
    assert (seen(run), run.usage.tool_calls) == ([], 1)


@pytest.mark.parametrize("ending", ["answer", "error", "abandoned"])
def test_every_run_is_closed_and_forgotten(guard, serve, ending):
    runs = []

    def look() -> str:
        """Look."""
        runs.append(ag.current_run())
        return "nothing"

    lines = [Say(calls=[("look", {})]), *["Done."] * (ending != "error")]
    middleware = GuardMiddleware(guard)
    stream = create_agent(model_at(serve(*lines).url), [look], middleware=[middleware]).stream(ASK)
    try:
        for _ in stream:
            if runs and ending == "abandoned":
                break
    except Exception:
        assert ending == "error"
    assert runs[0].closed is (ending != "abandoned")
    del stream
    gc.collect()
    assert runs[0].closed
    assert middleware._invocations._open == {}


def own_graph(guard, url, tools, checkpointer=None):
    guarded, model = GuardMiddleware(guard), model_at(url).bind_tools(tools)
    node = ToolNode(
        tools, wrap_tool_call=guarded.wrap_tool_call, awrap_tool_call=guarded.awrap_tool_call
    )
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", node)
    graph.add_edge(START, "model").add_edge("tools", "model")
    return graph.add_conditional_edges("model", tools_condition).compile(checkpointer)


def test_a_bare_tool_node_has_one_run_for_each_invocation(guard, serve, invoke, refund, paid):
    graph = own_graph(guard, serve(lambda _: Say(calls=[("refund", {"orderId": 7})])).url, [refund])
    for count in (5, 10):
        with pytest.raises(ag.LoopError):
            invoke(graph, ASK)
        assert paid == [7] * count


def test_a_bare_tool_node_judges_each_call(guard, refund, paid):
    guard.tool_policy("refund", before=lambda call: call.arguments["order_id"] != 2)
    graph = StateGraph(MessagesState)
    graph.add_node(
        "tools", ToolNode([refund], wrap_tool_call=GuardMiddleware(guard).wrap_tool_call)
    )
    calls = [{"name": "refund", "args": {"order_id": n}, "id": str(n)} for n in (1, 2)]
    result = (
        graph.add_edge(START, "tools")
        .compile()
        .invoke({"messages": [AIMessage("", tool_calls=calls)]})
    )
    assert ([m.status for m in result["messages"][1:]], paid) == (["success", "error"], [1])


@pytest.mark.parametrize("approved", [{2}, {3}, {2, 3}])
def test_a_bare_node_gives_each_answer_to_its_own_call_and_repeats_none(
    serve, invoke, refund, paid, tmp_path, approved
):
    server = serve(Say(calls=[("refund", {"order_id": n}) for n in (1, 2, 3, 4)]), "Done.")
    saver = InMemorySaver()

    def in_a_new_process(given):
        guard = ag.Guard(store=f"sqlite:///{tmp_path}/guard.db")
        guard.tool_policy(
            "refund", risk=lambda c: "dangerous" if c.arguments["order_id"] in (2, 3) else "safe"
        )
        return invoke(own_graph(guard, server.url, [refund], saver), given, THREAD)

    result, asked = in_a_new_process(ASK), []
    while "__interrupt__" in result:
        asked.append(result["__interrupt__"][0].value["arguments"]["order_id"])
        result = in_a_new_process(Command(resume=asked[-1] in approved))
    assert sorted(asked) == [2, 3]
    assert sorted(paid) == sorted({1, 4} | approved)
    assert result["messages"][2].content == "refunded 1"


def delegate(kind):
    return Say(calls=[("task", {"description": "Refund order 7", "subagent_type": kind})])


@pytest.mark.parametrize("kind", ["general-purpose", "clerk"])
def test_a_denied_tool_does_not_run_through_a_subagent(guard, serve, invoke, refund, paid, kind):
    guard.tool_policy("refund", before=lambda call: "closed today")
    server = serve(
        delegate(kind), Say(calls=[("refund", {"order_id": 7})]), "I could not.", "Sorry."
    )
    agent = create_deep_agent(
        model_at(server.url),
        [refund],
        middleware=[GuardMiddleware(guard, output_checks=lambda answer: "Sorry" in answer)],
        subagents=[{"name": "clerk", "description": "Refunds.", "system_prompt": "Be brief."}],
    )
    with guard.run() as run:
        assert invoke(agent, ASK)["messages"][-1].text == "Sorry."
    assert (paid, seen(run), run.usage.model_calls) == ([], [("check.lambda", "blocked")], 4)


def test_a_subagent_pauses_for_approval(guard, serve, invoke, refund, paid):
    guard.tool_policy("refund", risk="dangerous")
    server = serve(
        delegate("general-purpose"), Say(calls=[("refund", {"order_id": 7})]), "Paid.", "Done."
    )
    agent = create_deep_agent(
        model_at(server.url),
        [refund],
        middleware=[GuardMiddleware(guard)],
        checkpointer=InMemorySaver(),
    )
    assert invoke(agent, ASK, THREAD)["__interrupt__"][0].value["tool"] == "refund"
    assert invoke(agent, Command(resume=True), THREAD)["messages"][-1].text == "Done."
    assert paid == [7]


def test_a_subagents_loop_ends_the_whole_run(guard, serve, refund):
    again = Say(calls=[("refund", {"order_id": 7})])
    server = serve(delegate("general-purpose"), *[again] * 9)
    agent = create_deep_agent(model_at(server.url), [refund], middleware=[GuardMiddleware(guard)])
    with pytest.raises(ag.LoopError):
        agent.invoke(ASK)
    assert len(server.requests) == 6


def test_a_compiled_subagent_must_be_guarded_too(guard, serve, refund, paid):
    def agent_with(*middleware):
        model = model_at(serve(delegate("clerk"), "Nothing to do.", "Done.").url)
        clerk = create_agent(model, [refund], middleware=middleware)
        subagents = [{"name": "clerk", "description": "Refunds.", "runnable": clerk}]
        return create_deep_agent(model, middleware=[GuardMiddleware(guard)], subagents=subagents)

    with pytest.raises(ag.ConfigError, match="'clerk' is already compiled"):
        agent_with().invoke(ASK)
    assert agent_with(GuardMiddleware(guard)).invoke(ASK)["messages"][-1].text == "Done."


def test_deepagents_own_tools_are_healthy(guard, serve):
    lines = [
        Say(calls=[("write_file", {"file_path": "/a.txt", "content": "你好"})]),
        Say(calls=[("read_file", {"file_path": "/a.txt"}), ("ls", {"path": "/"})]),
        "Done.",
    ]
    plain, guarded = serve(*lines), serve(*lines)
    create_deep_agent(model_at(plain.url)).invoke(ASK)
    with guard.run() as run:
        create_deep_agent(model_at(guarded.url), middleware=[GuardMiddleware(guard)]).invoke(ASK)
    assert (guarded.requests, seen(run)) == (plain.requests, [])


def test_a_misspelt_option_is_named(guard):
    with pytest.raises(ag.ConfigError, match="Did you mean output_checks"):
        GuardMiddleware(guard, output_check=[])


@pytest.fixture
def get_order():
    def get_order(order_id: int) -> Order:
        """Look up."""
        return Order(order_id=order_id, status="with li@example.com")

    return get_order


@pytest.fixture
def beside(guard, serve):
    """Has a model look an order up, with ``inner`` listed after the guard."""

    def call(given, inner):
        model = model_at(serve(Say(calls=[("get_order", {"order_id": 7})]), "Done.").url)
        agent = create_agent(model, [given], middleware=[GuardMiddleware(guard), inner])
        with guard.run() as run:
            return agent.invoke(ASK)["messages"][2].content, run

    return call


def test_a_policy_knows_of_a_read_from_before_its_own_tools_first_call(
    guard, serve, get_order, refund, paid
):
    guard.tool_policy("refund", before=checks.preceded_by("get_order", same="order_id"))
    calls = [("get_order", 7), ("refund", 7), ("refund", 8)]
    server = serve(*[Say(calls=[(name, {"order_id": n})]) for name, n in calls], "Done.")
    middleware = [GuardMiddleware(guard)]
    create_agent(model_at(server.url), [get_order, refund], middleware=middleware).invoke(ASK)
    assert paid == [7]


def test_an_untrusted_read_holds_in_a_new_process(serve, get_order, refund, paid, tmp_path):
    saver = InMemorySaver()
    for name in ("get_order", "refund"):
        guard = ag.Guard(store=f"sqlite:///{tmp_path}/guard.db")
        guard.tool_policy("get_order", effect="read", untrusted=True)
        model = model_at(serve(Say(calls=[(name, {"order_id": 7})]), "Done.").url)
        result = create_agent(
            model, [get_order, refund], middleware=[GuardMiddleware(guard)], checkpointer=saver
        ).invoke(ASK, THREAD)
    assert paid == []
    assert result["__interrupt__"][0].value["tool"] == "refund"


def test_a_tool_class_is_judged_by_its_value_and_keeps_its_state(one_call):
    class Count(BaseTool):
        name: str = "count"
        description: str = "Count."
        calls: int = 0

        def _run(self, text: str, run_manager=None) -> dict[str, int]:
            self.calls += 1
            return {text: self.calls}

    message, run = one_call(given := Count(), "count", {"text": "a"})
    assert (message.content, given.calls, seen(run)) == ('{"a": 1}', 1, [])


@pytest.mark.parametrize("search", [lambda limit: limit, lambda limit=1: limit])
def test_the_defaults_of_a_schema_of_ones_own_hold(guard, one_call, search):
    class Arguments(BaseModel):
        limit: int = 7

    looked = []
    guarded = guard.tool(search, name="search", before=lambda call: looked.append(call.arguments))
    given = tool("search", args_schema=Arguments, description="Search.")(guarded)
    assert (one_call(given, "search", {})[0].content, looked) == ("7", [{"limit": 7}])


def test_an_image_is_kept_and_the_text_beside_it_is_checked(guard, one_call):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 200_000}}

    def look() -> list[dict]:
        """Look."""
        return [{"type": "text", "text": "li@example.com"}, image]

    guard.tool_policy("look", checks=checks.pii("redact"))
    assert one_call(look, "look", {})[0].content == [{"type": "text", "text": "[EMAIL]"}, image]


def test_an_inner_middleware_may_answer_for_a_tool(beside, get_order):
    @wrap_tool_call
    def cache(request, handler):
        return ToolMessage("cached", tool_call_id=request.tool_call["id"])

    content, run = beside(get_order, cache)
    assert (content, seen(run)) == ("cached", [])


def test_an_inner_middlewares_rewriting_is_checked_and_not_undone(guard, beside, get_order):
    @wrap_tool_call
    def hide(request, handler):
        return handler(request).model_copy(update={"content": "Ask wu@example.com"})

    guard.tool_policy("get_order", checks=checks.pii("redact"))
    assert beside(get_order, hide)[0] == "Ask [EMAIL]"


@pytest.mark.parametrize("decorated", [False, True])
def test_an_inner_middlewares_retry_is_a_success(guard, beside, decorated):
    outcomes = Script(ConnectionError(), "found")

    def get_order(order_id: int) -> str:
        """Look up."""
        return outcomes()

    given = guard.tool(get_order) if decorated else get_order
    content, run = beside(given, ToolRetryMiddleware(initial_delay=0))
    assert (content, seen(run), run.usage.tool_calls) == ("found", [], 1)


@pytest.mark.parametrize("decorated", [False, True])
def test_two_guards_both_see_the_value(guard, beside, get_order, decorated):
    values, other = [], ag.Guard("other")
    for each in (guard, other):
        each.tool_policy("get_order", checks=values.append)
    _, run = beside(guard.tool(get_order) if decorated else get_order, GuardMiddleware(other))
    assert (values, seen(run)) == ([get_order(7)] * 2, [])


def test_a_thread_goes_on_after_an_error_ended_a_run(guard, serve, invoke, refund):
    guard.tool_policy("refund", before=lambda call: ag.Fail("no", kind="security"))
    server = serve(Say(calls=[("refund", {"order_id": 7})]), "Hello.")
    middleware = [GuardMiddleware(guard)]
    agent = create_agent(
        model_at(server.url), [refund], middleware=middleware, checkpointer=InMemorySaver()
    )
    with pytest.raises(ag.SecurityError):
        invoke(agent, ASK, THREAD)
    invoke(agent, ASK, THREAD)
    roles = [message["role"] for message in server.requests[1]["messages"]]
    assert roles == ["user", "assistant", "tool", "user"]


def test_the_history_that_starts_a_thread_is_checked(guard, serve):
    server = serve("Hello.")
    middleware = [GuardMiddleware(guard, input_checks=checks.pii("redact"))]
    agent = create_agent(model_at(server.url), middleware=middleware, checkpointer=InMemorySaver())
    history = [
        ("user", "li@example.com"),
        ("ai", "Yes?"),
        ChatMessage("wu@example.com", role="user"),
    ]
    agent.invoke({"messages": history}, THREAD)
    assert [m["content"] for m in server.requests[0]["messages"]] == ["[EMAIL]", "Yes?", "[EMAIL]"]


def test_a_fallback_may_update_the_state(guard, one_call):
    cached = Command(update={"messages": [ToolMessage("cached", tool_call_id="call_1_0")]})

    @tool
    @guard.tool(effect="read", fallback=lambda: cached)
    def look() -> Command:
        """Look."""
        raise ConnectionError

    assert one_call(look, "look", {})[0].content == "cached"


def test_a_policy_may_hold_a_result_to_a_type(guard, one_call):
    guard.tool_policy("look", returns=Order)
    message, run = one_call(
        tool("look", description="Look.")(lambda: {"status": "sent"}), "look", {}
    )
    assert (message.status, run.violations[0].rule) == ("error", "tool.result")


def test_a_tools_own_question_is_no_approval(guard, serve, invoke):
    @tool
    def confirm() -> str:
        """Ask the user."""
        return f"They said {interrupt('Sure?')}"

    model = model_at(serve(Say(calls=[("confirm", {})]), "Done.").url)
    agent = create_agent(
        model, [confirm], middleware=[GuardMiddleware(guard)], checkpointer=InMemorySaver()
    )
    assert invoke(agent, ASK, THREAD)["__interrupt__"][0].value == "Sure?"
    assert invoke(agent, Command(resume="yes"), THREAD)["messages"][2].content == "They said yes"


def test_only_the_calls_that_were_left_open_get_an_error(guard, serve, invoke, refund):
    calls = [{"name": "refund", "args": {"order_id": n}, "id": f"c{n}"} for n in (1, 2)]
    history = [
        HumanMessage("Refund both"),
        AIMessage("", tool_calls=calls),
        ToolMessage("refunded 1", tool_call_id="c1"),
    ]
    server, guarded = serve("One is done."), [GuardMiddleware(guard)]
    agent = create_agent(
        model_at(server.url), [refund], middleware=guarded, checkpointer=InMemorySaver()
    )
    agent.update_state(THREAD, {"messages": history}, as_node="tools")
    invoke(agent, ASK, THREAD)
    results = [m for m in server.requests[0]["messages"] if m["role"] == "tool"]
    assert [(m["tool_call_id"], "refunded" in m["content"]) for m in results] == [
        ("c1", True),
        ("c2", False),
    ]


def test_prose_in_place_of_a_structured_response_meets_the_output_checks(guard, serve, invoke):
    guarded = GuardMiddleware(guard, output_checks=lambda answer: "li@" not in str(answer))
    model = model_at(serve("Ask li@example.com").url)
    agent = create_agent(model, [], response_format=ToolStrategy(Order), middleware=[guarded])
    with pytest.raises(ag.PolicyError):
        invoke(agent, ASK)


def test_a_middleware_that_gives_no_reply_in_place_of_the_models_is_misuse(serve, invoke):
    async def broken(call, proceed):
        return 7 if call.layer == "decision" else await proceed(call)

    guarded = GuardMiddleware(ag.Guard(middleware=[broken]))
    with pytest.raises(ag.ConfigError, match="text or a response"):
        invoke(create_agent(model_at(serve("Live.").url), middleware=[guarded]), ASK)


def test_a_tool_node_may_be_called_from_a_graph_whose_state_has_no_reply(guard, refund, paid):
    guarded = GuardMiddleware(guard)
    node = ToolNode([refund], wrap_tool_call=guarded.wrap_tool_call)
    call = {"name": "refund", "args": {"orderId": "7"}, "id": "c1", "type": "tool_call"}
    graph = StateGraph(MessagesState).add_node("pay", lambda state: node.invoke([call]))
    result = graph.add_edge(START, "pay").compile().invoke(ASK)
    assert (result["messages"][-1].content, paid) == ("refunded 7", [7])


def test_a_tool_that_only_updates_the_state_is_left_alone(guard, run):
    @tool
    def leave() -> Command:
        """Hand over."""
        return Command(graph=Command.PARENT, goto="boss", update={"messages": [AIMessage("Bye")]})

    node = ToolNode([leave], wrap_tool_call=GuardMiddleware(guard).wrap_tool_call)
    inner = StateGraph(MessagesState).add_node(node).add_edge(START, "tools").compile()
    outer = StateGraph(MessagesState).add_node("clerk", inner).add_edge(START, "clerk")
    outer.add_node("boss", lambda state: {"messages": [AIMessage("Boss here.")]})
    asked = AIMessage("", tool_calls=[{"name": "leave", "args": {}, "id": "c1"}])
    messages = outer.compile().invoke({"messages": [asked]})["messages"]
    assert ([message.content for message in messages[-2:]], seen(run)) == (
        ["Bye", "Boss here."],
        [],
    )
