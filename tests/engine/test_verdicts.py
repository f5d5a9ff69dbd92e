"""What a check's verdict leads to, in any layer."""

import asyncio
from functools import partial

import pytest
from helpers import (
    Script,
    logged_details,
    raised,
    said,
    seen,
    told,
    within,
)
from wording import wording

import agentguard as ag
from agentguard import checks


def test_an_async_check_of_a_sync_function_leaves_the_threads_event_loop_in_place(guard, run):
    async def check(value):
        return True

    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    try:
        assert guard.tool(lambda: 1, checks=check)() == 1
        assert asyncio.get_event_loop() is loop
    finally:
        asyncio.set_event_loop(None)
        loop.close()


@pytest.mark.parametrize("rule", ["check.crashed", "check.skipped"])
def test_the_rules_about_checks_themselves_can_be_shadowed(rule):
    guard = ag.Guard(shadow=[rule])
    result, _ = within(guard, guard.tool(lambda: "ran", before=lambda call: 1 / 0))
    assert (result == "ran") == (rule == "check.crashed")


@pytest.mark.parametrize("verdict", [KeyError("ann"), 7])
def test_a_shadowed_check_that_crashes_refuses_nothing_and_another_still_does(verdict):
    trying, other = ag.Guard(shadow=["check.mine"]), ag.Guard(shadow=["check.lambda"])
    result, run = within(trying, checked(trying, verdict, option="before"))
    recorded = [(each.rule, each.action, each.enforced) for each in run.violations]
    assert (result, recorded) == (1, [("check.crashed", "blocked", False)])
    error, _ = within(other, checked(other, verdict, option="before"))
    assert error.violation.rule == "check.crashed"


def checked(guard, *verdicts, option="checks"):
    def mine(value):
        return script(value)

    script = Script(*verdicts)
    return guard.tool(lambda n=1: n, name="t", effect="read", **{option: mine})


@pytest.mark.parametrize(
    ("verdict", "outcome", "kind", "action", "message"),
    [
        (False, ag.PolicyError, "business", "blocked", wording()),
        ("ann?", ag.PolicyError, "business", "blocked", "ann?"),
        (ag.Fail("ann?", kind="technical"), ag.ContractError, "technical", "blocked", "ann?"),
        (ag.Fail("ann?", kind="security"), ag.SecurityError, "security", "blocked", "ann?"),
        (ag.Fail("ann?", kind="security", action="warn"), int, "security", "warned", "ann?"),
        (ag.Fail("ann?", action="warned"), int, "business", "warned", "ann?"),
        (ag.Fail("ann?", action="blocked"), ag.PolicyError, "business", "blocked", "ann?"),
        (ag.Replace("new", "ann?"), str, "technical", "repaired", "ann?"),
    ],
)
def test_each_verdict_is_recorded_without_its_words_in_the_log(
    guard, caplog, verdict, outcome, kind, action, message
):
    result, run = within(guard, checked(guard, verdict))
    assert (type(result), run.violations[0].kind) == (outcome, kind)
    assert (said(run), logged_details(caplog)) == ([("check.mine", action, message)], [None])


@pytest.mark.parametrize(
    ("verdict", "how"),
    [
        (KeyError("ann"), "raised KeyError"),
        (7, "int"),
        (ag.Replace([1]), "dict"),
    ],
)
def test_a_check_that_crashes_refuses_or_if_it_fails_open_warns(guard, verdict, how):
    error, _ = within(guard, checked(guard, verdict, option="before"))
    assert told(error) == ("check.crashed", "technical", wording(how), wording())
    assert error.__cause__ is (verdict if isinstance(verdict, Exception) else None)
    lenient = checks.fail_open(partial(Script(verdict)))
    result, run = within(guard, guard.tool(lambda: 1, before=lenient))
    assert (result, said(run)) == (1, [("check.crashed", "warned", wording(how))])


def test_only_a_technical_failure_can_be_healed(guard):
    def verdict_on(kind):
        def check(value):
            return value == "cached" or ag.Fail("no", kind=kind)

        tool = guard.tool(lambda: 1, effect="read", checks=check, fallback=lambda: "cached")
        return within(guard, tool)[0]

    assert verdict_on("technical") == "cached"
    assert isinstance(verdict_on("business"), ag.PolicyError)


@pytest.mark.parametrize("verdict", [None, True])
def test_an_async_check_passes_like_any_other(guard, run, either, verdict):
    async def check(value):
        return verdict

    assert (either(guard.tool(checks=check))(lambda: 1)(), run.violations) == (1, [])


def test_the_third_refusal_by_one_check_ends_the_run_and_lambdas_count_apart(guard, run):
    one = guard.tool(lambda n: n, name="one", before=lambda call: "no")
    two = guard.tool(lambda n: n, name="two", before=lambda call: "never")
    ended = []
    for number, tool in enumerate((one, two, one, two, one)):
        raised(ag.PolicyError, tool, number)
        ended.append(run.ended)
    assert ended == [False] * 4 + [True]


def test_a_check_that_fails_open_is_given_the_value(guard, run):
    given = []
    assert guard.tool(lambda: 7, checks=checks.fail_open(given.append))() == 7
    assert given == [7]


@pytest.mark.parametrize(
    ("verdict", "error", "kind"),
    [
        (False, ag.PolicyError, "business"),
        ("too high", ag.PolicyError, "business"),
        ("", ag.PolicyError, "business"),
        (ag.Fail("x", kind="security"), ag.SecurityError, "security"),
        (ag.Fail("x", kind="technical"), ag.ContractError, "technical"),
        (1, ag.PolicyError, "technical"),
        ([], ag.PolicyError, "technical"),
        (KeyError("x"), ag.PolicyError, "technical"),
    ],
)
def test_a_check_that_fails_or_crashes_stops_the_call(guard, run, either, verdict, error, kind):
    body = Script("ran")
    tool = either(guard.tool(before=[Script(verdict)]))(lambda: body())
    with pytest.raises(error):
        tool()
    assert body.count == 0
    assert [(v.kind, v.action) for v in run.violations] == [(kind, "blocked")]


def test_checks_pass_warn_and_rewrite_in_order(guard, run, either):
    last = Script(True)
    steps = [
        Script(None),
        Script(ag.Fail("hm", action="warn")),
        lambda t: ag.Replace(t + "!"),
        last,
    ]
    assert either(guard.output(checks=steps))(lambda: "hi")() == "hi!"
    assert last.calls == [("hi!",)]
    assert [violation.action for violation in run.violations] == ["warned", "repaired"]


def test_fail_open_excuses_a_crash_but_not_a_verdict(guard, run):
    answer = guard.output(checks=[checks.fail_open(Script(OSError(), False))])(lambda: "hi")
    assert answer() == "hi"
    with pytest.raises(ag.PolicyError):
        answer()
    assert seen(run) == [("check.crashed", "warned"), ("check.Script", "blocked")]


def test_an_async_check_works_on_any_function(guard, run, either):
    async def remote(text):
        await asyncio.sleep(0.001)
        return "no"

    answer = either(guard.output(checks=[remote]))(lambda: "hi")
    with pytest.raises(ag.PolicyError, match="no"):
        answer()


def test_an_async_check_works_on_a_sync_function_inside_an_event_loop(guard, run):
    async def remote(text):
        await asyncio.sleep(0)
        return ag.Replace(ag.current_run().session_id)

    async def main():
        return guard.output(checks=[remote])(lambda: "hi")()

    assert asyncio.run(main()) == "session"


def test_the_third_business_violation_of_one_rule_ends_the_run(guard, run):
    def limit(call):
        return "over the limit"

    tools = guard.toolset([guard.tool(lambda amount: 1, name="pay", before=[limit])])
    assert "over the limit" in tools.dispatch("pay", {"amount": 1}).content
    assert not tools.dispatch("pay", {"amount": 2}).ok
    with pytest.raises(ag.PolicyError):
        tools.dispatch("pay", {"amount": 3})


def test_unrelated_lambdas_do_not_add_up_to_three_strikes(guard, run):
    for check in (lambda call: "a", lambda call: "b", lambda call: "c"):
        with pytest.raises(ag.PolicyError):
            guard.tool(lambda: 1, before=check)()
    assert not run.ended
