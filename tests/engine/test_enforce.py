"""``enforce=`` turns up what only warns, and ``shadow=`` turns down users' own rules too."""

import pytest
from helpers import misuse, seen, within

import agentguard as ag


def large(call):
    return ag.Fail("that is a lot", action="warn") if call.arguments["amount"] > 100 else None


def paying(guard):
    return guard.tool(lambda amount: "paid", name="pay", before=[large])


def test_a_warning_stays_a_warning_until_it_is_turned_up():
    guard = ag.Guard(enforce=["check.other"])
    result, run = within(guard, paying(guard), 500)
    assert (result, seen(run)) == ("paid", [("check.large", "warned")])


@pytest.mark.parametrize("pattern", ["check.large", "check.*", "*"])
def test_a_warning_that_is_turned_up_refuses(pattern):
    guard = ag.Guard(enforce=[pattern])
    pay = paying(guard)
    error, run = within(guard, pay, 500)
    assert (type(error), seen(run)) == (ag.PolicyError, [("check.large", "blocked")])
    assert within(guard, pay, 5)[0] == "paid"


@pytest.mark.parametrize("shadow", [True, ["check.large"]])
def test_shadow_wins_and_records_what_enforce_would_do(shadow):
    guard = ag.Guard(enforce=["check.*"], shadow=shadow)
    result, run = within(guard, paying(guard), 500)
    (violation,) = run.violations
    assert (result, violation.action, violation.enforced) == ("paid", "blocked", False)


@pytest.mark.parametrize("option", ["shadow", "enforce"])
def test_a_slip_in_a_rules_name_is_refused_and_a_name_of_ones_own_is_not(option):
    assert "loop.repeat" in misuse(ag.Guard, **{option: ["loop.repaet"]})
    assert ag.Guard(**{option: ["billing.hours"]})


async def opening_hours(call, proceed):
    shut = ag.Violation(
        "tool", "billing.hours", call.name, "business", "blocked", True, "we are shut"
    )
    raise ag.PolicyError(shut)


@pytest.mark.parametrize(("shadow", "runs"), [(["billing.*"], True), (True, False), ([], False)])
def test_a_middlewares_refusal_is_lifted_only_by_its_name(shadow, runs):
    guard = ag.Guard(middleware=[opening_hours], shadow=shadow)
    result, run = within(guard, paying(guard), 5)
    assert (result == "paid") is runs
    assert seen(run) == [("billing.hours", "blocked")]
