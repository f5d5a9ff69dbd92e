"""Which sequences of tool calls are loops."""

import itertools

import pytest
from helpers import Script, seen, within
from pydantic import Field

import agentguard as ag


def stopped_at(guard, calls, **options):
    """Dispatch each (argument, outcome); return how many ran before a LoopError, or None."""
    body = Script(*(outcome for _, outcome in calls))
    tools = guard.toolset([guard.tool(lambda key: body(), name="t", effect="read", **options)])
    with guard.run():
        try:
            for key, _ in calls:
                tools.dispatch("t", {"key": key})
        except ag.LoopError:
            return body.count
    return None


def test_the_third_repeat_warns_the_model_and_the_fifth_raises(guard, run):
    tools = guard.toolset([guard.tool(lambda a, b: {"rows": [1]}, name="t", effect="read")])
    spellings = ['{"a": 1, "b": [2]}', '{"b":[2],"a":1}'] * 2
    warned = ["Warning" in tools.dispatch("t", text).content for text in spellings]
    assert warned == [False, False, True, True]
    with pytest.raises(ag.LoopError):
        tools.dispatch("t", spellings[0])
    assert seen(run) == [("loop.repeat", "warned"), ("loop.repeat", "blocked")]


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([(1, n) for n in range(30)], None),
        ([(n, "same") for n in range(30)], None),
        ([(key, 0) for key in "aaaabaaaacaaaa"], None),
        ([(key, 0) for key in "ab" * 9], 6),
        ([(key, 0) for key in "xabc" + "abc" * 9], 10),
        ([(key, 0) for key in "aabc" * 9], 12),
        ([(key, 0) for key in "abcde" * 9], None),
        ([(key, n) for n, key in enumerate("ab" * 9)], None),
        ([(n, KeyError("same")) for n in range(30)], 10),
        ([(n, ag.Refuse("same")) for n in range(30)], 10),
        ([(n, KeyError(n)) for n in range(30)], None),
        ([(n, KeyError("same") if n % 9 else "ok") for n in range(30)], None),
        ([(1, KeyError("same"))] * 9, 5),
        ([(-1, 0), (-2, 0), (True, 0), (1, 0), ("1", 0)], None),
    ],
)
def test_what_is_a_loop(guard, calls, expected):
    assert stopped_at(guard, calls) == expected


def test_progress_inside_one_returned_object_is_seen(guard, run):
    job = {"done": []}
    poll = guard.tool(lambda: job["done"].append(1) or job, effect="read")
    for _ in range(10):
        poll()
    assert run.violations == []


def test_the_same_error_warns_at_the_third(guard, run):
    tools = guard.toolset([guard.tool(lambda key: {}["x"], name="t", effect="read")])
    warned = ["Warning" in tools.dispatch("t", {"key": n}).content for n in range(3)]
    assert warned == [False, False, True]


def test_polls_gives_a_larger_finite_allowance(guard):
    assert stopped_at(guard, [(1, "pending")] * 20, polls=20) is None
    assert stopped_at(guard, [(1, "pending")] * 99, polls=20) == 20
    assert stopped_at(guard, [(key, 0) for key in "ab" * 99], polls=20) == 40


def test_thresholds_can_be_set_or_turned_off():
    same, varied = [(1, 0)] * 20, [(n, n) for n in range(20)]
    assert stopped_at(ag.Guard(loops=ag.Loops(warn=2, stop=8)), same) == 8
    assert stopped_at(ag.Guard(loops=False), same) is None
    assert stopped_at(ag.Guard(loops=ag.Loops(same_tool=6)), varied) == 6


@pytest.mark.parametrize(("name", "arguments"), [("nope", "{}"), ("t", "{"), ("t", '{"x": 1}')])
def test_refused_and_unknown_calls_enter_the_history(guard, run, name, arguments):
    tools = guard.toolset([guard.tool(lambda: 1, name="t")])
    for _ in range(4):
        tools.dispatch(name, arguments)
    with pytest.raises(ag.LoopError):
        tools.dispatch(name, arguments)


def test_history_restarts_with_each_user_turn_and_in_a_child(guard, run):
    look = guard.tool(lambda: 1, effect="read")
    turn = guard.input(lambda question: [look(), look()])
    for _ in range(5):
        turn("again")
    with guard.run():
        look(), look()
    assert run.violations == []


def test_a_guarded_helper_does_not_hide_a_loop(guard, run):
    look, helper = guard.tool(lambda: 1), guard.input(lambda text: text)
    with pytest.raises(ag.LoopError):
        guard.input(lambda question: [(helper("x"), look()) for _ in range(9)])("hi")


def test_calls_inside_a_tool_have_their_own_history(guard, run):
    rate = guard.tool(lambda: 7, name="rate")
    convert = guard.tool(lambda amount: amount * rate() * rate(), name="convert")
    assert [convert(n) for n in range(9)] == [49 * n for n in range(9)]
    assert run.violations == []


def test_calls_inside_a_tool_have_a_history_of_their_own_even_through_a_model(guard, run):
    look = guard.tool(lambda: 1, name="look", effect="read")
    think = guard.decision(lambda: str(look() + look()))
    outer = guard.tool(lambda n: think(), effect="read")
    assert [outer(n) for n in range(6)] == ["2"] * 6
    assert seen(run) == []


def test_a_tool_that_changes_the_result_that_it_gave_before_is_not_looping(guard, run):
    rows = []
    tool = guard.tool(lambda: rows.append(1) or rows, effect="read")
    assert [len(tool()) for _ in range(3)] == [1, 2, 3]
    assert seen(run) == []


def test_tools_that_take_turns_are_not_one_tool_called_many_times():
    guard = ag.Guard(loops=ag.Loops(same_tool=3))
    tools = [guard.tool(lambda n: n, name=name, effect="read") for name in "ab"]
    result, run = within(guard, lambda: [tools[n % 2](n) for n in range(6)])
    assert (result, seen(run)) == (list(range(6)), [])


def test_a_tool_that_polls_may_repeat_itself(guard, run):
    status = guard.tool(lambda: "pending", name="status", effect="read", polls=True)
    assert ([status() for _ in range(6)], seen(run)) == (["pending"] * 6, [])


def test_a_default_that_differs_each_time_does_not_hide_a_loop(guard, run):
    counter = itertools.count()

    @guard.tool(effect="read")
    def search(query: str, request: int = Field(default_factory=counter.__next__)) -> str:
        return "nothing"

    tools = guard.toolset([search])
    assert all(tools.dispatch("search", {"query": "tea"}).ok for _ in range(4))
    with pytest.raises(ag.LoopError):
        tools.dispatch("search", {"query": "tea"})
