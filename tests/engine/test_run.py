import asyncio
import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import pytest
from helpers import Script, seen

import agentguard as ag
from agentguard.engine.run import MAX_RECORDS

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
