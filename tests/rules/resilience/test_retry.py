import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import tenacity
from helpers import Script, run_python, seen

import agentguard as ag
from agentguard.rules.resilience.timeout import MAX_ABANDONED

DOWN = ConnectionError("down")
BRIEF = 0.02


@pytest.fixture
def guard(clock):
    return ag.Guard("test", clock=clock, loops=False)


def fail(tool, times=1, error=ConnectionError):
    for _ in range(times):
        with pytest.raises(error):
            tool()


def test_a_transient_error_is_retried_with_growing_jittered_waits(guard, run, clock, either):
    body, calls = Script(DOWN, DOWN, DOWN, "ok"), []

    @either(guard.tool(effect="read", retry=3))
    def read():
        call = ag.current_call()
        calls.append((call.attempt, call.error, call.idempotency_key))
        return body()

    assert read() == "ok"
    key = calls[0][2]
    assert calls == [(1, None, key), (2, DOWN, key), (3, DOWN, key), (4, DOWN, key)]
    assert all(low < wait <= low + 0.5 for low, wait in zip((0.5, 1, 2), clock.sleeps, strict=True))
    assert (seen(run), run.usage.tool_calls) == ([("tool.error", "retried")] * 3, 4)


@pytest.mark.parametrize(
    ("error", "attempts"), [(DOWN, 3), (ValueError(), 1), (ag.Refuse("no"), 1)]
)
def test_the_tools_own_last_exception_is_raised(guard, run, either, error, attempts):
    body = Script(error)
    fail(either(guard.tool(effect="idempotent", retry=2))(lambda: body()), error=type(error))
    assert body.count == attempts


def test_retry_takes_a_filter_and_a_tenacity_strategy_capped_at_max_wait(guard, run, clock):
    body = Script(KeyError())
    retry = ag.Retry(3, on=KeyError, wait=tenacity.wait_incrementing(1, 2), max_wait=4)
    fail(guard.tool(lambda: body(), effect="read", retry=retry), error=KeyError)
    assert clock.sleeps == [1, 3, 4]


def test_a_broken_result_is_retried_only_on_request(guard, run):
    body = Script(None, None, 1)
    fail(guard.tool(lambda: body(), returns=int, effect="read", retry=2), error=ag.ContractError)
    retry = ag.Retry(1, on=ag.ContractError)
    assert guard.tool(lambda: body(), returns=int, effect="read", retry=retry)() == 1


def test_nested_calls_do_not_multiply_attempts(guard, run):
    body = Script(DOWN)
    inner = guard.tool(lambda: body(), effect="read", retry=2)
    middle = guard.tool(lambda: inner(), effect="read", retry=2)
    fail(guard.decision(retry=2)(lambda messages=(): middle()))
    assert body.count == 3


def test_an_outer_retry_or_fallback_never_follows_an_inner_write(guard, run):
    write = Script("paid")
    pay = guard.tool(lambda: write())

    @guard.tool(effect="read", retry=2, fallback=lambda: "nothing happened")
    def workflow():
        pay()
        raise DOWN

    fail(workflow)
    assert write.count == 1


def test_before_runs_ahead_of_every_attempt(guard, run):
    body = Script(DOWN)
    tool = guard.tool(lambda: body(), effect="read", retry=5, before=[Script(True, "revoked")])
    fail(tool, error=ag.PolicyError)
    assert body.count == 1


def test_no_wait_outlasts_the_runs_time(clock):
    guard = ag.Guard(clock=clock, budget=ag.Budget(seconds=10))
    with guard.run():
        fail(guard.tool(lambda: Script(DOWN)(), effect="read", retry=ag.Retry(5, wait=6)))
    assert clock.sleeps == [6]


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


def test_a_breaker_opens_probes_and_closes(guard, run, clock, either):
    body = Script(DOWN, DOWN, DOWN, "ok", DOWN, "ok")
    tool = either(guard.tool(effect="read", breaker=ag.Breaker(2, 60)))(lambda: body())
    fail(tool, 2)
    clock.advance(59)
    fail(tool, error=ag.CircuitOpenError)
    clock.advance(1)
    fail(tool)
    fail(tool, error=ag.CircuitOpenError)
    clock.advance(60)
    assert tool() == "ok"
    fail(tool)
    assert tool() == "ok"


def test_a_success_resets_the_count_and_a_callers_mistake_does_not_touch_it(guard, run):
    mistakes = [ValueError(), KeyError(), ag.Refuse("no"), FileNotFoundError()]
    body = Script(DOWN, "ok", DOWN, *mistakes, DOWN)
    tool = guard.tool(lambda: body(), effect="read", breaker=ag.Breaker(2))
    for _ in range(10):
        with suppress(Exception):
            tool()
    assert body.count == 8


@pytest.mark.parametrize("result", [None, {"is_error": True}])
def test_a_breaker_counts_bad_results(guard, run, result):
    tool = guard.tool(lambda: result, returns=dict, effect="read", breaker=ag.Breaker(1))
    fail(tool, error=ag.ContractError)
    fail(tool, error=ag.CircuitOpenError)


class Held:
    """A call that stays inside the tool until it is let go."""

    def __init__(self, run, tool, outcome):
        self.entered, self.release, self.outcome = threading.Event(), threading.Event(), outcome
        self.future = ThreadPoolExecutor(1).submit(run.bind(tool), self)
        assert self.entered.wait(30)

    def __call__(self):
        self.entered.set()
        self.release.wait(30)
        return Script(self.outcome)()

    def finish(self):
        self.release.set()
        self.future.exception()


@pytest.fixture
def breakable(guard):
    return guard.tool(lambda body=Script(DOWN): body(), effect="read", breaker=ag.Breaker(1, 60))  # noqa: B008


def test_half_open_lets_one_probe_in_until_it_expires(run, clock, breakable):
    fail(breakable)
    clock.advance(60)
    stuck = Held(run, breakable, DOWN)
    fail(breakable, error=ag.CircuitOpenError)
    clock.advance(60)
    assert breakable(Script("ok")) == "ok"
    stuck.finish()
    assert breakable(Script("ok")) == "ok"


def test_a_late_success_does_not_close_the_circuit(run, breakable):
    early = Held(run, breakable, "ok")
    fail(breakable)
    early.finish()
    fail(breakable, error=ag.CircuitOpenError)


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_a_probe_that_shows_nothing_is_handed_back(run, clock, breakable, error):
    fail(breakable)
    clock.advance(60)
    fail(lambda: breakable(Script(error())), error=error)
    probe = Held(run, breakable, "ok")
    fail(breakable, error=ag.CircuitOpenError)
    probe.finish()


def test_fallbacks_are_tried_in_order_and_meet_the_contract(guard, run, either):
    def broken(number):
        raise OSError

    fallbacks = [broken, lambda n: None, lambda n: n + ag.current_call().error.errno]

    @either(guard.tool(effect="read", fallback=fallbacks))
    def read(number: int) -> int:
        raise OSError(5, "down")

    assert read(number=1) == 6
    assert seen(run) == [("fallback.failed", "warned")] * 2 + [("tool.error", "degraded")]
    assert run.steps[0].outcome == "degraded"


def test_when_every_fallback_fails_the_first_error_is_raised(guard, run):
    fail(guard.tool(lambda: Script(DOWN)(), effect="read", fallback=lambda: 1 / 0))


def test_answer_without_tool_tells_the_model_but_not_a_program(guard, run):
    tool = guard.tool(
        lambda: Script(DOWN)(), name="t", effect="read", fallback=ag.answer_without_tool
    )
    result = guard.toolset([tool]).dispatch("t")
    assert (result.ok, result.violation.action) == (False, "degraded")
    assert "without it, and tell the user" in result.content
    fail(tool)


def test_a_write_falls_back_only_if_it_never_started(guard, run):
    tool = guard.tool(lambda: Script(DOWN)(), breaker=ag.Breaker(1), fallback=lambda: "queued")
    fail(tool)
    assert tool() == "queued"


@pytest.mark.parametrize(
    ("outcome", "unknown"), [(DOWN, True), (None, True), ("hang", True), (ag.Refuse("no"), False)]
)
def test_a_failed_write_has_an_unknown_outcome(guard, run, hang, outcome, unknown):
    body = hang if outcome == "hang" else Script(outcome)
    timeout = BRIEF if outcome == "hang" else None
    tool = guard.tool(lambda: body(), name="t", returns=str, timeout=timeout)
    assert ("outcome is unknown" in guard.toolset([tool]).dispatch("t").content) is unknown
    assert (run.steps[0].outcome == "unknown") is unknown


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


def test_a_writes_fallback_is_a_write_too(guard, run):
    second = Script("sent")
    fallbacks = [lambda: Script(TimeoutError())(), lambda: second()]
    tool = guard.tool(lambda: Script(DOWN)(), name="t", breaker=ag.Breaker(1), fallback=fallbacks)
    fail(tool)
    assert "outcome is unknown" in guard.toolset([tool]).dispatch("t").content
    assert second.count == 0


def test_a_bound_write_is_not_hidden_from_an_outer_retry(guard, run):
    write = Script("paid")
    pay = run.bind(guard.tool(lambda: write()))
    fail(guard.decision(retry=2)(lambda: pay() and Script(DOWN)()))
    assert write.count == 1


@pytest.mark.parametrize("debits", [True, False])
def test_a_refusal_means_nothing_happened_only_if_no_inner_write_did(guard, run, debits):
    debit, credit = guard.tool(lambda: 1), guard.tool(lambda: Script(ag.Refuse("closed"))())
    transfer = guard.tool(lambda: (debits and debit(), credit()), name="transfer")
    content = guard.toolset([transfer]).dispatch("transfer").content
    assert ("did nothing" in content, "outcome is unknown" in content) == (not debits, debits)


def test_methods_of_two_classes_do_not_share_a_breaker(guard, run):
    class Broken:
        @guard.tool(effect="read", breaker=ag.Breaker(1))
        def search(self):
            raise DOWN

    class Healthy:
        @guard.tool(effect="read", breaker=ag.Breaker(1))
        def search(self):
            return "found"

    fail(Broken().search)
    assert Healthy().search() == "found"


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
    assert told == "Error: t was not run: 32 earlier calls are still hanging"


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
