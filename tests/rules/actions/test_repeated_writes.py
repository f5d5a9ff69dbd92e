"""Once-only writes, checkpoints and undo: what is kept, and what is said."""

import asyncio
import contextvars
import threading
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

import pytest
from helpers import Script, seen
from probes import Wire, interrupt, misuse, raised, said, told, within
from pydantic import AfterValidator

import agentguard as ag
from agentguard import checks
from agentguard.engine.executor import EXECUTOR, Executor

USER = ag.Principal("u1", "north")
DONE = "pay was already done in this session, so it was not run again."
UNKEPT = {"not JSON": {"at": datetime(2026, 1, 1, tzinfo=UTC)}, "too long": "x" * 10**6}


@pytest.fixture
def make(clock):
    return lambda **options: ag.Guard(store="memory", clock=clock, loops=False, **options)


def paying(guard, body, **options):
    return guard.tool(lambda n=1, memo="": body(), name="pay", **{"once": True} | options)


def elsewhere(function, *args):
    """As another worker would, outside the call that is under way."""
    return contextvars.Context().run(function, *args)


def test_a_repeat_is_told_that_it_has_the_first_result(make):
    guard = make()
    tools = guard.toolset([paying(guard, Script("first", "second"), once="n")])
    with guard.run("s") as run:
        arguments = [{"n": 1, "memo": "茶"}, {"n": 1.0, "memo": "茶"}, {"n": 1, "memo": "tea"}]
        _, same, other = (tools.dispatch("pay", each).content for each in arguments)
    assert same.split("\n")[-1] == f"Note: {DONE} This is the first result."
    assert other.split("\n")[-1] == (
        f'Note: {DONE} That first call had other arguments: {{"n": 1, "memo": "茶"}} '
        "This is the first result."
    )
    assert said(run) == [("once.repeat", "degraded", "pay was answered with its first result")] * 2
    assert [step.outcome for step in run.steps] == ["ok", "repeated", "repeated"]


def test_a_result_that_is_not_data_is_not_kept_but_the_write_is_remembered(make):
    pay = paying(guard := make(), body := Script(threading.Lock()))
    within(guard, pay)
    error, run = within(guard, pay)
    assert told(error) == (
        "once.repeat",
        "technical",
        "pay was already done, and its result was not kept",
        f"{DONE} Its result was not kept.",
    )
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
    assert str(within(guard, pay, iter([]))[0]) == (
        "pay: the argument 'n' is not data (list_iterator), so one call cannot be told from "
        "another. Name it in ignore=."
    )


def test_an_unknown_outcome_is_listed_and_blocks_a_repeat(make, clock):
    pay = paying(guard := make(), Script(OSError()))
    within(guard, pay, principal=USER)
    (write,) = guard.unknown_writes()
    assert (write.tool, write.session_id, write.principal) == ("pay", "s", USER)
    assert write.started_at == datetime.fromtimestamp(clock.time(), UTC)
    assert told(within(guard, pay, principal=USER)[0]) == (
        "once.unknown",
        "technical",
        f"the outcome of an earlier pay is unknown; resolve {write.id} first",
        "pay was not run: it was already tried, and whether that took effect is unknown. "
        "A person has to check before it can be tried again. Tell the user.",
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
    assert misuse(resolve, 7, happened=True) == "id must be the id of an unknown write, not int"
    assert misuse(resolve, write.id, happened=1) == "happened must be True or False, not int"
    assert misuse(resolve, "x", happened=True) == "There is no write 'x' whose outcome is unknown"
    assert misuse(resolve, write.id, happened=True, result=iter([])) == (
        "result must be data, not list_iterator"
    )


def test_none_is_a_result_that_a_write_can_be_resolved_with(make):
    within(guard := make(), pay := paying(guard, Script(OSError())))
    guard.resolve(guard.unknown_writes()[0].id, happened=True, result=None)
    assert within(guard, pay)[0] is None


def test_once_and_checkpoints_need_a_session(make):
    guard = make()
    advice = "needs a session. Open the run as guard.run(session_id)."
    with guard.run(checkpoint="job"):
        assert misuse(paying(guard, Script(1))) == f"pay: once {advice}"
        assert misuse(paying(guard, Script(1), once=False)) == f"pay: a checkpoint {advice}"


def test_a_write_cannot_wait_for_itself(make):
    pay = paying(guard := make(), lambda: pay())
    assert str(within(guard, pay)[0]) == "pay has once, and is called inside the very same call"


def test_in_shadow_mode_a_repeat_runs_and_no_session_is_needed(make):
    pay = paying(guard := make(shadow=["once.repeat"]), Script(1, 2, 3))
    within(guard, pay)
    result, run = within(guard, pay)
    assert (result, said(run)) == (2, [("once.repeat", "degraded", "pay repeats an earlier call")])
    assert within(guard, pay, session=None)[0] == 3


def test_with_only_unknown_outcomes_shadowed_such_a_write_is_tried_again(make):
    pay = paying(guard := make(shadow=["once.unknown"]), Script(OSError(), "paid"))
    within(guard, pay)
    assert within(guard, pay)[0] == "paid"


@pytest.mark.parametrize(("once", "purpose"), [(True, "once"), (False, "checkpoint")])
def test_without_the_store_it_is_refused_unless_shadowed(make, once, purpose):
    def outcome(guard):
        Wire(guard).cut = True
        with guard.run("s", checkpoint="job"):
            return paying(guard, Script("paid"), once=once)()

    assert str(raised(ag.PolicyError, outcome, make())) == (
        f"pay was not run: {purpose} needs the store, which is unavailable (cut)"
    )
    assert outcome(make(shadow=[f"{purpose}.repeat"])) == "paid"


@pytest.mark.parametrize("stop", [interrupt(), ag.Refuse("no")])
@pytest.mark.parametrize("wrote_inside", [False, True])
def test_a_pause_or_refusal_leaves_nothing_unknown_unless_it_wrote_first(make, stop, wrote_inside):
    guard = make()
    inner = guard.tool(lambda: 1, effect="write" if wrote_inside else "read")
    within(guard, paying(guard, lambda: inner() and Script(stop)()))
    assert len(guard.unknown_writes()) == wrote_inside


def test_a_checkpoint_numbers_like_calls_and_belongs_to_its_name_and_session(make):
    guard = make()
    tools = guard.toolset([paying(guard, Script(*"abcdefg"), once=False)])

    def job(calls, name="job", session="s"):
        with guard.run(session, checkpoint=name) as job.run:
            return "".join(tools.dispatch("pay").content for _ in range(calls))

    assert [job(2), job(1, "other"), job(1, session="t"), job(3)] == ["ab", "c", "d", "abe"]
    assert seen(job.run) == [("checkpoint.repeat", "degraded")] * 2


def test_a_call_inside_a_tool_is_numbered_within_that_tool(make):
    guard = make()
    inner = paying(guard, Script(*"abc"), once=False)
    outer = guard.tool(lambda: inner(), name="outer")
    for _ in range(2):
        with guard.run("s", checkpoint="job"):
            assert [outer(), inner()] == ["a", "b"]


def test_a_call_is_remembered_for_preceded_by_as_long_as_its_session(make, clock):
    guard = make(session_ttl=100)
    look = guard.tool(lambda n: n, name="look", effect="read")
    pay = guard.tool(lambda n: "paid", before=checks.preceded_by("look", same="n"))
    within(guard, look, 7)
    clock.advance(99)
    assert within(guard, pay, "7")[0] == "paid"
    clock.advance(1)
    assert isinstance(within(guard, pay, 7)[0], ag.PolicyError)


def failing_block(guard, *tools):
    with guard.run("s", principal=USER) as run, suppress(KeyError), guard.transaction():
        for tool in tools:
            with suppress(OSError, ag.Refuse):
                tool()
        raise (error := KeyError())
    return run, getattr(error, "__notes__", [])


def test_a_failed_block_says_what_it_undid_and_what_is_left(make):
    guard = make()
    run, notes = failing_block(
        guard,
        guard.tool(lambda: 1, name="book", undo=lambda: None),
        guard.tool(lambda: 1, name="mail"),
        guard.tool(lambda: 1, name="hold", undo=lambda: 1 / 0),
        guard.tool(lambda: Script(OSError())(), name="lost", undo=lambda: None),
    )
    left = [
        ("undo.skipped", "warned", "lost was not undone, because its outcome is unknown"),
        ("undo.failed", "warned", "undoing hold raised ZeroDivisionError"),
        ("undo.skipped", "warned", "mail was not undone, because it has no undo"),
    ]
    assert said(run)[-4:] == [*left, ("undo.done", "repaired", "book was undone")]
    assert notes == [f"agentguard: {message}" for _, _, message in left]


def test_an_undo_acts_for_the_same_user_in_the_same_trace_under_a_key_of_its_own(make):
    guard, calls = make(), []

    def note():
        calls.append(ag.current_call())

    run, _ = failing_block(guard, guard.tool(note, undo=note))
    done, undo = calls
    assert (undo.layer, undo.name) == ("tool", "note")
    assert undo.idempotency_key == f"undo-{done.idempotency_key}"
    assert (undo.run.session_id, undo.run.principal) == ("s", USER)
    assert (undo.run.trace_id, undo.run.lineage) == (run.trace_id, (undo.run,))


def test_an_undo_is_given_what_was_injected(make):
    guard, undone = make(), []
    book = guard.tool(lambda db: 1, ignore="db", undo=lambda db: undone.append(db))
    failing_block(guard, lambda: book("connection"))
    assert undone == ["connection"]


def test_in_shadow_mode_nothing_is_undone(make):
    guard, undo = make(shadow=["undo.done"]), Script(None)
    run, _ = failing_block(guard, guard.tool(lambda: 1, undo=undo))
    assert (undo.count, seen(run)) == (0, [("undo.done", "repaired")])


def test_an_undo_frees_the_once_only_writes_inside_its_tool_too(make):
    guard = make()
    pay = paying(guard, body := Script(1))
    order = guard.tool(lambda: pay(), name="order", once=True, undo=lambda: None)
    for _ in range(2):
        assert failing_block(guard, order)[1] == []
    assert body.count == 2


def test_an_outer_block_undoes_the_writes_of_the_inner_ones(make):
    guard, undone = make(), []
    book = guard.tool(lambda n: n, undo=lambda n: undone.append(n))

    def inner():
        with guard.transaction():
            book(2)

    failing_block(guard, lambda: book(1), inner, lambda: book(3))
    assert undone == [3, 2, 1]


async def test_a_write_that_outlives_its_failed_block_is_undone_when_it_ends(make):
    guard, go_on, loops = make(), asyncio.Event(), []

    async def cancel():
        loops.append(asyncio.get_running_loop())

    @guard.tool(undo=cancel, once=True)
    async def book():
        await go_on.wait()

    async with guard.run("s"):
        with suppress(KeyError):
            async with guard.transaction():
                task = asyncio.create_task(book())
                await asyncio.sleep(0)
                raise (error := KeyError())
        assert error.__notes__ == [
            "agentguard: book is still running, and is undone if it succeeds"
        ]
        go_on.set()
        await task
        with suppress(KeyError):
            async with guard.transaction():
                await book()
                raise KeyError
    assert loops == [asyncio.get_running_loop()] * 2


def test_a_transaction_needs_a_run(guard):
    assert misuse(guard.transaction().__enter__) == (
        "A transaction belongs to a run. Open it inside `with guard.run():`."
    )


@pytest.mark.parametrize("shadow", [False, True])
def test_in_test_mode_a_write_with_no_dry_run_is_refused(make, shadow):
    guard = make(shadow=shadow)
    context = contextvars.copy_context()
    context.run(EXECUTOR.set, Executor())
    error, run = context.run(within, guard, paying(guard, Script(1), once=False))
    assert told(error) == (
        "tool.test_mode",
        "technical",
        "pay was not run: in test mode, a tool that is not a read needs a dry_run",
        "pay is switched off for now.",
    )
    assert (run.source, seen(run)[0]) == ("validation", ("tool.test_mode", "blocked"))
