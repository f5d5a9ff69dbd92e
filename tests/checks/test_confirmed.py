import pytest

import agentguard as ag
from agentguard import checks

ASKS = "I will refund $1,200.00 for order ORD-41. Shall I go ahead?"
REFUND = {"order": "ORD-41", "amount": 1200}


class Agent:
    def __init__(self, guard, *named, **options):
        self.guard, self.refunded, self.results = guard, [], []

        @guard.tool(before=checks.confirmed(*named), **options)
        def refund(order: str, amount: float, reason: str = "no longer needed") -> str:
            self.refunded.append(order)
            return "ok"

        self.tools = guard.toolset([refund])

        @guard.input
        @guard.output(checks=checks.forbid("secret"))
        def turn(message: str, session_id: str, answer, calls) -> str:
            self.results = [self.tools.dispatch("refund", each) for each in calls]
            return answer

        self._turn = turn

    def turn(self, message, answer="Anything else?", calls=(), session="s"):
        self._turn(message, session, answer, calls)
        return [each.ok for each in self.results]


@pytest.mark.parametrize("yes", ["Yes, please.", "好的，确认"])
def test_a_yes_on_another_worker_admits_one_call(shared_store, yes):
    one, other = (Agent(ag.Guard("shop", store=shared_store)) for _ in range(2))
    assert one.turn("Refund ORD-41.", ASKS, [REFUND]) == [False]
    assert "naming ORD-41, 1200," in one.results[0].content
    assert other.turn(yes, calls=[REFUND, REFUND]) == [True, False]
    assert one.turn(yes, calls=[REFUND]) == [False]
    assert (one.refunded, other.refunded) == ([], ["ORD-41"])


@pytest.mark.parametrize(
    ("reply", "call"),
    [
        ("No.", REFUND),
        ("Yes, but only half.", REFUND),
        ("不要", REFUND),
        ("Yes.", REFUND | {"amount": 120}),
        ("Yes.", REFUND | {"amount": 200}),
        ("Yes.", REFUND | {"order": "ORD-4"}),
    ],
)
def test_anything_but_a_yes_to_this_call_is_refused(make, reply, call):
    agent = Agent(make())
    agent.turn("Refund ORD-41.", ASKS)
    assert agent.turn(reply, calls=[call]) == [False]


def test_a_yes_is_to_the_latest_answer_of_its_own_session(make):
    agent = Agent(make())
    agent.turn("Refund ORD-41.", ASKS)
    assert agent.turn("Yes.", calls=[REFUND], session="other") == [False]
    agent.turn("What time is it?", "Noon. Do you want the weather?")
    assert agent.turn("Yes.", calls=[REFUND]) == [False]


def test_an_answer_that_the_user_never_saw_cannot_be_agreed_to(make):
    agent = Agent(make())
    with pytest.raises(ag.PolicyError):
        agent.turn("Refund ORD-41.", f"{ASKS} It is secret.")
    assert agent.turn("Yes.", calls=[REFUND]) == [False]


def test_only_the_named_arguments_need_to_be_in_the_answer(make):
    agent = Agent(make(), "order")
    agent.turn("Refund it.", "Shall I refund ORD-41?")
    assert agent.turn("Yes.", calls=[REFUND]) == [True]
    with pytest.raises(ag.ConfigError, match="ordr"):
        Agent(make(), "ordr")


def test_a_call_that_never_ran_leaves_the_yes_unused(make):
    verdicts = iter([False, True])
    agent = Agent(make(approver=lambda request: next(verdicts)), risk="critical")
    agent.turn("Refund ORD-41.", ASKS)
    assert agent.turn("Yes.", calls=[REFUND, REFUND]) == [False, True]


def test_without_the_input_layer_it_refuses_whatever_the_prompt_says(make):
    agent = Agent(guard := make())
    messages = [{"role": "assistant", "content": ASKS}, {"role": "user", "content": "Yes."}]
    with guard.run("s"):
        guard.decision(lambda messages: "Very well.")(messages)
        assert "no message of the user's" in agent.tools.dispatch("refund", REFUND).content


def test_with_no_output_layer_the_models_reply_is_the_answer(make):
    agent = Agent(guard := make())
    with guard.run():
        guard.decision(lambda messages: ASKS)([{"role": "user", "content": "Refund ORD-41."}])
        guard.input(lambda message: None)("Yes.")
        assert agent.tools.dispatch("refund", REFUND).ok
