"""Deadlines, and the work that outlives them."""

import asyncio
import subprocess
import sys
import threading

import pytest
from helpers import (
    Script,
    fail,
    raised,
    reading,
    run_python,
    said,
    seen,
    told,
    within,
)
from wording import wording

import agentguard as ag
from agentguard.runtime import workers
from agentguard.runtime.workers import MAX_ABANDONED

BRIEF = 0.02


def test_a_sync_timeout_returns_while_the_function_still_hangs(guard, run, hang):
    with pytest.raises(TimeoutError, match="may still be going on") as caught:
        guard.tool(lambda: hang(), effect="read", timeout=BRIEF)()
    assert isinstance(caught.value, ag.GuardTimeoutError)
    assert seen(run) == [("tool.timeout", "blocked")]


def test_an_async_timeout_returns_though_the_function_resists(guard, run):
    async def main():
        over, log = asyncio.Event(), []

        @guard.tool(effect="read", timeout=BRIEF)
        async def stubborn():
            try:
                await over.wait()
            except asyncio.CancelledError:
                log.append("cancelled")
                await over.wait()

        with pytest.raises(ag.GuardTimeoutError):
            await stubborn()
        over.set()
        return log

    assert asyncio.run(main()) == ["cancelled"]


def test_cancelling_the_caller_cancels_the_work(guard, run):
    async def main():
        started, log = asyncio.Event(), []

        @guard.tool(effect="read", timeout=60, retry=2)
        async def wait():
            try:
                started.set()
                await asyncio.Event().wait()
            finally:
                log.append("cleaned up")

        task = asyncio.create_task(wait())
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return log

    assert (asyncio.run(main()), run.violations) == (["cleaned up"], [])


def test_abandoned_threads_are_bounded(guard, run, hang):
    before = threading.active_count()
    tool = guard.tool(lambda: hang(), timeout=0.001)
    fail(tool, MAX_ABANDONED + 20, ag.GuardTimeoutError)
    assert threading.active_count() - before <= MAX_ABANDONED
    assert [step.outcome for step in run.steps[-21:]] == ["unknown"] + ["refused"] * 20


def test_an_abandoned_thread_does_not_block_exit():
    program = """
import threading, agentguard as ag
guard = ag.Guard()
with guard.run():
    tool = guard.tool(lambda: threading.Event().wait(), name="t", timeout=0.01)
    assert not guard.toolset([tool]).dispatch("t").ok
"""
    done = subprocess.run([sys.executable, "-c", program], timeout=60, capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"")


def test_slow_only_warns(guard, run, clock, either):
    tool = either(guard.tool(slow=2))(lambda seconds: clock.advance(seconds) or "done")
    assert [tool(2), tool(3)] == ["done", "done"]
    assert seen(run) == [("tool.slow", "warned")]


def test_an_attempt_that_timed_out_can_start_no_write(guard, run):
    write, late, over = Script("paid"), threading.Event(), threading.Semaphore(0)
    pay = guard.tool(lambda: write())

    @guard.decision(timeout=BRIEF, retry=2)
    def think():
        try:
            late.wait(30)
            return pay()
        finally:
            over.release()

    fail(think, error=ag.GuardTimeoutError)
    late.set()
    assert all(over.acquire(timeout=30) for _ in range(3))
    assert write.count == 0


@pytest.mark.parametrize("streams", [False, True])
async def test_threads_that_cancelled_callers_leave_hanging_are_limited_too(hang, streams):
    guard, began = ag.Guard(loops=False), threading.Semaphore(0)

    def wait():
        began.release()
        hang()

    tools = guard.toolset([guard.tool((lambda: (yield wait())) if streams else wait, name="t")])
    async with guard.run():
        for _ in range(32):
            task = asyncio.create_task(tools.adispatch("t"))
            await asyncio.to_thread(began.acquire)
            task.cancel()
            await asyncio.wait([task])
        told = (await tools.adispatch("t")).content
    assert told == wording(32)


def test_an_approver_that_hangs_is_not_given_ever_more_threads(hang):
    approver = Script(None)
    guard = ag.Guard(approver=lambda request: approver() or hang(), approval_timeout=0.01)
    pay = guard.tool(lambda: 1, risk="critical")
    for _ in range(33):
        with pytest.raises(ag.PolicyError) as caught, guard.run():
            pay()
    assert "still hangs on 32 earlier requests" in str(caught.value)
    assert approver.count <= 32


def test_async_checks_work_in_gevents_greenlets():
    pytest.importorskip("gevent")
    program = """if True:
        from gevent import monkey
        monkey.patch_all()
        import asyncio, gevent.pool, sys, agentguard as ag
        sys.stderr = sys.stdout

        async def check(n):
            await asyncio.sleep(0.01)
            return ag.current_run().session_id == str(n) and n != 3

        guard = ag.Guard()
        echo = guard.tool(lambda n: n, effect="read", checks=check)
        __import__("logging").disable()

        def request(n):
            try:
                with guard.run(str(n)):
                    return echo(n)
            except ag.PolicyError as error:
                return error.violation.rule

        print(*gevent.pool.Pool(6).map(request, range(6)))
    """
    assert run_python("-c", program).strip() == "0 1 2 check.check 4 5"


@pytest.mark.parametrize("took", [2, 2.5])
def test_slowness_and_a_shadowed_deadline_are_measured(clock, took):
    guard = ag.Guard(shadow=["tool.timeout"], clock=clock)
    clock.advance(100)
    result, run = within(guard, reading(guard, lambda: clock.advance(took) or 1, timeout=2, slow=2))
    late = [("tool.slow", "warned", wording(2.5, 2)), ("tool.timeout", "blocked", wording(2))]
    assert (result, sorted(said(run))) == (1, late if took > 2 else [])


def test_after_32_calls_that_hang_no_more_are_started(guard, hang):
    tool = reading(guard, hang, timeout=1e-6)
    errors = [within(guard, tool)[0] for _ in range(33)]
    assert [told(error)[::2] for error in errors[-2:]] == [
        ("tool.timeout", wording("1e-06")),
        ("tool.timeout", wording(32)),
    ]


async def test_tasks_that_resist_cancellation_count_as_hanging_until_they_end(guard):
    over, tasks = asyncio.Event(), []

    @guard.tool(effect="read", timeout=1e-6)
    async def stubborn():
        tasks.append(asyncio.current_task())
        try:
            await asyncio.Future()
        finally:
            await over.wait()

    async def outcome():
        with guard.run(), pytest.raises(ag.GuardTimeoutError) as caught:
            await stubborn()
        return "hanging" in str(caught.value)

    assert [await outcome() for _ in range(33)] == [False] * 32 + [True]
    over.set()
    await asyncio.wait(tasks)
    assert not await outcome()


@pytest.mark.parametrize("nested", [False, True])
def test_work_that_timed_out_can_start_no_more_calls(guard, run, nested):
    go_on, over, write = threading.Event(), threading.Event(), Script(1)
    pay = guard.tool(lambda: write(), name="pay")
    begun = threading.Event()

    def work():
        try:
            begun.set()
            go_on.wait()
            pay()
        finally:
            over.set()

    inner = guard.tool(work, effect="read", timeout=600) if nested else work
    raised(ag.GuardTimeoutError, reading(guard, inner, timeout=0.02))
    go_on.set()
    assert not begun.is_set() or over.wait()
    assert write.count == 0


async def test_a_task_that_timed_out_can_start_no_more_calls(guard):
    write, tasks = Script(1), []
    pay, go_on = guard.tool(lambda: write(), name="pay"), asyncio.Event()

    @guard.tool(effect="read", timeout=1e-6)
    async def work():
        tasks.append(asyncio.current_task())
        try:
            await asyncio.Future()
        finally:
            await go_on.wait()
            pay()

    with guard.run():
        with pytest.raises(ag.GuardTimeoutError, match="after 1e-06 s"):
            await work()
        go_on.set()
        await asyncio.wait(tasks)
    assert write.count == 0


async def test_cancelling_a_call_with_a_deadline_waits_for_its_clean_up(guard):
    begun, cleaned = asyncio.Event(), []

    @guard.tool(effect="read", timeout=600)
    async def work():
        try:
            begun.set()
            await asyncio.Future()
        finally:
            for _ in range(5):
                await asyncio.sleep(0)
            cleaned.append(True)

    with guard.run():
        task = asyncio.create_task(work())
        await begun.wait()
        task.cancel()
        await asyncio.wait([task])
    assert (task.cancelled(), cleaned) == (True, [True])


def test_a_deadline_reuses_one_thread_that_does_not_hold_up_exit(guard, run):
    where = reading(guard, threading.current_thread, timeout=1e300)
    (thread,) = {where(), where()}
    assert (thread.name, thread.daemon) == ("agentguard", True)


def test_a_deadlines_thread_ends_when_idle_and_the_next_call_gets_another(guard, run, monkeypatch):
    monkeypatch.setattr(workers, "_IDLE_SECONDS", 0)
    threads = []
    tool = guard.tool(lambda n: threads.append(threading.current_thread()), timeout=60)
    for n in range(2):
        tool(n)
        threads[n].join(10)
        assert not threads[n].is_alive()
    assert threads[0] is not threads[1]
