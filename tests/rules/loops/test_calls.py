import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from helpers import Script, seen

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
    tools = guard.toolset([guard.tool(lambda a, b: {"rows": [1]}, name="t")])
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
    poll = guard.tool(lambda: job["done"].append(1) or job)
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
    look = guard.tool(lambda: 1)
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


def test_a_guard_with_no_budget_still_has_limits(guard, run):
    count = itertools.count()
    tool, think = guard.tool(lambda: next(count)), guard.decision(lambda: "text")
    for _ in range(1000):
        tool()
    for _ in range(500):
        think()
    with pytest.raises(ag.BudgetError, match="500 model calls"):
        think()


def test_failed_attempts_count(clock, either):
    guard, body = ag.Guard(budget=ag.Budget(model_calls=2), clock=clock), Script(TimeoutError())
    with guard.run() as run, pytest.raises(ag.BudgetError):
        either(guard.decision(retry=5, fallback=lambda: "no"))(lambda: body())()
    assert (body.count, run.usage.model_calls, run.ended) == (2, 2, True)


@pytest.mark.parametrize("limit", [{"tokens": 100}, {"seconds": 10}])
def test_tokens_and_seconds_stop_the_next_call(clock, limit):
    guard = ag.Guard(budget=[ag.Budget(tool_calls=99), ag.Budget(**limit)], clock=clock)

    @guard.decision
    def think():
        clock.advance(6)
        ag.current_run().add_usage(50, 10)
        return "text"

    with guard.run() as run:
        think(), think()
        with pytest.raises(ag.BudgetError):
            guard.tool(lambda: 1)()
    assert seen(run) == [(f"budget.{next(iter(limit))}", "blocked")]


def test_a_token_budget_that_hears_of_no_tokens_says_so():
    guard = ag.Guard(budget=ag.Budget(tokens=5))
    with guard.run() as run:
        guard.decision(lambda: "only text")()
    assert seen(run) == [("budget.unmetered", "warned")]


def test_parallel_calls_cannot_overshoot():
    guard, ran, start = ag.Guard(budget=ag.Budget(tool_calls=10)), [], threading.Barrier(32)
    tool = guard.tool(lambda number: ran.append(number))

    def work(number):
        start.wait()
        with suppress(ag.BudgetError):
            tool(number)

    with guard.run() as run, ThreadPoolExecutor(32) as pool:
        list(pool.map(run.bind(work), range(32)))
    assert len(ran) == 10


def test_calls_under_way_finish_when_the_budget_ends_the_run():
    guard = ag.Guard(budget=ag.Budget(tool_calls=3))

    @guard.tool
    async def slow(number):
        await asyncio.sleep(0)
        return number

    async def main():
        async with guard.run():
            return await asyncio.gather(*map(slow, range(5)), return_exceptions=True)

    results = asyncio.run(main())
    assert results[:3] == [0, 1, 2]
    assert isinstance(results[3], ag.BudgetError)
    assert results[4] is results[3]


def test_a_child_cannot_outspend_its_parent():
    outer, inner = ag.Guard(budget=ag.Budget(tool_calls=2)), ag.Guard()
    tool = inner.tool(lambda number: number)
    with outer.run() as parent:
        with inner.run():
            tool(1), tool(2)
        with inner.run(), pytest.raises(ag.BudgetError):
            tool(3)
    assert parent.ended


def test_a_guest_tool_brings_its_guards_budget(run):
    tool = ag.Guard(budget=ag.Budget(tool_calls=1)).tool(lambda number: number)
    tool(1)
    with pytest.raises(ag.BudgetError):
        tool(2)


def test_a_tools_budget_refuses_the_call_and_the_run_goes_on(guard, run):
    tools = guard.toolset([guard.tool(lambda n: n, name="t", budget=ag.Budget(tool_calls=2))])
    assert [tools.dispatch("t", {"n": n}).ok for n in range(4)] == [True, True, False, False]
    assert not run.ended
