import asyncio
import contextvars
import gc
import logging
import pickle
import re
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import get_args
from uuid import UUID

import pytest
from helpers import (
    Script,
    interrupt,
    misuse,
    raised,
    seen,
    within,
)
from wording import wording

import agentguard as ag
from agentguard.engine.run import MAX_RECORDS, StepOutcome

TRACEPARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


def test_there_is_no_run_or_call_outside(guard):
    with guard.run() as run:
        assert ag.current_run() is run
    assert ag.current_run() is None
    assert ag.current_call() is None


def test_the_outermost_call_opens_a_run_in_its_session(guard, either):
    @either(guard.input)
    def answer(question: str, session_id: str):
        return ag.current_run()

    first, second = answer("hi", "a"), answer("hi", session_id="b")
    assert (first.session_id, second.session_id) == ("a", "b")
    assert first.trace_id != second.trace_id


def test_a_tool_never_chooses_the_session_and_warns_once_outside_a_run(guard):
    @guard.tool
    def look(session_id: str):
        return ag.current_run().session_id

    with pytest.warns(UserWarning, match="outside a run") as caught:
        assert [look("theirs"), look("theirs")] == [None, None]
    assert [warning.filename for warning in caught] == [__file__]


def test_a_child_shares_the_trace_and_spends_from_its_parent(guard):
    user = ag.Principal("u", "tenant")
    with guard.run("s", principal=user) as parent:
        with guard.run() as child:
            child.add_usage(3, 4)
        assert ag.current_run() is parent
    assert (child.trace_id, child.session_id, child.principal) == (parent.trace_id, "s", user)
    assert parent.usage.total_tokens == 7


def test_another_session_inside_a_run_gets_a_run_of_its_own(guard, run):
    @guard.input
    def answer(question: str, session_id: str):
        return ag.current_run()

    assert answer("hi", "session") is run
    assert answer("hi", "other").session_id == "other"


def test_a_worker_started_in_one_request_does_not_lend_it_to_the_next(guard):
    async def main():
        go = asyncio.Event()

        async def worker():
            await go.wait()
            with guard.run() as later:
                return later

        with guard.run("first", principal=ag.Principal("first")) as first:
            task = asyncio.create_task(worker())
        go.set()
        return first, await task

    first, later = asyncio.run(main())
    assert (later.session_id, later.principal) == (None, None)
    assert later.trace_id != first.trace_id


@pytest.mark.parametrize("session_id", ["", " ", "x" * 129, "a\nb", "a\x00", 1.5])
def test_a_bad_session_id_is_refused(guard, session_id):
    with pytest.raises(ag.ContractError, match="1 to 128"), guard.run(session_id):
        pass
    assert ag.current_run() is None


@pytest.mark.parametrize("session_id", ["x" * 128, "会话", UUID(int=5), 7])
def test_a_good_session_id_is_kept_whole(guard, session_id):
    with guard.run(session_id) as run:
        assert run.session_id == str(session_id)


def test_a_traceparent_is_taken_in_and_handed_on(guard):
    with guard.run(traceparent=TRACEPARENT) as run:
        version, trace, span, flags = run.traceparent.split("-")
    assert (version, trace, flags) == ("00", "4bf92f3577b34da6a3ce929d0e0e4736", "01")
    assert run.trace_id == trace
    assert len(span) == 16
    assert span not in TRACEPARENT


@pytest.mark.parametrize(
    "header",
    ["junk", "ff" + TRACEPARENT[2:], TRACEPARENT + "-more", f"00-{'0' * 32}-{'1' * 16}-01"],
)
def test_a_malformed_traceparent_starts_a_new_trace(guard, header):
    with guard.run(traceparent=header) as run:
        assert len(run.trace_id) == 32
        assert run.trace_id not in header


def test_bind_carries_the_run_into_threads(guard, run):
    together = threading.Barrier(4)

    def work(_):
        together.wait()
        return ag.current_run()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run.bind(work), range(4))) == [run] * 4
        assert pool.submit(ag.current_run).result() is None


def test_an_ended_run_stays_ended_though_the_error_was_swallowed(guard, run):
    body = Script("ok")
    steal = guard.tool(lambda: 1, before=[lambda call: ag.Fail("no", kind="security")])
    innocent = guard.tool(lambda: body())
    with pytest.raises(ag.SecurityError) as first:
        steal()
    with pytest.raises(ag.SecurityError) as second:
        innocent()
    assert second.value is first.value
    assert body.count == 0


def test_a_security_violation_in_a_child_ends_its_parent(guard, run):
    steal = guard.tool(lambda: 1, before=[lambda call: ag.Fail("no", kind="security")])
    with pytest.raises(ag.SecurityError), guard.run():
        steal()
    assert run.ended


def test_a_violation_carries_its_run_and_version(guard, run):
    @guard.tool
    def double(number: int) -> int:
        return number * 2

    with pytest.raises(ag.ContractError) as caught:
        double("two")
    violation = caught.value.violation
    assert run.violations == [violation]
    assert (violation.trace_id, violation.session_id) == (run.trace_id, "session")
    assert (violation.layer, violation.target, violation.version) == ("tool", "double", "v1")
    assert [(step.name, step.outcome) for step in run.steps] == [("double", "refused")]


@pytest.mark.parametrize("error_type", [ag.GuardError, *ag.GuardError.__subclasses__()])
def test_errors_can_be_pickled(error_type):
    copy = pickle.loads(pickle.dumps(error := error_type("why", "tell the model")))
    assert (type(copy), copy.violation) == (error_type, error.violation)
    assert (str(copy), copy.feedback) == ("why", "tell the model")


def test_a_long_run_keeps_a_bounded_record():
    guard = ag.Guard(budget=ag.Budget(tool_calls=10**6))
    echo = guard.tool(lambda number: number)
    with guard.run() as run:
        for number in range(3 * MAX_RECORDS):
            echo(number)
    assert len(run.steps) <= MAX_RECORDS
    assert len(run.steps) + run.dropped == run.usage.tool_calls == 3 * MAX_RECORDS


def test_nothing_keeps_a_finished_run_alive(guard):
    tool = guard.tool(lambda: 1, timeout=60)
    with guard.run() as run:
        tool()
    reference = weakref.ref(run)
    del run
    for _ in range(20):  # the worker thread lets go just after it reports
        gc.collect()
        if reference() is None:
            break
    assert reference() is None


def _assert_apart(runs, count):
    assert len({run.trace_id for run in runs}) == count
    for number, run in enumerate(runs):
        assert run.session_id == f"s{number}"
        assert (run.usage.tool_calls, run.usage.input_tokens) == (4, 4 * number)
        assert seen(run) == [("loop.repeat", "warned")]
        assert run.violations[0].trace_id == run.trace_id


@pytest.mark.heavy
def test_1000_runs_on_tasks_stay_apart(guard):
    """Each makes the same call four times: a shared history would stop them."""

    @guard.tool(effect="read", timeout=60)
    async def spend() -> str:
        await asyncio.sleep(0)
        run = ag.current_run()
        run.add_usage(int(run.session_id[1:]))
        return "same"

    @guard.input
    async def answer(question: str, session_id: str):
        for _ in range(4):
            await spend()
        return ag.current_run()

    async def main():
        return await asyncio.gather(*(answer("hi", f"s{number}") for number in range(1000)))

    _assert_apart(asyncio.run(main()), 1000)


def test_64_runs_on_threads_stay_apart(guard):
    together = threading.Barrier(64)

    @guard.tool(effect="read", timeout=60)
    def spend() -> str:
        together.wait()
        run = ag.current_run()
        run.add_usage(int(run.session_id[1:]))
        return "same"

    @guard.input
    def answer(question: str, session_id: str):
        for _ in range(4):
            spend()
        return ag.current_run()

    with ThreadPoolExecutor(64) as pool:
        _assert_apart(list(pool.map(lambda n: answer("hi", f"s{n}"), range(64))), 64)


def test_a_run_drops_its_oldest_200_steps_when_it_has_over_2000(guard, run):
    think = guard.output(lambda: "hello")
    think()
    run.steps *= 1999
    think()
    assert (len(run.steps), run.dropped) == (2000, 0)
    think()
    assert (len(run.steps), repr(run.dropped)) == (1801, "200")


def test_a_run_may_be_left_in_another_context_than_it_was_entered_in(guard):
    run = contextvars.copy_context().run(guard.run().__enter__)
    run.__exit__(None, None, None)
    assert (run.closed, ag.current_run()) == (True, None)


def test_the_type_of_a_steps_outcome_lists_just_those_that_occur():
    guard = ag.Guard(store="memory")

    def tool(outcome, **options):
        return guard.tool(lambda: Script(outcome)(), **{"effect": "read"} | options)

    once = tool(1, effect="write", once=True)
    calls = {
        "ok": once,
        "repeated": once,
        "degraded": tool(OSError(), fallback=lambda: 1),
        "waiting": tool(1, risk="critical"),
        "refused": tool(ag.Refuse("no")),
        "failed": tool(OSError()),
        "unknown": tool(OSError(), effect="write"),
        "interrupted": tool(interrupt()),
    }
    assert [within(guard, each)[1].steps[0].outcome for each in calls.values()] == list(calls)
    assert set(get_args(StepOutcome)) == set(calls)


TRACE, SPAN = "a" * 32, "b" * 16


def test_a_call_starts_clean_and_has_one_key_of_its_own(guard, run):
    def look():
        call = ag.current_call()
        assert call.idempotency_key == call.idempotency_key
        assert (call.attempt, call.error, call.reply) == (1, None, None)
        return call.idempotency_key

    keys = {guard.tool(look)() for _ in range(2)}
    assert [bool(re.fullmatch("[0-9a-f]{32}", key)) for key in keys] == [True, True]
    assert (run.steps[0].approved_by, run.source, run.dropped) == (None, None, 0)


def test_a_run_passes_on_the_trace_and_flags_that_it_was_given(guard):
    with guard.run(traceparent=f" 00-{TRACE}-{SPAN}-00\n") as outer, guard.run() as inner:
        for run in (outer, inner):
            assert re.fullmatch(f"00-{TRACE}-(?!{SPAN})[0-9a-f]{{16}}-00", run.traceparent)
            assert (run.traceparent, run.remote_parent) == (run.traceparent, (SPAN, "00"))
    with guard.run() as run:
        assert re.fullmatch(f"00-{run.trace_id}-[0-9a-f]{{16}}-01", run.traceparent)
        assert (len(run.trace_id), run.remote_parent) == (32, None)


def test_a_run_is_entered_once(guard, run):
    assert misuse(run.__enter__) == wording()


def test_a_child_run_inherits_who_it_acts_for_unless_it_is_told(guard):
    ann, bob = ag.Principal("ann"), ag.Principal("bob")
    with guard.run("s", principal=ann), guard.run() as same, guard.run("t", principal=bob) as other:
        assert (same.session_id, same.principal) == ("s", ann)
        assert (other.session_id, other.principal) == ("t", bob)


def test_a_run_keeps_its_latest_2000_records(run):
    records = list(range(2000))
    for more in (0, 1, 199, 1):
        records += range(more)
        run.trim(records)
    assert (records[0], len(records), run.dropped) == (400, 1801, 400)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_run_is_logged_once_with_its_error_when_its_last_stream_ends(guard, caplog, is_async):
    caplog.set_level(logging.INFO, "agentguard")
    streams = []

    @guard.output
    def talk():
        yield "hello"

    def request():
        with guard.run():
            streams.append(talk())
            raise KeyError

    async def arequest():
        async with guard.run():
            streams.append(talk())
            raise KeyError

    with guard.run() as outer:
        raised(KeyError, (lambda: asyncio.run(arequest())) if is_async else request)
    assert (caplog.records, outer.closed) == ([], False)
    assert list(streams[0]) == ["hello"]
    assert [record.agentguard.get("error") for record in caplog.records] == ["KeyError", None]


async def test_a_bound_function_runs_in_the_run_and_keeps_its_name(guard):
    async def where(a, *, b):
        return ag.current_run(), a, b

    def here(a, *, b):
        return ag.current_run(), a, b

    run = guard.run()
    assert run.bind(here)(1, b=2) == await run.bind(where)(1, b=2) == (run, 1, 2)
    assert (run.bind(here).__name__, run.bind(where).__name__) == ("here", "where")
    assert ag.current_run() is None


def test_a_function_bound_earlier_knows_of_the_call_that_it_is_used_in(guard, run):
    bound = run.bind(ag.current_call)
    assert guard.tool(lambda: bound().name, name="outer")() == "outer"


async def test_a_task_that_reschedules_itself_does_not_keep_its_earlier_calls(guard):
    class Job:
        pass

    jobs, kept = [], asyncio.Future()

    @guard.input
    async def tick(left: int, job):
        jobs.append(weakref.ref(job))
        if left:
            tick.next = asyncio.create_task(tick(left - 1, Job()))
        else:
            gc.collect()
            kept.set_result(sum(job() is not None for job in jobs))

    await tick(20, Job())
    assert await kept <= 2  # this call, and the one whose context it was started in
