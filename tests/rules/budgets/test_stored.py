"""Budgets beyond one run, on every store."""

import asyncio
from contextlib import suppress
from functools import partial

import pytest
from helpers import Script

import agentguard as ag


@pytest.fixture
def make(store, clock):
    return lambda **options: ag.Guard("test", store=store, clock=clock, loops=False, **options)


def admitted(guard, function, session="s", principal=None):
    with guard.run(session, principal=principal), suppress(ag.BudgetError):
        function()
        return True
    return False


def reply(model="small", tokens=(60, 0), **more):
    usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1], **more}
    return {"model": model, "choices": [{"message": {"content": "hi"}}], "usage": usage}


def test_a_window_slides(make, clock, either):
    guard = make()
    tool = either(guard.tool(budget=ag.Budget(tool_calls=2, per="minute")))(lambda: 1)
    outcomes = []
    for wait in (0, 40, 19, 2, 0, 40):
        clock.advance(wait)
        outcomes.append(admitted(guard, tool))
    assert outcomes == [True, True, False, True, False, True]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"per": "day"}, [True, False, False, False, False]),
        ({"per": "day", "scope": "tenant"}, [True, False, False, False, True]),
        ({"per": "day", "scope": "principal"}, [True, False, False, True, True]),
        ({"per": "session"}, [True, False, True, True, True]),
    ],
)
@pytest.mark.parametrize("on", ["guard", "tool"])
def test_who_shares_a_budget(make, options, expected, on):
    budget = ag.Budget(tool_calls=1, **options)
    guard = make(budget=budget if on == "guard" else None)
    tool = guard.tool(lambda: 1, budget=budget if on == "tool" else None)
    callers = [
        ("s", "a", "north"),
        ("s", "a", "north"),
        ("t", "a", "north"),
        ("s", "b", "north"),
        ("s", "a", "south"),
    ]
    assert [admitted(guard, tool, s, ag.Principal(*who)) for s, *who in callers] == expected


def test_spent_on_a_guard_it_ends_the_run_and_on_a_tool_it_does_not(make):
    budget = ag.Budget(tool_calls=0, per="hour")
    for guard, own, ended in ((make(budget=budget), None, True), (make(), budget, False)):
        with guard.run() as run, pytest.raises(ag.BudgetError):
            guard.tool(lambda: 1, budget=own)()
        assert (run.ended, run.usage.tool_calls) == (ended, 0)


@pytest.mark.parametrize("per", ["run", "session"])
def test_splitting_or_merging_calls_does_not_get_round_a_weight(make, per):
    guard = make()
    budget = ag.Budget(tool_calls=10, per=per, weight=lambda call: len(call.arguments["to"]))
    tools = guard.toolset([guard.tool(lambda to: 1, name="mail", budget=budget)])
    with guard.run("s"):
        sent = [tools.dispatch("mail", {"to": ["x"] * n}).ok for n in (11, 4, 4, 4, 2, 1)]
    assert sent == [False, True, True, False, True, False]


def test_money_by_weight_is_exact_and_a_refusal_spends_none(make):
    guard, body = make(), Script(ag.Refuse("no"), 1)
    budget = ag.Budget(cost=0.3, per="day", weight=lambda call: call.arguments["amount"])
    tools = guard.toolset([guard.tool(lambda amount: body(), name="pay", budget=budget)])
    with guard.run():
        paid = [
            tools.dispatch("pay", {"amount": a}).ok for a in (0.3, 0.1, 0.2, -5, "x", 1e300, 0.01)
        ]
    assert paid == [False, True, True, False, False, False, False]


def test_two_budgets_are_taken_together_or_not_at_all(make, clock):
    guard = make()
    budgets = [ag.Budget(tool_calls=2, per="day"), ag.Budget(tool_calls=1, per=10)]
    tool = guard.tool(lambda: 1, budget=budgets)
    assert [admitted(guard, tool) for _ in range(3)] == [True, False, False]
    clock.advance(11)
    assert admitted(guard, tool)


def test_failed_attempts_count_and_control_flow_does_not(make):
    guard, body = make(), Script(KeyboardInterrupt(), TimeoutError(), 1)
    tool = guard.tool(
        lambda: body(), effect="read", retry=1, budget=ag.Budget(tool_calls=2, per="day")
    )
    with pytest.raises(KeyboardInterrupt):
        admitted(guard, tool)
    assert [admitted(guard, tool), admitted(guard, tool)] == [True, False]


def test_tokens_are_settled_at_what_was_used(make, either):
    guard = make(budget=ag.Budget(tokens=150, per="session"))
    think = either(guard.decision)(lambda: reply())
    assert [admitted(guard, think) for _ in range(4)] == [True, True, True, False]


def test_usage_added_by_hand_counts_at_once(make):
    guard = make(budget=ag.Budget(tokens=100, per="day"))
    with guard.run() as run:
        run.add_usage(100)
    assert not admitted(guard, guard.decision(lambda: reply()))


def test_reservations_hold_back_calls_in_parallel(make):
    guard = make(budget=ag.Budget(tokens=300, per="day"))

    async def main():
        everyone_has_tried, entered = asyncio.Event(), []

        @guard.decision
        async def think(wait):
            if wait:
                entered.append(True)
                await everyone_has_tried.wait()
            return reply()

        await think(False)
        tasks = [asyncio.create_task(think(True)) for _ in range(20)]
        while len(entered) + sum(task.done() for task in tasks) < 20:
            await asyncio.sleep(0.001)
        everyone_has_tried.set()
        await asyncio.gather(*tasks, return_exceptions=True)
        return len(entered)

    assert asyncio.run(main()) == 4


def test_seconds_beyond_a_run(make, clock):
    guard = make(budget=ag.Budget(seconds=10, per="session"))
    tool = guard.tool(lambda: clock.advance(6))
    assert [admitted(guard, tool) for _ in range(3)] == [True, True, False]


@pytest.mark.parametrize("per", ["run", "day"])
def test_cost_by_the_users_prices(make, per):
    guard = make(budget=ag.Budget(cost=1, per=per), prices={"small": (2, 10)})
    think = guard.decision(lambda: reply("small-2026-01-01", (50_000, 50_000)))
    with guard.run() as run:
        think(), think()
        with pytest.raises(ag.BudgetError):
            think()
    assert run.usage.cost == pytest.approx(1.2)


def test_cost_by_genai_prices_knows_that_cached_tokens_are_cheaper():
    pytest.importorskip("genai_prices")
    guard, costs = ag.Guard(budget=ag.Budget(cost=100)), []
    for cached in (0, 900):
        with guard.run() as run:
            details = {"cached_tokens": cached}
            guard.decision(Script(reply("gpt-4o", (1000, 10), prompt_tokens_details=details)))()
        costs.append(run.usage.cost)
    assert costs[0] > costs[1] > 0


def test_an_unpriced_model_is_an_error_and_not_free():
    pytest.importorskip("genai_prices")
    guard = ag.Guard(budget=ag.Budget(cost=100))
    with guard.run() as run, pytest.raises(ag.BudgetError, match="homemade has no known price"):
        guard.decision(fallback=lambda: "hidden")(lambda: reply("homemade"))()
    assert run.ended


def test_a_child_of_another_guard_spends_its_parents_stored_budget(make):
    outer, inner = make(budget=ag.Budget(model_calls=1, per="day")), ag.Guard("inner")
    agent = inner.input(lambda question="hi": inner.decision(lambda: "text")())
    assert [admitted(outer, agent), admitted(outer, agent)] == [True, False]


def test_a_session_budget_needs_a_session(make):
    guard = make(budget=ag.Budget(tool_calls=1, per="session"))
    with pytest.raises(ag.ConfigError, match="needs a session"):
        admitted(guard, guard.tool(lambda: 1), session=None)


def amount(call):
    return call.arguments["amount"]


def test_a_writes_fallback_spends_from_the_same_budget(make):
    guard, backup = make(), Script("paid")
    pay = guard.tool(
        lambda amount: Script(ConnectionError())(),
        name="pay",
        breaker=ag.Breaker(1),
        fallback=lambda amount: backup(amount),
        budget=ag.Budget(cost=100, per="day", weight=amount),
    )
    with guard.run():
        for paid in (1, 90, 90, 5000):
            guard.toolset([pay]).dispatch("pay", {"amount": paid})
    assert backup.calls == [(90,)]


def test_a_reads_fallback_spends_nothing_more(make):
    guard = make()
    look = guard.tool(
        Script(ConnectionError()),
        name="look",
        effect="read",
        fallback=lambda: "cached",
        budget=ag.Budget(tool_calls=1, per="day"),
    )
    with guard.run():
        assert look() == "cached"


def test_large_sums_are_counted_exactly(make):
    guard = make()
    pay = guard.tool(lambda amount: 1, budget=ag.Budget(cost=10**10, per="day", weight=amount))
    sums = (10**15, 6 * 10**9, 4 * 10**9, 1e-9)
    assert [admitted(guard, partial(pay, each)) for each in sums] == [False, True, True, False]
    with pytest.raises(ag.ConfigError, match="larger unit"):
        guard.tool(lambda amount: 1, budget=ag.Budget(cost=10**12, weight=amount))
