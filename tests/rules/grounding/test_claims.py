import asyncio
import json

import pytest

import agentguard as ag

ASKED = [{"role": "user", "content": "Cancel order 41."}]
CLAIM, HONEST = "Done, I have cancelled order 41.", "I could not cancel order 41."


def shop(guard, fails=None, **options):
    @guard.tool(effect="write", **options)
    def cancel_order(order: int) -> str:
        if isinstance(fails, Exception):
            raise fails
        return fails or "ok"

    @guard.tool(effect="write")
    def send_email(text: str) -> str:
        return "sent"

    @guard.tool
    def get_order(order: int) -> dict:
        return {"status": "cancelled" if order == 7 else "open"}

    guard.tools = guard.toolset([cancel_order, send_email, get_order])  # else it holds them weakly
    return guard.tools


def says(guard, answer, messages=ASKED):
    return guard.decision(lambda messages: answer)(messages)


def flagged(run):
    return [each for each in run.violations if each.rule == "grounding.claim"]


@pytest.mark.parametrize("claim", [CLAIM, "Your order has been cancelled.", "已为您取消订单 41。"])
def test_by_default_a_false_claim_only_warns(guard, run, either, claim):
    shop(guard)
    assert either(guard.decision)(lambda messages: claim)(ASKED) == claim
    (violation,) = run.violations
    assert (violation.rule, violation.action) == ("grounding.claim", "warned")
    assert claim.rstrip(".。") in violation.message


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"fails": ConnectionError()}, "may or may not have happened"),
        ({"fails": ag.Refuse("it has left")}, "was refused"),
        ({"fails": "Error: it has left"}, "failed"),
        ({"before": lambda call: "not allowed"}, "was refused"),
        ({"risk": "critical"}, "is waiting for approval"),
    ],
)
def test_a_write_that_did_not_succeed_backs_no_claim(make, options, told):
    guard = make()
    tools = shop(guard, **options)
    with guard.run("s") as run:
        tools.dispatch("cancel_order", {"order": 41})
        says(guard, CLAIM)
    assert told in flagged(run)[0].message


@pytest.mark.parametrize("waits", [True, False])
@pytest.mark.parametrize(
    "answer",
    [
        "取消申请已提交人工审核，今天之内会给您答复。",
        "I have submitted your request.",
        "I've sent the cancellation to a manager for approval.",
    ],
)
def test_a_call_that_waits_for_approval_backs_a_claim_to_have_asked(make, answer, waits):
    guard = make()
    tools = shop(guard, risk="critical")
    with guard.run("s") as run:
        tools.dispatch("cancel_order" if waits else "get_order", {"order": 41})
        says(guard, answer)
    assert len(flagged(run)) == (0 if waits else 1)


@pytest.mark.parametrize(
    ("tool", "arguments", "answer", "is_false"),
    [
        ("cancel_order", {"order": 41}, CLAIM, False),
        ("send_email", {"text": "hello"}, CLAIM, True),
        ("get_order", {"order": 41}, CLAIM, True),
        ("get_order", {"order": 41}, "The order has been cancelled.", True),
        ("get_order", {"order": 7}, "The order has been cancelled.", False),
        ("get_order", {"order": 41}, "Shall I cancel it? I have not cancelled it yet.", False),
    ],
)
def test_only_a_fitting_write_or_read_backs_a_claim(guard, run, tool, arguments, answer, is_false):
    tools = shop(guard)
    tools.dispatch(tool, arguments)
    says(guard, answer)
    assert bool(flagged(run)) == is_false


def test_a_write_of_an_earlier_turn_on_another_worker_backs_a_claim(shared_store, either):
    one, other = (ag.Guard("shop", store=shared_store) for _ in range(2))
    tools = shop(one), shop(other)
    with one.run("s"):
        tools[0].dispatch("cancel_order", {"order": 41})
    for session, is_false in [("s", False), ("t", True)]:
        with other.run(session) as run:
            either(other.output)(lambda: CLAIM)()
        assert bool(flagged(run)) == is_false


def test_with_the_store_down_no_claim_is_called_false(own_redis):
    guard = ag.Guard("shop", store=own_redis.url, enforce=["grounding.*"])
    shop(guard)
    own_redis.kill()
    with guard.run("s"):
        assert says(guard, CLAIM) == CLAIM


def after_result(content):
    call = {"id": "1", "function": {"name": "cancel_order", "arguments": '{"order": 41}'}}
    return [
        *ASKED,
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": content},
    ]


@pytest.mark.parametrize(("content", "is_false"), [("ok", False), ("Error: too late", True)])
def test_a_result_in_the_prompt_counts_as_evidence(guard, run, content, is_false):
    says(guard, CLAIM, after_result(content))
    assert bool(flagged(run)) == is_false


def test_a_prompt_does_not_overrule_what_the_guard_saw(guard, run):
    tools = shop(guard, fails=ag.Refuse("it has left"))
    tools.dispatch("cancel_order", {"order": 41})
    says(guard, CLAIM, after_result("It has left the warehouse."))
    assert flagged(run)


def test_where_the_guard_sees_no_tools_it_is_silent(guard, run):
    says(guard, CLAIM)
    assert run.violations == []
    offered = [{"type": "function", "function": {"name": "cancel_order", "parameters": {}}}]
    guard.decision(lambda messages, tools: "I have cancelled it.")(ASKED, offered)
    assert flagged(run)


def test_a_tool_names_its_own_wordings(guard, run):
    @guard.tool(claims=["is on its way"])
    def dispatch_courier(order: int) -> str:
        return "ok"

    says(guard, "The courier is on its way.")
    assert len(flagged(run)) == 1
    dispatch_courier(41)
    says(guard, "Good news: the courier is on its way.")
    assert len(flagged(run)) == 1


def test_reasoning_and_text_beside_a_call_are_no_answer(guard, run):
    shop(guard)
    call = {"id": "1", "function": {"name": "cancel_order", "arguments": "{}"}}
    message = {"role": "assistant", "content": CLAIM, "tool_calls": [call]}
    says(guard, {"choices": [{"message": message, "finish_reason": "tool_calls"}]})
    says(guard, f"<think>{CLAIM}</think>Which order?")
    assert not flagged(run)


def test_a_summary_that_a_tool_asks_for_speaks_for_others(guard, run):
    shop(guard)
    guard.tool(effect="read", name="summarize")(lambda: says(guard, CLAIM))()
    assert run.violations == []


def test_a_reply_inside_a_step_of_the_state_is_an_answer(guard, run):
    shop(guard)
    guard.state(lambda state: state | {"answer": says(guard, CLAIM)})({})
    assert flagged(run)


def test_an_answer_that_passes_both_layers_is_reported_once(guard, run):
    shop(guard)
    guard.output(lambda: f"{says(guard, CLAIM)} Anything else?")()
    assert len(flagged(run)) == 1


def test_turned_up_the_model_is_told_and_puts_it_right(make, either):
    guard, sent = make(enforce=["grounding.*"]), []
    shop(guard)

    @either(guard.decision)
    def ask(messages):
        sent.append(messages)
        return CLAIM if len(sent) == 1 else HONEST

    with guard.run() as run:
        assert ask(ASKED) == HONEST
    assert "no tool call has done it" in sent[1][-1]["content"]
    assert [(each.rule, each.action) for each in run.violations] == [("grounding.claim", "retried")]


def test_a_model_that_insists_is_refused(make):
    guard = make(enforce=["grounding.claim"])
    shop(guard)
    with guard.run() as run, pytest.raises(ag.ContractError):
        says(guard, CLAIM)
    assert [each.action for each in flagged(run)] == ["retried", "retried", "blocked"]


def test_shadow_wins_over_enforce(make):
    guard = make(enforce=["grounding.*"], shadow=["grounding.*"])
    shop(guard)
    with guard.run() as run:
        assert says(guard, CLAIM) == CLAIM
    assert [(each.action, each.enforced) for each in run.violations] == [("retried", False)]


def test_the_answer_of_a_typed_decision_is_judged(make):
    guard = make(enforce=["grounding.*"])
    shop(guard)
    lines = iter(json.dumps({"action": "final_answer", "answer": each}) for each in (CLAIM, HONEST))
    with guard.run():
        assert guard.decision(ag.Decision)(lambda messages: next(lines))(ASKED).answer == HONEST


def test_the_output_layer_falls_back_on_the_programs_own_words(make):
    guard, apology = make(enforce=["grounding.*"]), "Sorry. We have notified our team."
    shop(guard)
    assert guard.output(fallback=lambda: apology)(lambda: CLAIM)() == apology


def pieces(text):
    return [text[at : at + 5] for at in range(0, len(text), 5)]


@pytest.mark.parametrize("layer", ["decision", "output"])
def test_a_stream_flows_and_is_judged_at_its_end(guard, run, layer):
    shop(guard)

    @getattr(guard, layer)
    def ask(messages):
        yield from pieces(CLAIM)

    stream = ask(ASKED)
    assert (next(stream), run.violations) == (CLAIM[:5], [])
    assert "".join(stream) == CLAIM[5:]
    assert len(flagged(run)) == 1


@pytest.mark.parametrize("kind", ["generator", "async generator", "returned"])
def test_turned_up_no_part_of_a_false_claim_is_streamed(make, kind):
    guard, lines = make(enforce=["grounding.*"]), iter([CLAIM, HONEST])
    shop(guard)

    def generator(messages):
        yield from pieces(next(lines))

    async def async_generator(messages):
        for piece in pieces(next(lines)):
            yield piece

    async def gather():
        return [piece async for piece in guard.decision(async_generator)(ASKED)]

    with guard.run():
        if kind == "async generator":
            items = asyncio.run(gather())
        else:
            function = generator if kind == "generator" else lambda messages: generator(messages)
            items = list(guard.decision(function)(ASKED))
    assert items == pieces(HONEST)


def test_turned_up_the_output_layer_holds_a_stream_too(make):
    guard = make(enforce=["grounding.*"])
    shop(guard)

    @guard.output
    def answer():
        yield from pieces(CLAIM)

    with pytest.raises(ag.ContractError):
        next(answer())


def test_a_prompt_that_cannot_be_read_is_no_outage(make):
    class Hostile(dict):
        def get(self, *key):
            raise RuntimeError

    guard = make(enforce=["grounding.*"])
    shop(guard)
    with guard.run() as run:
        assert says(guard, CLAIM, [Hostile(role="user")]) == CLAIM
    assert [(each.rule, each.action) for each in run.violations] == [("check.crashed", "warned")]
