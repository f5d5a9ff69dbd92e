"""What is kept of a once-only write, and what a repeat gets."""

import threading
from datetime import UTC, datetime
from typing import Annotated

import pytest
from helpers import (
    Script,
    StoreProxy,
    elsewhere,
    interrupt,
    misuse,
    raised,
    said,
    seen,
    told,
    within,
)
from pydantic import AfterValidator
from wording import wording

import agentguard as ag

USER = ag.Principal("u1", "north")
UNKEPT = {"not JSON": {"at": datetime(2026, 1, 1, tzinfo=UTC)}, "too long": "x" * 10**6}


def misuse_in_a_run(guard, tool, *args):
    with guard.run("s"):
        return misuse(tool, *args)


def paying(guard, body, **options):
    return guard.tool(lambda n=1, memo="": body(), name="pay", **{"once": True} | options)


def test_a_repeat_is_told_that_it_has_the_first_result(make):
    guard = make()
    tools = guard.toolset([paying(guard, Script("first", "second"), once="n")])
    with guard.run("s") as run:
        arguments = [{"n": 1, "memo": "茶"}, {"n": 1.0, "memo": "茶"}, {"n": 1, "memo": "tea"}]
        _, same, other = (tools.dispatch("pay", each).content for each in arguments)
    assert same.split("\n")[-1] == wording("pay", "first")
    assert other.split("\n")[-1] == wording("pay", '{"n": 1, "memo": "茶"}')
    assert said(run) == [("once.repeat", "degraded", wording("pay", "first"))] * 2
    assert [step.outcome for step in run.steps] == ["ok", "repeated", "repeated"]


def test_a_result_that_is_not_data_is_not_kept_but_the_write_is_remembered(make):
    pay = paying(guard := make(), body := Script(threading.Lock()))
    within(guard, pay)
    error, run = within(guard, pay)
    assert told(error) == ("once.repeat", "technical", wording(), wording())
    assert (body.count, seen(run)) == (1, [("once.repeat", "blocked")])


def test_what_is_harmless_to_repeat_is_run_again_if_its_result_was_huge_or_degraded(make):
    body = Script("x" * 1_000_000, OSError(), "real", "again")
    pay = paying(guard := make(), body, effect="idempotent", fallback=lambda n, memo: "cached")
    assert [within(guard, pay)[0] for _ in range(4)][1:] == ["cached", "real", "real"]


def test_a_write_is_forgotten_with_its_session(make, clock):
    pay = paying(guard := make(session_ttl=100), Script(1, 2))
    results = []
    for wait in (0, 99, 1):
        clock.advance(wait)
        results.append(within(guard, pay)[0])
    assert results == [1, 1, 2]


def test_arguments_that_are_not_data_may_come_along(make):
    pay = paying(guard := make(), Script(OSError()), once="n")
    endless = []
    endless.append(endless)
    within(guard, pay, 1, threading.Lock())
    within(guard, pay, 2, endless)
    assert [write.arguments for write in guard.unknown_writes()] == [{"n": 1}, {"n": 2}]


def test_an_argument_that_identifies_a_write_must_be_data(make):
    pay = paying(guard := make(), Script(1))
    assert misuse_in_a_run(guard, pay, iter([])) == wording("n", "list_iterator", "ignore")


def test_an_unknown_outcome_is_listed_and_blocks_a_repeat(make, clock):
    pay = paying(guard := make(), Script(OSError()))
    within(guard, pay, principal=USER)
    (write,) = guard.unknown_writes()
    assert (write.tool, write.session_id, write.principal) == ("pay", "s", USER)
    assert write.started_at == datetime.fromtimestamp(clock.time(), UTC)
    assert told(within(guard, pay, principal=USER)[0]) == (
        "once.unknown",
        "technical",
        wording("pay", write.id),
        wording("pay"),
    )


def test_unknown_writes_are_listed_oldest_first(make, clock):
    pay = paying(guard := make(), Script(OSError()))
    for number, wait in ((2, 5), (1, -3), (3, 9)):
        clock.advance(wait)
        within(guard, pay, number)
    assert [write.arguments["n"] for write in guard.unknown_writes()] == [1, 2, 3]


def test_a_running_write_becomes_unknown_when_its_lease_ends(make, clock):
    guard = make()

    def body():
        clock.advance(9.5)
        before = guard.unknown_writes()
        clock.advance(0.5)
        (write,) = guard.unknown_writes()
        guard.resolve(write.id, happened=False)
        return before

    assert within(guard, paying(guard, body))[0] == []
    clock.advance(100)
    assert guard.unknown_writes() == []


@pytest.mark.parametrize("ending", [OSError, ag.Refuse])
def test_a_late_failure_does_not_overrule_the_person_who_resolved_the_write(make, clock, ending):
    def body():
        clock.advance(10)
        guard.resolve(guard.unknown_writes()[0].id, happened=True, result="paid")
        raise ending("too late")

    within(guard := make(), pay := paying(guard, body))
    assert (guard.unknown_writes(), within(guard, pay)[0]) == ([], "paid")


@pytest.mark.parametrize("first", UNKEPT.values(), ids=UNKEPT)
@pytest.mark.parametrize("effect", ["read", "idempotent"])
def test_a_harmless_call_whose_result_cannot_be_rebuilt_runs_again_on_resuming(make, effect, first):
    guard, results = make(), []
    look = paying(
        guard, Script(first, "second", "third"), effect=effect, once=False, max_result_chars=10**7
    )
    for _ in range(3):
        with guard.run("s", checkpoint="job"):
            results.append(look())
    assert results == [first, "second", "second"]


@pytest.mark.parametrize("effect", ["read", "idempotent", "write"])
def test_a_stored_result_is_rebuilt_once_for_a_repeat(make, effect):
    guard, validated = make(), []

    @guard.tool(effect=effect)
    def look() -> Annotated[int, AfterValidator(lambda n: validated.append(n) or n)]:
        return 7

    for _ in range(2):
        validated.clear()
        with guard.run("s", checkpoint="job") as run:
            assert look() == 7
    assert (seen(run), validated) == ([("checkpoint.repeat", "degraded")], [7])


@pytest.mark.parametrize("first", UNKEPT.values(), ids=UNKEPT)
def test_an_idempotent_write_is_not_run_again_with_other_arguments(make, first):
    pay = paying(
        guard := make(),
        Script(first, "second"),
        effect="idempotent",
        once="n",
        max_result_chars=10**7,
    )
    within(guard, pay, 1, "tea")
    assert within(guard, pay, 1, "coffee")[0].violation.rule == "once.repeat"
    assert within(guard, pay, 1, "tea")[0] == "second"


@pytest.mark.parametrize("effect", ["write", "idempotent"])
def test_a_repeat_waits_ever_longer_for_the_first_call_until_its_lease_ends(make, clock, effect):
    guard, results = make(), []

    def body():
        if not clock.sleeps:
            results.append(elsewhere(within, guard, pay)[0])
        return "paid"

    within(guard, pay := paying(guard, body, effect=effect))
    assert clock.sleeps[:8] == [0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.25, 0.25]
    assert 10 <= sum(clock.sleeps) < 10.25
    assert results[0].violation.rule == "once.unknown" if effect == "write" else results == ["paid"]


def test_resolving_wrongly_is_explained(make):
    within(guard := make(), paying(guard, Script(OSError())))
    (write,) = guard.unknown_writes()
    resolve = guard.resolve
    assert misuse(resolve, 7, happened=True) == wording()
    assert misuse(resolve, write.id, happened=1) == wording("happened")
    assert misuse(resolve, "x", happened=True) == wording()
    assert misuse(resolve, write.id, happened=True, result=iter([])) == wording("result")


def test_none_is_a_result_that_a_write_can_be_resolved_with(make):
    within(guard := make(), pay := paying(guard, Script(OSError())))
    guard.resolve(guard.unknown_writes()[0].id, happened=True, result=None)
    assert within(guard, pay)[0] is None


def test_once_and_checkpoints_need_a_session(make):
    guard = make()
    with guard.run(checkpoint="job"):
        assert misuse(paying(guard, Script(1))) == wording("once")
        assert misuse(paying(guard, Script(1), once=False)) == wording("checkpoint")


def test_a_write_cannot_wait_for_itself(make):
    pay = paying(guard := make(), lambda: pay())
    assert misuse_in_a_run(guard, pay) == wording("once")


def test_in_shadow_mode_a_repeat_runs_and_no_session_is_needed(make):
    pay = paying(guard := make(shadow=["once.repeat"]), Script(1, 2, 3))
    within(guard, pay)
    result, run = within(guard, pay)
    assert (result, said(run)) == (2, [("once.repeat", "degraded", wording())])
    assert within(guard, pay, session=None)[0] == 3


def test_with_only_unknown_outcomes_shadowed_such_a_write_is_tried_again(make):
    pay = paying(guard := make(shadow=["once.unknown"]), Script(OSError(), "paid"))
    within(guard, pay)
    assert within(guard, pay)[0] == "paid"


@pytest.mark.parametrize(("once", "purpose"), [(True, "once"), (False, "checkpoint")])
def test_without_the_store_it_is_refused_unless_shadowed(make, once, purpose):
    def outcome(guard):
        StoreProxy(guard).down = True
        with guard.run("s", checkpoint="job"):
            return paying(guard, Script("paid"), once=once)()

    assert str(raised(ag.PolicyError, outcome, make())) == wording(purpose)
    assert outcome(make(shadow=[f"{purpose}.repeat"])) == "paid"


@pytest.mark.parametrize("stop", [interrupt(), ag.Refuse("no")])
@pytest.mark.parametrize("wrote_inside", [False, True])
def test_a_pause_or_refusal_leaves_nothing_unknown_unless_it_wrote_first(make, stop, wrote_inside):
    guard = make()
    inner = guard.tool(lambda: 1, effect="write" if wrote_inside else "read")
    within(guard, paying(guard, lambda: inner() and Script(stop)()))
    assert len(guard.unknown_writes()) == wrote_inside


def test_with_its_budget_spent_a_repeat_is_answered_and_a_new_write_is_left_unmade(make):
    guard = make()
    pay = guard.tool(lambda n: n, once=True, budget=ag.Budget(tool_calls=1))
    with guard.run("s"):
        assert (pay(1), pay(1)) == (1, 1)
        raised(ag.BudgetError, pay, 2)
    assert within(guard, pay, 2)[0] == 2
