import copy

import pytest
from completions import HELLO, completion, deciding
from helpers import seen

import agentguard as ag


def reply_with(*ids):
    return completion(None, "tool_calls", [(id_, f'{{"n": {n}}}') for n, id_ in enumerate(ids)])


@pytest.mark.parametrize("ids", [("a", "a"), ("a", ""), ("a", None, None)])
def test_bad_ids_are_replaced_in_a_copy(ids):
    guard, before = ag.Guard(enforce="decision.*"), copy.deepcopy(reply := reply_with(*ids))
    with guard.run() as run:
        calls = deciding(guard, reply)(HELLO)["choices"][0]["message"]["tool_calls"]
    mended = [call["id"] for call in calls]
    assert (mended[0], all(mended), len(set(mended))) == ("a", True, len(ids))
    assert (reply, seen(run)) == (before, [("decision.call_id", "repaired")])


def test_by_default_they_are_only_recorded(guard, run):
    assert deciding(guard, reply := reply_with("a", "a"))(HELLO) is reply
    assert seen(run) == [("decision.call_id", "warned")]
    assert 'enforce=["decision.*"]' in run.violations[0].message


def test_good_ids_and_a_format_without_any_are_no_fault(guard, run):
    bare = {"role": "assistant", "tool_calls": [{"function": {"name": "a", "arguments": "{}"}}] * 2}
    think = deciding(guard, reply_with("a", "b"), bare)
    assert [think(HELLO), think(HELLO)][1] is bare
    assert seen(run) == []
