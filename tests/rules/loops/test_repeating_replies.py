"""A reply or its reasoning that only repeats itself."""

import pytest
from completions import HELLO, chunk, chunks, completion, deciding
from helpers import seen

import agentguard as ag

RULE, AGAIN = "decision.repetition", "Let me look into that. " * 300
THINKING = [*[chunk(reasoning_content="Wait. ")] * 1000, *chunks("Done.")]


def test_by_default_it_is_only_recorded(guard, run):
    assert deciding(guard, AGAIN)(HELLO) == AGAIN
    assert list(deciding(guard, THINKING)(HELLO)) == THINKING
    assert seen(run) == [(RULE, "warned")] * 2


def test_turned_up_a_reply_is_asked_for_again_without_being_quoted():
    think = deciding(ag.Guard(enforce="decision.*"), completion(AGAIN), good := completion("Yes."))
    assert think(HELLO) is good
    assert [message["role"] for message in think.sent[1][0]] == ["user", "user"]


def test_and_a_stream_of_reasoning_is_stopped():
    received = []
    with pytest.raises(ag.ContractError, match="reasoning"):
        received.extend(deciding(ag.Guard(enforce="decision.*"), THINKING)(HELLO))
    assert len(received) < 800


def test_reasoning_that_came_to_an_answer_is_not_paid_for_twice():
    guard, reply = ag.Guard(enforce="decision.*"), completion("Yes.")
    reply["choices"][0]["message"]["reasoning_content"] = AGAIN
    with guard.run() as run:
        assert deciding(guard, reply)(HELLO) is reply
    assert seen(run) == [(RULE, "warned")]


def test_a_typed_value_may_repeat_itself_and_so_may_any_reply_with_loops_off():
    zeros = [0] * 3000
    assert deciding(ag.Guard(enforce="decision.*"), str(zeros), spec=list[int])(HELLO) == zeros
    assert deciding(ag.Guard(enforce="decision.*", loops=False), AGAIN)(HELLO) == AGAIN
