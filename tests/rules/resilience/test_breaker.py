"""When a breaker opens, probes and closes."""

import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from helpers import (
    Script,
    StoreProxy,
    fail,
    interrupt,
    raised,
    reading,
    said,
    seen,
    told,
    within,
)
from opentelemetry.sdk.metrics import MeterProvider
from wording import wording

import agentguard as ag

DOWN = ConnectionError("down")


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
    assert said(flaky.run)[0] == ("breaker.opened", "warned", wording())
    assert flaky.gauge.states == [OPEN]
    assert not flaky.call()
    assert told(flaky.result) == ("breaker.open", "technical", wording(), wording(10))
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
    StoreProxy(flaky.guard).down = True
    assert [flaky.call(OSError()), flaky.call()] == [True, False]


def test_breaker_false_means_none(guard, run):
    tool = guard.tool(lambda n: Script(OSError(n))(), effect="read", breaker=False)
    assert [raised(OSError, tool, n).args for n in range(7)] == [(n,) for n in range(7)]
