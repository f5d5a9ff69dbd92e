"""What is tried again, and after how long."""

import random

import pytest
import tenacity
from helpers import (
    Script,
    fail,
    raised,
    reading,
    said,
    seen,
    within,
)
from wording import wording

import agentguard as ag

DOWN = ConnectionError("down")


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


def test_a_bound_write_is_not_hidden_from_an_outer_retry(guard, run):
    write = Script("paid")
    pay = run.bind(guard.tool(lambda: write()))
    fail(guard.decision(retry=2)(lambda: pay() and Script(DOWN)()))
    assert write.count == 1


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
    assert said(run)[0] == ("retry.wait", "warned", wording("wait", "KeyError"))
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


def test_a_read_inside_a_tool_does_not_keep_it_from_being_retried(guard, run):
    look = guard.tool(lambda: 1, effect="read", slow=60)
    body = Script(ConnectionError(), "ok")
    assert guard.tool(lambda: look() and body(), effect="read", retry=1)() == "ok"


def test_a_predicate_says_which_errors_are_retried(guard, run):
    body = Script(KeyError("again"), KeyError("stop"))
    retry = ag.Retry(5, on=lambda error: error.args == ("again",))
    raised(KeyError, guard.tool(lambda: body(), effect="read", retry=retry))
    assert body.count == 2
