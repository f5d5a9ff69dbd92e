"""The budgets of one run."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from helpers import Script, seen

import agentguard as ag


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


def test_a_reply_that_reports_no_usage_is_charged_nothing(guard, run):
    guard.decision(lambda: {"choices": [{"message": {"content": "hi"}}]})()
    assert (run.usage.input_tokens, run.usage.output_tokens, run.usage.model_calls) == (0, 0, 1)
