"""Retries, breakers, time-outs and fallbacks: their exact steps and words."""

import asyncio
import contextvars
import random
import threading

import pytest
from helpers import Script, seen
from opentelemetry.sdk.metrics import MeterProvider
from probes import Wire, interrupt, raised, said, told, within

import agentguard as ag


def reading(guard, body, **options):
    return guard.tool(lambda: body(), name="t", effect="read", **options)


@pytest.mark.parametrize(("jitter", "waits"), [(0, [0.5, 1, 2]), (1, [1, 1.5, 2.5])])
def test_the_usual_wait_doubles_from_half_a_second(guard, clock, monkeypatch, jitter, waits):
    monkeypatch.setattr(random, "random", lambda: jitter)
    _, run = within(guard, reading(guard, Script(TimeoutError()), retry=3))
    assert (clock.sleeps, run.steps[0].attempts) == (waits, 4)


def test_a_wait_strategy_sees_the_attempt_and_the_error_and_is_capped(guard, clock):
    error, states = TimeoutError(), []

    def wait(state):
        states.append((state.attempt_number, state.outcome.exception()))
        return 2 * state.attempt_number

    within(guard, reading(guard, Script(error), retry=ag.Retry(2, wait=wait, max_wait=3)))
    assert (states, clock.sleeps) == ([(1, error), (2, error)], [2, 3])


def test_a_wait_strategy_or_a_predicate_that_crashes_ends_the_retries(guard):
    body, crash = Script(error := TimeoutError()), Script(KeyError())
    assert within(guard, reading(guard, body, retry=ag.Retry(2, on=crash)))[0] is error
    _, run = within(guard, reading(guard, body, retry=ag.Retry(2, wait=crash)))
    assert said(run)[0] == ("retry.wait", "warned", "the wait strategy raised KeyError")
    assert body.count == 2


@pytest.mark.parametrize(("wait", "waits"), [(2, [2]), (0, [0, 0, 0])])
def test_no_wait_reaches_the_end_of_the_runs_time(clock, wait, waits):
    guard = ag.Guard(budget=ag.Budget(seconds=4), clock=clock)
    within(guard, reading(guard, Script(TimeoutError()), retry=ag.Retry(3, wait=wait)))
    assert clock.sleeps == waits


def test_a_retry_and_a_fallback_see_the_error_before_them(guard):
    errors, failures = [], Script(first := TimeoutError(), second := TimeoutError())

    def body():
        errors.append(ag.current_call().error)
        return failures()

    tool = reading(guard, body, retry=1, fallback=lambda: ag.current_call().error)
    assert (within(guard, tool)[0], errors) == (second, [None, first])


class Gauge(MeterProvider):
    """Notes each state that a breaker is said to be in."""

    def __init__(self):
        super().__init__(shutdown_on_exit=False)
        self.states = []

    def get_meter(self, *args, **kwargs):
        meter = super().get_meter(*args, **kwargs)
        meter.create_gauge = lambda *args, **kwargs: self
        return meter

    def set(self, value, attributes):
        self.states.append((attributes["agentguard.target"], value))


CLOSED, HALF_OPEN, OPEN = (("t", value) for value in range(3))


class Service:
    """A tool behind a breaker. ``call`` gives whether the function was reached."""

    def __init__(self, store, clock, breaker, guard_options=(), **options):
        self.gauge = Gauge()
        self.guard = ag.Guard(
            store=store, clock=clock, meter_provider=self.gauge, **dict(guard_options)
        )
        self.tool = reading(self.guard, lambda: self.next.pop()(), breaker=breaker, **options)

    def call(self, outcome="ok", meanwhile=lambda: None):
        reached = []
        self.next = [lambda: (reached.append(True), meanwhile(), Script(outcome)())[-1]]
        self.result, self.run = contextvars.Context().run(within, self.guard, self.tool)
        return bool(reached)


@pytest.fixture(params=["memory", "sqlite"])
def service(request, clock, tmp_path):
    store = "memory" if request.param == "memory" else f"sqlite:///{tmp_path}/guard.db"
    return lambda *args, **options: Service(store, clock, *args, **options)


def test_a_breaker_opens_probes_and_closes_and_says_so(service, clock):
    flaky = service(ag.Breaker(2, 10))
    flaky.call(OSError())
    flaky.call()
    flaky.call(OSError())
    assert flaky.gauge.states == []
    flaky.call(OSError())
    assert said(flaky.run)[0] == ("breaker.opened", "warned", "t keeps failing, so it is paused")
    assert flaky.gauge.states == [OPEN]
    assert not flaky.call()
    why = "t is unavailable after repeated failures"
    feedback = f"{why}, and was not run. Do not call it for 10 s."
    assert told(flaky.result) == ("breaker.open", "technical", why, feedback)
    assert set(flaky.gauge.states) == {OPEN}

    flaky.gauge.states.clear()
    for outcome in (OSError(), "ok"):
        clock.advance(10)
        assert flaky.call(outcome)
    assert flaky.call(OSError())
    assert flaky.call()
    assert flaky.gauge.states == [HALF_OPEN, OPEN, HALF_OPEN, CLOSED]


def test_the_model_is_told_how_long_is_left(clock):
    flaky = Service("memory", clock, ag.Breaker(1, 10))
    clock.advance(100)
    flaky.call(OSError())
    for wait, left in ((7.5, 3), (2.25, 1)):
        clock.advance(wait)
        flaky.call()
        assert flaky.result.feedback.endswith(f"for {left} s.")


@pytest.mark.parametrize(
    ("cooldown", "timeout", "lease"), [(0.5, None, 0.5), (0, None, 60), (5, 90, 90)]
)
def test_a_probe_has_so_long_to_report_before_another_may_go(
    service, clock, cooldown, timeout, lease
):
    flaky, others = service(ag.Breaker(1, cooldown), timeout=timeout), []
    flaky.call(OSError())
    clock.advance(cooldown)

    def hang():
        for wait in (lease - 0.25, 0.25):
            clock.advance(wait)
            others.append(flaky.call())

    flaky.call(OSError(), hang)
    assert others == [False, True]
    assert flaky.call()  # the failure of the stale probe has not opened it again
    assert flaky.gauge.states.count(CLOSED) == 1


@pytest.mark.parametrize("outcome", [ValueError(), interrupt()])
def test_a_probe_that_shows_nothing_lets_the_next_call_probe(service, clock, outcome):
    flaky = service(ag.Breaker(2, 10))
    for _ in range(2):
        flaky.call(OSError())
    clock.advance(10)
    assert [flaky.call(each) for each in (outcome, OSError(), "ok")] == [True, True, False]


@pytest.mark.parametrize("late", ["ok", OSError(), ValueError()])
def test_a_call_from_before_it_opened_changes_nothing(service, clock, late):
    flaky = service(ag.Breaker(2, 10))
    flaky.call(OSError())
    flaky.call(late, lambda: (flaky.call(OSError()), clock.advance(9)))
    assert not flaky.call()
    clock.advance(1)
    assert flaky.call()


def test_in_shadow_mode_an_open_breaker_lets_calls_through(service):
    flaky = service(ag.Breaker(1), {"shadow": ["breaker.open"]}, fallback=lambda: "cached")
    flaky.call(OSError())
    flaky.call()
    assert (flaky.result, seen(flaky.run)) == ("ok", [("breaker.open", "degraded")])


def test_a_breaker_counts_the_errors_that_it_is_told_to(service):
    flaky = service(ag.Breaker(1, on=KeyError))
    assert [flaky.call(each) for each in (OSError(), KeyError(), "ok")] == [True, True, False]


@pytest.mark.parametrize(("wait", "opens"), [(89_999, True), (90_000, False)])
def test_a_shared_breaker_forgets_a_failure_after_about_a_day(clock, tmp_path, wait, opens):
    flaky = Service(f"sqlite:///{tmp_path}/guard.db", clock, ag.Breaker(2))
    flaky.call(OSError())
    clock.advance(wait)
    flaky.call(OSError())
    assert flaky.call() is not opens


def test_without_its_store_a_breaker_still_opens(clock, tmp_path):
    flaky = Service(f"sqlite:///{tmp_path}/guard.db", clock, ag.Breaker(1))
    Wire(flaky.guard).cut = True
    assert [flaky.call(OSError()), flaky.call()] == [True, False]


def test_a_fallback_that_fails_is_named_and_the_next_is_tried(guard):
    def cache():
        raise KeyError

    result, run = within(guard, reading(guard, Script(OSError()), fallback=[cache, lambda: 2]))
    assert said(run) == [
        ("fallback.failed", "warned", "the fallback cache raised KeyError"),
        ("tool.error", "degraded", "t raised OSError"),
    ]
    assert (result, run.steps[0].outcome) == (2, "degraded")


def test_a_fallback_that_refuses_has_healed_nothing(guard):
    tool = reading(guard, Script(OSError()), fallback=Script(refusal := ag.Refuse("no")))
    error, run = within(guard, tool)
    assert (error, seen(run)) == (refusal, [("tool.error", "warned"), ("tool.refused", "blocked")])


def test_a_fallback_that_has_begun_to_stream_has_stood_in(guard):
    def talk():
        raise OSError
        yield

    def apology():
        yield "sorry"
        raise KeyError

    _, run = within(guard, lambda: list(guard.output(fallback=apology)(talk)()))
    assert seen(run)[0] == ("output.error", "degraded")


def test_as_a_last_resort_the_model_is_told_to_do_without(guard, run):
    tool = reading(guard, Script(OSError()), fallback=ag.answer_without_tool)
    assert guard.toolset([tool]).dispatch("t").content.split("\n")[-1] == (
        "t is unavailable. Do not call it again. Answer as well as you can without it, and tell "
        "the user that you could not use it. Do not make up what it would have returned."
    )
    assert (seen(run), run.steps[0].outcome) == ([("tool.error", "degraded")], "degraded")


@pytest.mark.parametrize("rule", ["tool.result", "tool.error"])
def test_a_shadowed_fault_records_what_would_have_been_done(rule):
    guard = ag.Guard(shadow=[rule])
    body = Script("text" if rule == "tool.result" else OSError())
    for fallback, action in ((lambda: 1, "degraded"), (None, "blocked")):
        _, run = within(guard, reading(guard, body, returns=int, fallback=fallback))
        assert seen(run) == [(rule, action if fallback or rule == "tool.result" else "warned")]


def test_a_shadowed_fault_in_the_fallback_itself_would_have_blocked():
    guard = ag.Guard(shadow=["tool.result"])
    _, run = within(guard, reading(guard, Script(OSError()), returns=int, fallback=lambda: "text"))
    assert seen(run) == [("tool.result", "blocked"), ("tool.error", "degraded")]


@pytest.mark.parametrize("took", [2, 2.5])
def test_slowness_and_a_shadowed_deadline_are_measured(clock, took):
    guard = ag.Guard(shadow=["tool.timeout"], clock=clock)
    clock.advance(100)
    result, run = within(guard, reading(guard, lambda: clock.advance(took) or 1, timeout=2, slow=2))
    late = {
        ("tool.timeout", "blocked", "t timed out after 2 s; its work may still be going on"),
        ("tool.slow", "warned", "t took 2.5 s, over 2 s"),
    }
    assert (result, set(said(run))) == (1, late if took > 2 else set())


def test_after_32_calls_that_hang_no_more_are_started(guard, hang):
    tool = reading(guard, hang, timeout=1e-6)
    errors = [within(guard, tool)[0] for _ in range(33)]
    assert [told(error)[::2] for error in errors[-2:]] == [
        ("tool.timeout", "t timed out after 1e-06 s; its work may still be going on"),
        ("tool.timeout", "t was not run: 32 earlier calls are still hanging"),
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
