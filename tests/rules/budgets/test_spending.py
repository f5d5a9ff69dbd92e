"""What a budget counts, holds back and says."""

import asyncio
import contextvars
import sys
from contextlib import suppress

import pytest
from helpers import Script, StoreProxy, interrupt, raised, said, seen, told, within
from wording import wording

import agentguard as ag
from agentguard.testing import Trial


@pytest.fixture
def make(clock):
    usual = {"store": "memory", "clock": clock, "loops": False, "prices": {"m": (1000, 2000)}}
    return lambda budget=None, **options: ag.Guard("shop", budget=budget, **usual | options)


def reply(tokens=(60, 0), model="m", **more):
    usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1], **more}
    return {"model": model, "choices": [{"message": {"content": "hi"}}], "usage": usage}


def thinking(guard, *arguments, **more):
    def think():
        return reply(*arguments, **more)

    return guard.decision(think)


def admitted(guard, function, *args, **where):
    result, _ = contextvars.Context().run(within, guard, function, *args, **where)
    return not isinstance(result, ag.BudgetError)


@pytest.mark.parametrize(
    ("budget", "rule", "what"),
    [
        (ag.Budget(model_calls=2), "model_calls", "2 model calls"),
        (ag.Budget(tool_calls=2), "tool_calls", "2 tool calls"),
        (ag.Budget(tokens=1200), "tokens", "1,200 tokens"),
        (ag.Budget(seconds=4), "seconds", "4 seconds"),
    ],
)
@pytest.mark.parametrize("shadow", [False, True])
def test_a_runs_budget_is_spent_on_reaching_it_and_reported_once(
    make, clock, shadow, budget, rule, what
):
    guard, rounds = make(budget, shadow=shadow), 0
    think, tool = thinking(guard, (400, 200)), guard.tool(lambda: clock.advance(2), effect="read")
    with guard.run() as run, suppress(ag.BudgetError):
        while rounds < 4:
            tool()
            rounds += bool(think()) if rule != "seconds" else 1
    assert said(run) == [(f"budget.{rule}", "blocked", wording("budget", what))]
    assert (rounds, run.ended) == ((4, False) if shadow else (2, True))
    assert not shadow or run.usage.tool_calls == 4


def test_with_no_budget_a_run_gets_500_model_calls_and_1000_tool_calls(make):
    guard = make()
    for function, what in ((thinking(guard), "500 model"), (guard.tool(lambda: 1), "1,000 tool")):
        with guard.run() as run:
            run.usage.model_calls, run.usage.tool_calls = 499, 999
            function()
            error = raised(ag.BudgetError, function)
        assert (type(error), str(error)) == (ag.BudgetError, wording(what))


@pytest.mark.parametrize("limited", ["parent", "guest"])
def test_the_budget_of_a_run_around_or_of_the_tools_own_guard_holds_too(make, limited):
    budget = ag.Budget(tool_calls=1)
    outer, inner = make(budget if limited == "parent" else None), make()
    tool = make(budget if limited == "guest" else None).tool(lambda: 1)
    with outer.run() as parent, inner.run():
        tool()
        raised(ag.BudgetError, tool)
    assert (parent.usage.tool_calls, parent.ended) == (1, limited == "parent")


def test_the_tightest_of_several_limits_holds(make):
    guard = make([ag.Budget(tool_calls=calls) for calls in (3, 1, 2)])
    tool = guard.tool(lambda: 1)
    assert str(within(guard, lambda: tool() + tool())[0]).startswith("the run's budget of 1 ")


@pytest.mark.parametrize(
    ("budget", "rule", "what"),
    [
        (ag.Budget(model_calls=1, per="minute"), "model_calls", "1 model calls per minute"),
        (ag.Budget(tokens=60, per="hour"), "tokens", "60 tokens per hour"),
        (ag.Budget(tokens=60, per=90), "tokens", "60 tokens per 90 s"),
        (ag.Budget(cost=0.08, per="day"), "cost", "0.08 in cost per day"),
        (ag.Budget(cost=0.08), "cost", "0.08 in cost per run"),
        (ag.Budget(seconds=2, per="session"), "seconds", "2 seconds per session"),
        (ag.Budget(model_calls=3, weight=lambda call: 2), "model_calls", "3 in weight per run"),
    ],
)
def test_a_stored_budget_says_whose_it_is_and_what_it_limits(make, clock, budget, rule, what):
    guard = make(budget)

    def think():
        clock.advance(2)
        return reply((40, 20))

    think = guard.decision(think)
    error, run = within(guard, lambda: (think(), think()))
    assert told(error) == (f"budget.{rule}", "technical", wording("shop", what), wording(what))
    assert (run.usage.model_calls, run.ended) == (1, True)


def test_a_tools_budget_counts_only_that_tool_and_each_limit_apart(make):
    guard = make()
    budget = [ag.Budget(tool_calls=3, per="day"), ag.Budget(tool_calls=2, per="day")]
    mail, pay = (guard.tool(lambda: 1, name=name, budget=budget) for name in ("mail", "pay"))
    assert [admitted(guard, tool) for tool in (mail, pay, mail, pay)] == [True] * 4
    assert told(within(guard, mail)[0])[::2] == ("budget.tool_calls", wording("mail", 2, "day"))


@pytest.mark.parametrize(
    ("limit", "calls"),
    [({"tokens": 61}, 2), ({"cost": 0.06000001}, 2), ({"seconds": 2.001}, 2), ({"seconds": 2}, 1)],
)
def test_a_call_may_start_while_anything_is_left(make, clock, limit, calls):
    guard = make(ag.Budget(**limit, per="day"))
    think = guard.decision(lambda: clock.advance(2) or reply())
    assert sum(admitted(guard, think) for _ in range(3)) == calls


@pytest.mark.parametrize(
    ("measure", "arguments", "held", "least"),
    [
        ("tokens", {}, 500, 1),
        ("tokens", {"max_tokens": 1}, 1 + 3, 1),
        ("tokens", {"max_tokens": 0}, 500 + 3, 1),
        ("tokens", {"max_tokens": 9.0}, 500 + 3, 1),
        ("cost", {}, 0.0025, 1e-8),
    ],
)
def test_a_call_under_way_holds_back_what_it_may_spend(make, measure, arguments, held, least):
    def lets_another_start(limit):
        guard, others = make(ag.Budget(**{measure: limit}, per="day")), []
        other = thinking(guard)
        think = guard.decision(lambda **_: others.append(admitted(guard, other)) or reply())
        within(guard, lambda: think(**arguments))
        return others == [True]

    assert (lets_another_start(held), lets_another_start(held + least)) == (False, True)


@pytest.mark.parametrize(("limit", "starts"), [(200, False), (201, True)])
def test_after_some_replies_it_holds_back_about_the_largest(make, limit, starts):
    guard, others = make(ag.Budget(tokens=limit, per="day")), []
    within(guard, thinking(guard, (100, 0)))
    within(guard, thinking(guard, (10, 0)))
    other = thinking(guard)
    within(guard, guard.decision(lambda: others.append(admitted(guard, other)) or reply()))
    assert others == [starts]


def test_what_a_hung_call_holds_back_lapses_after_ten_minutes(make, clock):
    guard, others = make(ag.Budget(tokens=100, per="day")), []

    def hang():
        for wait in (608, 1):
            clock.advance(wait)
            others.append(admitted(guard, thinking(guard)))
        return reply()

    clock.advance(1)
    within(guard, guard.decision(hang))
    assert others == [False, True]


@pytest.mark.parametrize("per", ["session", 120])
def test_spending_lapses_within_a_sixtieth_of_its_window(make, clock, per):
    guard = make(ag.Budget(tool_calls=1, per=per), session_ttl=120)
    tool, outcomes = guard.tool(lambda: 1), []
    for wait in (0.5, 121.4, 0.1):
        clock.advance(wait)
        outcomes.append(admitted(guard, tool))
    assert outcomes == [True, False, True]


@pytest.mark.parametrize(("on", "calls"), [("guard", 3), ("tool", 2)])
def test_the_seconds_of_a_call_inside_another_count_once(make, clock, on, calls):
    budget = ag.Budget(seconds=3 if on == "guard" else 2, per="day")
    guard = make(budget if on == "guard" else None)
    inner = guard.tool(lambda: clock.advance(1), budget=budget if on == "tool" else None)
    think = guard.decision(lambda: inner() or "ok")
    outer = guard.tool(lambda: inner(), name="outer")
    assert sum(admitted(guard, each) for each in (think, outer) * 2) == calls


@pytest.mark.parametrize("on", ["guard", "tool"])
@pytest.mark.parametrize("per", ["run", "session"])
def test_a_child_run_is_no_way_round_a_budget(make, on, per):
    budget = ag.Budget(tool_calls=1, per=per, weight=lambda call: 1)
    guard = make(budget if on == "guard" else None)
    tool = guard.tool(lambda: 1, budget=budget if on == "tool" else None)
    with guard.run("s") as outer:
        tool()
        session = "other" if on == "guard" else None
        assert isinstance(within(guard, tool, session=session)[0], ag.BudgetError)
    assert outer.ended is (on == "guard")


def test_a_sessions_budget_needs_a_session_and_the_store_unless_shadowed(make):
    def outcomes(guard):
        think, StoreProxy(guard).down = thinking(guard), True
        return [within(guard, think, session=session)[0] for session in (None, "s")]

    budget = ag.Budget(tokens=9, per="session")
    assert list(map(str, outcomes(make(budget)))) == [
        wording("per", "session"),
        wording(),
    ]
    assert outcomes(make(budget, shadow=["budget.*"])) == [reply(), reply()]


@pytest.mark.parametrize(
    ("weight", "how"),
    [
        (KeyError(), "raised KeyError"),
        (-0.5, "0 or more"),
        (float("inf"), "0 or more"),
    ],
)
def test_a_broken_weight_refuses_the_call_or_if_shadowed_weighs_nothing(make, weight, how):
    def call(guard):
        budget = ag.Budget(tool_calls=0, weight=Script(weight))
        return within(guard, guard.tool(lambda: "sent", name="mail", budget=budget))[0]

    error = call(make())
    assert type(error) is ag.PolicyError
    assert told(error)[::2] == ("check.crashed", wording("weight", "mail", how))
    assert call(make(shadow=["check.crashed"])) == "sent"


def test_only_a_weight_of_nothing_is_free(make):
    guard = make()
    budget = ag.Budget(tool_calls=0, weight=lambda call: call.arguments["size"])
    mail = guard.tool(lambda size: 1, budget=budget)
    assert [admitted(guard, mail, size) for size in (0, 1e-12)] == [True, False]


@pytest.mark.parametrize(
    ("error", "weighed", "effect", "counted"),
    [
        (ag.Refuse("no"), False, "write", True),
        (ag.Refuse("no"), True, "write", False),
        (OSError(), True, "write", True),
        (interrupt(), False, "write", False),
        (asyncio.CancelledError(), False, "read", False),
        (asyncio.CancelledError(), False, "write", True),
    ],
)
def test_which_unfinished_calls_still_count(make, error, weighed, effect, counted):
    guard, body = make(), Script(error, 1)
    budget = ag.Budget(tool_calls=1, per="day", weight=(lambda call: 1) if weighed else None)
    tool = guard.tool(lambda: body(), effect=effect, budget=budget)
    with guard.run():
        raised(type(error), tool)
    assert admitted(guard, tool) is not counted


def test_a_tests_tool_calls_use_up_nothing_of_real_traffic_or_of_other_tests(make):
    guard = make(ag.Budget(tool_calls=1, per="day"))
    tool = guard.tool(lambda: 1, effect="read")
    with Trial():
        results = [within(guard, tool, session=name)[0] for name in "aab"]
    assert [result == 1 for result in results] == [True, False, True]
    assert admitted(guard, tool)


@pytest.mark.parametrize("model", ["m", "m-2027-01-02", "m-20270102"])
def test_a_price_is_per_million_tokens_and_covers_a_models_dated_names(make, model):
    guard = make(ag.Budget(cost=9))
    assert within(guard, thinking(guard, (300, 100), model))[1].usage.cost == 0.5


@pytest.mark.parametrize(
    ("model", "installed", "why"),
    [
        (None, True, "no model"),
        ("x-0", True, "x-0"),
        ("x-0", False, "extra"),
    ],
)
def test_spending_that_cannot_be_priced_ends_the_run(make, monkeypatch, model, installed, why):
    if not installed:
        monkeypatch.setitem(sys.modules, "genai_prices", None)
    elif model:
        pytest.importorskip("genai_prices")
    with make(ag.Budget(cost=9)).run() as run:
        run.add_usage(model=model)
        error = raised(ag.BudgetError, run.add_usage, 5, 2, model=model)
    assert told(error)[::2] == ("budget.unpriced", wording(why))
    assert (run.ended, run.usage.total_tokens, run.usage.cost) == (True, 7, 0)


@pytest.mark.parametrize(("model", "cost"), [("m-2026-01-01", 3), ("m-2026-02-02", 1)])
def test_a_dated_models_own_price_comes_before_its_familys(make, model, cost):
    prices = {"m": (1, 1), "m-2026-01-01": (3, 3)}
    with make(ag.Budget(cost=9), prices=prices).run() as run:
        run.add_usage(1_000_000, model=model)
    assert run.usage.cost == cost


async def test_a_write_that_is_cancelled_midway_still_counts(make):
    guard, begun = make(ag.Budget(tool_calls=1)), asyncio.Event()

    @guard.tool(effect="write")
    async def pay():
        begun.set()
        await asyncio.Event().wait()

    async with guard.run("s") as run:
        task = asyncio.ensure_future(pay())
        await begun.wait()
        task.cancel()
        await asyncio.wait([task])
    assert run.usage.tool_calls == 1


def test_usage_adds_up_in_every_run_around(make):
    with make().run() as outer, make().run() as inner:
        inner.add_usage(1, 2, cost=0.5)
        inner.add_usage(output_tokens=3, cost=0.25)
        inner.add_usage(4)
    for usage in (outer.usage, inner.usage):
        assert (usage.input_tokens, usage.output_tokens, usage.cost) == (5, 5, 0.75)


@pytest.mark.parametrize(
    ("budget", "warns"),
    [
        (ag.Budget(tokens=9), True),
        (ag.Budget(tokens=9, per="day"), True),
        (ag.Budget(cost=9), True),
        (ag.Budget(model_calls=9, per="day"), False),
    ],
)
def test_a_budget_that_was_told_of_no_tokens_says_so(make, budget, warns):
    guard = make(budget)
    _, run = within(guard, guard.decision(lambda: "plain text"))
    found = [(v.layer, v.target, v.rule, v.message) for v in run.violations]
    assert found == [("decision", "shop", "budget.unmetered", wording("add_usage"))] * warns
    assert seen(within(guard, guard.tool(lambda: 1))[1]) == []


@pytest.mark.parametrize(
    ("scope", "tenant", "ending"),
    [
        ("tenant", "北方", "per day for tenant 北方"),
        ("tenant", None, "per day for calls with no tenant"),
        ("principal", "北方", "per day for each principal"),
        ("global", "北方", "per day"),
    ],
)
def test_a_refusal_names_the_tenant_but_not_to_the_model(make, scope, tenant, ending):
    guard = make()
    mail = guard.tool(
        lambda: 1, name="mail", budget=ag.Budget(tool_calls=0, per="day", scope=scope)
    )
    with guard.run(principal=ag.Principal("ann", tenant=tenant)):
        result = guard.toolset([mail]).dispatch("mail", {})
    assert result.violation.message.endswith(ending)
    assert result.content.endswith("per day.")
