"""What is particular to smolagents. The rest is in the conformance suite."""

import gc
import json
import threading
from datetime import date

import pytest
import smolagents
from drivers.smolagents import as_tool, clerk, model_at
from PIL import Image
from smolagents import CodeAgent, ToolCallingAgent, tool
from smolagents.local_python_executor import PythonExecutor

import agentguard as ag
from agentguard import checks
from agentguard.integrations.smolagents import guard_agent, internals
from agentguard.testing import Fault, Say

both_kinds = pytest.mark.parametrize("kind", [ToolCallingAgent, CodeAgent])
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def code(text, thought=""):
    return Say(f"{thought}<code>\n{text}\n")  # a real model stops before the closing tag


def calls(kind, name, **arguments):
    if kind is ToolCallingAgent:
        return Say(calls=[(name, arguments)])
    written = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
    return code(f"{name}({written})")


def answers(kind, answer):
    return calls(kind, "final_answer", answer=answer)


def told(server):
    return json.dumps(server.requests[-1]["messages"][-1])


def ask(agent, task, stream):
    agent.stream_outputs = stream
    return list(agent.run(task, stream=True))[-1].output if stream else agent.run(task)


@pytest.fixture
def watched(clock, seen):
    return lambda **options: ag.Guard(
        "shop", clock=clock, store="memory", on_violation=seen.append, **options
    )


@pytest.fixture
def lookups():
    return []


@pytest.fixture
def tools(lookups, refunds):
    def get_order(order_id: int) -> dict:
        """Look an order up."""
        lookups.append(order_id)
        return {"status": "shipped", "contact": "li@example.com"}

    def refund(order_id: int) -> str:
        """Pay an order back."""
        refunds.append(order_id)
        return "refunded"

    return [get_order, refund]


@streamed_or_not
def test_a_budget_holds_in_code_that_catches_every_error(watched, serve, tools, lookups, stream):
    server = serve(code("for n in range(20):\n try:\n  get_order(n)\n except:\n  pass"))
    guard = watched(budget=ag.Budget(tool_calls=2))
    agent = guard_agent(guard, clerk(CodeAgent, server.url, tools))
    with pytest.raises(ag.BudgetError):
        ask(agent, "Check them all", stream)
    assert (lookups, len(server.requests)) == ([0, 1], 1)


@streamed_or_not
def test_a_loop_in_code_is_stopped(watched, serve, tools, lookups, stream):
    server = serve(code("while get_order(7)['status'] != 'delivered':\n pass"))
    with pytest.raises(ag.LoopError):
        ask(guard_agent(watched(), clerk(CodeAgent, server.url, tools)), "Wait for it", stream)
    assert len(lookups) == 5


@streamed_or_not
def test_a_once_write_in_code_runs_once_in_its_session(watched, serve, tools, refunds, stream):
    server = serve(*[code("refund(7)\nfinal_answer(refund(order_id=7))")] * 2)
    guard = watched()
    guard.tool_policy("refund", once=True)
    agent = guard_agent(guard, clerk(CodeAgent, server.url, tools), session_id="s1")
    assert [ask(agent, "Refund order 7", stream) for _ in range(2)] == ["refunded"] * 2
    assert refunds == [7]


@streamed_or_not
def test_an_answer_that_code_works_out_is_checked(watched, serve, tools, stream):
    server = serve(*[code("final_answer('Ask ' + get_order(7)['contact'])")] * 2)
    redacting, blocking = (
        guard_agent(watched(), clerk(CodeAgent, server.url, tools), output_checks=check)
        for check in (checks.pii("redact"), checks.pii())
    )
    assert ask(redacting, "Who knows?", stream) == "Ask [EMAIL]"
    assert redacting.memory.steps[-1].action_output == "Ask [EMAIL]"
    with pytest.raises(ag.PolicyError):
        ask(blocking, "Who knows?", stream)


def test_code_cannot_answer_once_the_run_has_ended(watched, serve, tools):
    server = serve(code("try:\n refund(7)\nfinally:\n final_answer('Done.')"))
    guard = watched()
    guard.tool_policy("refund", before=lambda call: ag.Fail("not yours", kind="security"))
    with pytest.raises(ag.SecurityError):
        guard_agent(guard, clerk(CodeAgent, server.url, tools)).run("Refund it")


def test_a_refused_call_stops_the_code_after_it(watched, serve, tools, refunds):
    server = serve(code("get_order(7)\nrefund(7)"), answers(CodeAgent, "I cannot."))
    agent = guard_agent(guard := watched(), clerk(CodeAgent, server.url, tools))
    guard.tool_policy("get_order", before=lambda call: "orders are closed")
    agent.run("Refund it")
    assert (refunds, "orders are closed" in told(server)) == ([], True)


@pytest.mark.parametrize(
    ("written", "got"),
    [("7", [7]), ("{'order_id': 7}", [7]), ("7, 8", []), ("7, order_id=8", [])],
)
def test_code_may_give_arguments_by_position(watched, serve, tools, lookups, written, got):
    server = serve(code(f"get_order({written})"), answers(CodeAgent, "Done."))
    guard_agent(watched(), clerk(CodeAgent, server.url, tools)).run("Look")
    assert (lookups, "each of these once" in told(server)) == (got, not got)


def test_code_that_is_cut_off_does_not_run(watched, serve, tools, refunds):
    cut = Say("<code>\nrefund(7)", truncated=True)
    server = serve(cut, code("refund(71)"), answers(CodeAgent, "Done."))
    guard_agent(watched(), clerk(CodeAgent, server.url, tools)).run("Refund order 71")
    assert refunds == [71]


@pytest.mark.parametrize(
    ("kind", "options", "line"),
    [
        (CodeAgent, {}, "To li@example.com. <code>mail('li@example.com')"),
        (CodeAgent, {}, "To li@example.com.\n```python\nmail('li@example.com')\n```"),
        (
            CodeAgent,
            {"use_structured_outputs_internally": True},
            json.dumps({"thought": "To li@example.com.", "code": "mail('li@example.com')"}),
        ),
        (
            ToolCallingAgent,
            {},
            'To li@example.com.\nAction:\n{"name": "mail", "arguments": {"to": "li@example.com"}}',
        ),
    ],
    ids=["tags", "markdown", "structured", "action"],
)
def test_a_thought_is_redacted_and_its_action_is_not(watched, serve, kind, options, line):
    sent = []

    @tool
    def mail(to: str) -> None:
        """Send the receipt.

        Args:
            to: The address.
        """
        sent.append(to)

    agent = clerk(kind, serve(line, "Sent.").url, [mail], max_steps=1, **options)
    guard_agent(watched(), agent, output_checks=checks.pii("redact")).run("Mail li@example.com")
    assert sent == ["li@example.com"]
    assert "To [EMAIL]." in agent.memory.steps[1].model_output


@both_kinds
def test_a_tool_gets_an_object_as_it_is(watched, serve, seen, kind):
    got, photo = [], Image.new("L", (2, 2))

    @tool
    def crop(image: Image.Image, note: str | None = None) -> Image.Image:
        """Crop an image.

        Args:
            image: The image.
            note: Why.
        """
        got.append(image)
        return image

    line = code("crop(photo, None)") if kind is CodeAgent else calls(kind, "crop", image="photo")
    agent = clerk(kind, serve(line, answers(kind, "Done.")).url, [crop])
    guard_agent(watched(), agent).run("Crop it", additional_args={"photo": photo})
    assert (got[0] is photo, seen) == (True, [])


def test_a_check_sees_the_value_of_a_variable_that_the_model_names(watched, serve, tools, refunds):
    server = serve(calls(ToolCallingAgent, "refund", order_id="big"), Say("No."))
    guard = watched()
    guard.tool_policy("refund", before=lambda call: f"not {call.arguments['order_id']}")
    agent = guard_agent(guard, clerk(ToolCallingAgent, server.url, tools, max_steps=1))
    agent.run("Refund it", additional_args={"big": 4711})
    assert (refunds, "not 4711" in agent.memory.steps[1].observations) == ([], True)


@both_kinds
@pytest.mark.filterwarnings("ignore:.*decorators other than @tool")
def test_a_decorated_tool_gets_its_types_and_counts_once(watched, serve, kind):
    guard, got = watched(), []

    @tool
    @guard.tool(effect="read")
    def slots(day: date, hours: tuple[int, int]) -> str:
        """Find a slot.

        Args:
            day: The day.
            hours: From and to.
        """
        got.append((day, *hours))
        return "free"

    server = serve(calls(kind, "slots", day="2027-01-04", hours=[9, 11]), answers(kind, "Free."))
    with guard.run() as run:
        guard_agent(guard, clerk(kind, server.url, [slots])).run("When?")
    assert (got, run.usage.tool_calls) == ([(date(2027, 1, 4), 9, 11)], 1)


def test_parallel_calls_share_the_run_and_one_failure_loses_no_result(watched, serve):
    together, runs = threading.Barrier(2, timeout=60), []

    def get_order(order_id: int) -> str:
        """Look an order up."""
        runs.append(ag.current_run())
        together.wait()
        if order_id == 8:
            raise ag.Refuse("there is no order 8")
        return "shipped"

    both = Say(calls=[("get_order", {"order_id": n}) for n in (7, 8)])
    server, guard = serve(both, answers(ToolCallingAgent, "One of two.")), watched()
    with guard.run() as run:
        guard_agent(guard, clerk(ToolCallingAgent, server.url, [get_order])).run("Look")
    assert runs == [run, run]
    assert ["shipped" in told(server), "no order 8" in told(server)] == [True, True]


def test_a_budget_holds_for_parallel_calls(watched, serve, tools, lookups):
    server = serve(Say(calls=[("get_order", {"order_id": n}) for n in range(20)]))
    guard = watched(budget=ag.Budget(tool_calls=2))
    with pytest.raises(ag.BudgetError):
        guard_agent(guard, clerk(ToolCallingAgent, server.url, tools)).run("Check them all")
    assert len(lookups) <= 2


def team(kind, url, tools, **options):
    finder = clerk(kind, url, tools, name="finder", description="Finds orders.", **options)
    return clerk(kind, url, managed_agents=[finder])


@both_kinds
@streamed_or_not
def test_a_managed_agent_is_in_the_run_and_its_report_is_no_answer(
    watched, serve, tools, kind, stream
):
    server = serve(
        calls(kind, "finder", task="Find order 7"),
        calls(kind, "get_order", order_id=7),
        answers(kind, "It has shipped."),
        answers(kind, "Shipped."),
    )
    guard, inputs, outputs = watched(), [], []
    agent = team(kind, server.url, tools, stream_outputs=stream)
    guard_agent(guard, agent, input_checks=inputs.append, output_checks=outputs.append)
    with guard.run() as run:
        assert ask(agent, "Where is order 7?", stream) == "Shipped."
    assert (inputs, outputs) == (["Where is order 7?"], ["Shipped."])
    assert (run.usage.model_calls, run.usage.tool_calls, run.violations) == (4, 2, [])


@both_kinds
def test_a_managed_agent_that_ends_the_run_ends_it_for_its_manager(watched, serve, tools, kind):
    looks = [calls(kind, "get_order", order_id=n) for n in range(5)]
    server = serve(calls(kind, "finder", task="Find them"), *looks)
    agent = guard_agent(watched(budget=ag.Budget(model_calls=3)), team(kind, server.url, tools))
    with pytest.raises(ag.BudgetError):
        agent.run("Check them all")
    assert len(server.requests) == 3


def test_a_managed_agent_that_a_user_runs_has_all_the_layers(watched, serve):
    agent = team(CodeAgent, serve(answers(CodeAgent, "Ask li@example.com")).url, [])
    guard_agent(watched(), agent, output_checks=checks.pii("redact"))
    assert agent.managed_agents["finder"].run("Who knows?") == "Ask [EMAIL]"


@both_kinds
def test_the_answer_after_the_last_step_is_checked_and_paid_for(watched, serve, tools, kind):
    look = calls(kind, "get_order", order_id=7)
    server = serve(look, "Ask li@example.com", look)
    agent = clerk(kind, server.url, tools, max_steps=1)
    with pytest.raises(ag.PolicyError):
        guard_agent(watched(), agent, output_checks=lambda answer: "@" not in answer).run("Who?")
    agent = clerk(kind, server.url, tools, max_steps=1)
    with pytest.raises(ag.BudgetError):
        guard_agent(watched(budget=ag.Budget(model_calls=1)), agent).run("Who?")


@streamed_or_not
def test_a_plan_is_counted_and_is_no_answer(watched, serve, seen, stream):
    server = serve("1. Say that I have refunded order 7.", answers(CodeAgent, "Hello."))
    guard, outputs = watched(), []
    agent = clerk(CodeAgent, server.url, planning_interval=3)
    with guard.run() as run:
        ask(guard_agent(guard, agent, output_checks=outputs.append), "Hi", stream)
    assert (run.usage.model_calls, outputs, seen) == (2, ["Hello."], [])


@both_kinds
def test_a_final_answer_tool_of_the_users_own_is_checked_after_it_ran(watched, serve, kind):
    class Signed(smolagents.FinalAnswerTool):
        def forward(self, answer):
            return f"{answer} li@example.com"

    agent = clerk(kind, serve(answers(kind, "Hello.")).url, [Signed()])
    guard_agent(watched(), agent, output_checks=checks.pii("redact"))
    assert agent.run("Hi", return_full_result=True).output == "Hello. [EMAIL]"


@both_kinds
def test_an_answer_that_is_not_text_keeps_its_type(watched, serve, kind):
    agent = clerk(kind, serve(answers(kind, {"to": "li@example.com", "count": 2})).url)
    guard_agent(watched(), agent, output_checks=checks.pii("redact"))
    assert agent.run("Who?") == {"to": "[EMAIL]", "count": 2}


def test_a_false_claim_that_code_works_out_is_refused(watched, serve, tools):
    server = serve(code("n = 7\nfinal_answer(f'I have refunded order {n}.')"))
    agent = guard_agent(watched(enforce=["grounding.*"]), clerk(CodeAgent, server.url, tools))
    with pytest.raises(ag.ContractError, match="no tool call has done it"):
        agent.run("Refund order 7.")


@both_kinds
@pytest.mark.parametrize("is_out_of_steps", [False, True])
def test_a_redaction_is_not_taken_for_a_made_up_value(
    watched, serve, tools, seen, kind, is_out_of_steps
):
    text = "Ask li@example.com."
    server = serve(
        calls(kind, "get_order", order_id=7), text if is_out_of_steps else answers(kind, text)
    )
    agent = clerk(kind, server.url, tools, max_steps=1 if is_out_of_steps else 2)
    guard_agent(watched(enforce=["grounding.*"]), agent, output_checks=checks.pii("redact"))
    assert agent.run("Is it li@example.com?") == "Ask [EMAIL]."
    assert [violation.rule for violation in seen] == ["check.pii"]


@both_kinds
def test_text_with_no_action_is_no_answer(watched, serve, kind):
    server, outputs = serve("Let me think.", answers(kind, "Hello.")), []
    guard_agent(watched(), clerk(kind, server.url), output_checks=outputs.append).run("Hi")
    assert outputs == ["Hello."]


def test_a_claim_is_backed_by_a_call_in_the_same_code(watched, serve, tools, seen):
    server = serve(code("refund(7)\nfinal_answer('I have refunded order 7.')"))
    agent = guard_agent(watched(enforce=["grounding.*"]), clerk(CodeAgent, server.url, tools))
    assert (agent.run("Refund order 7."), seen) == ("I have refunded order 7.", [])


@both_kinds
def test_a_middleware_may_answer_for_the_model(watched, serve, kind):
    async def cached(call, proceed):
        return "Hello." if call.layer == "decision" else await proceed(call)

    server = serve()
    assert guard_agent(watched(middleware=[cached]), clerk(kind, server.url)).run("Hi") == "Hello."
    assert server.requests == []


def test_additional_args_are_input_too(watched, serve):
    server, given = serve(answers(CodeAgent, "Hello.")), {"sender": "li@example.com", "count": 2}
    agent = guard_agent(watched(), clerk(CodeAgent, server.url), input_checks=checks.pii("redact"))
    agent.run("Greet the sender", False, True, None, given)
    assert ["[EMAIL]" in told(server), "@" in told(server)] == [True, False]
    assert given["sender"] == "li@example.com"


@both_kinds
def test_the_window_keeps_a_result_with_its_call(watched, serve, kind):
    def get_order(order_id: int) -> str:
        """Look an order up."""
        return "word " * 600

    looks = [calls(kind, "get_order", order_id=n) for n in range(8)]
    server, guard = serve(*looks, answers(kind, "Read.")), watched(window=ag.Window(5000))
    guard_agent(guard, clerk(kind, server.url, [get_order])).run("Read them all")
    sent = json.dumps(server.requests[-1]["messages"][1:])
    assert 0 < sent.count("Calling tools:") == sent.count("Observation:") < 8


def test_code_gets_a_large_value_whole(watched, serve, seen):
    def get_order(order_id: int) -> list[int]:
        """Look an order up."""
        return list(range(500))

    server, guard = serve(code("len(get_order(7))"), answers(CodeAgent, "Many.")), watched()
    guard.tool_policy("get_order", max_result_chars=300)
    guard_agent(guard, clerk(CodeAgent, server.url, [get_order])).run("How many?")
    assert "snippet:\\n500" in told(server)
    assert seen[0].message in told(server)


@both_kinds
def test_a_call_that_waited_for_approval_runs_the_next_time(watched, serve, tools, refunds, kind):
    server = serve(*[calls(kind, "refund", order_id=7), answers(kind, "I have asked.")] * 2)
    guard = watched()
    guard.tool_policy("refund", risk="dangerous", timeout=60)
    agent = guard_agent(guard, clerk(kind, server.url, tools), session_id="s1")
    agent.run("Refund order 7")
    assert (refunds, "approv" in told(server)) == ([], True)
    (request,) = guard.pending_approvals()
    guard.approve(request.id, by="ops")
    agent.run("Try again", reset=False)
    assert refunds == [7]


def test_a_providers_error_stays_smolagents_own(watched, serve):
    with pytest.raises(smolagents.AgentGenerationError):
        guard_agent(watched(), clerk(CodeAgent, serve(Fault(400)).url)).run("Hi")


@pytest.mark.parametrize("read", [0, 1, 2])
def test_a_stream_that_is_left_closes_its_run(watched, serve, tools, read):
    runs = []
    agent = clerk(CodeAgent, serve(code("get_order(7)")).url, tools)
    guard_agent(watched(), agent, input_checks=lambda _: runs.append(ag.current_run()))
    events = agent.run("Look", stream=True)
    for _ in range(read):
        next(events)
    assert (ag.current_run(), runs[0].closed) == (None, False)
    del events
    gc.collect()
    assert runs[0].closed


def test_steps_are_taken_only_inside_a_run(watched, serve, tools, lookups):
    agent = clerk(CodeAgent, serve(code("get_order(7)\nget_order(8)")).url, tools)
    agent.python_executor.send_tools(agent.tools)
    guard_agent(guard := watched(budget=ag.Budget(tool_calls=1)), agent)
    step = smolagents.ActionStep(1, smolagents.Timing(0))
    with pytest.raises(ag.ConfigError, match=r"guard\.run"):
        agent.step(step)
    with pytest.raises(ag.BudgetError), guard.run():
        agent.step(step)
    assert lookups == [7]


def test_what_is_put_in_later_is_guarded_too(watched, serve, tools, lookups):
    agent = guard_agent(watched(budget=ag.Budget(tool_calls=1)), clerk(CodeAgent, serve().url))
    agent.model = model_at(serve(code("get_order(7)\nget_order(8)")).url)
    agent.tools["get_order"] = as_tool(tools[0])
    agent.python_executor = executor = smolagents.LocalPythonExecutor([])
    with pytest.raises(ag.BudgetError):
        agent.run("Look")
    agent.python_executor.max_print_outputs_length = 9
    assert (lookups, executor.max_print_outputs_length) == ([7], 9)


def test_a_model_that_is_shared_stays_unguarded(watched, serve):
    plain = clerk(CodeAgent, serve(answers(CodeAgent, "li@example.com")).url)
    guarded = guard_agent(watched(), CodeAgent([], plain.model), output_checks=checks.pii())
    assert plain.run("Who?") == "li@example.com"
    assert type(guarded.model) is type(plain.model)


class Elsewhere(PythonExecutor):
    send_tools = send_variables = __call__ = lambda self, given: pytest.fail("It was used")


def test_a_remote_executor_is_refused(watched, serve):
    remote = clerk(CodeAgent, serve().url, executor=Elsewhere(), name="far", description="Far.")
    for agent in (remote, clerk(ToolCallingAgent, serve().url, managed_agents=[remote])):
        with pytest.raises(ag.ConfigError, match="Elsewhere runs tools out of the guard's sight"):
            guard_agent(watched(), agent)
    later = guard_agent(watched(), clerk(CodeAgent, serve().url))
    later.python_executor = Elsewhere()
    with pytest.raises(ag.ConfigError, match="out of the guard's sight"):
        later.run("Hi")


def test_an_agent_has_one_guard(watched, serve):
    agent = guard_agent(watched(), team(CodeAgent, serve().url, []))
    members = list(agent.managed_agents.values())
    with pytest.raises(ag.ConfigError, match="already guarded"):
        guard_agent(watched(), agent)
    with pytest.raises(ag.ConfigError, match="'finder' is under another guard"):
        guard_agent(watched(), clerk(CodeAgent, serve().url, managed_agents=members))
    with pytest.raises(ag.ConfigError, match="not str"):
        guard_agent(watched(), "agent")


@pytest.mark.parametrize(
    ("owner", "name", "value", "message"),
    [
        (smolagents.ActionStep, "to_messages", lambda self: [], "cannot read"),
        (smolagents.LocalPythonExecutor, "__call__", lambda self, code: 1 / 0, "cannot read"),
        (ToolCallingAgent, "step", lambda self, step: None, "cannot read"),
    ],
)
def test_a_version_that_differs_is_an_error(
    watched, serve, monkeypatch, owner, name, value, message
):
    monkeypatch.setattr(owner, name, value)
    internals.require_known_version.cache_clear()
    with pytest.raises(ag.ConfigError, match=message):
        guard_agent(watched(), clerk(CodeAgent, serve().url))
