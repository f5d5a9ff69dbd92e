"""Runs under an executor, such as a trial."""

import contextvars
from contextlib import ExitStack

import pytest
from helpers import (
    Script,
    seen,
    told,
    within,
)
from wording import wording

import agentguard as ag
from agentguard.testing import Trial


def paying(guard, body, **options):
    return guard.tool(lambda n=1, memo="": body(), name="pay", **{"once": True} | options)


@pytest.mark.parametrize("shadow", [False, True])
def test_in_test_mode_a_write_with_no_dry_run_is_refused(make, shadow):
    guard = make(shadow=shadow)
    with Trial():
        error, run = within(guard, paying(guard, Script(1), once=False))
    assert told(error) == ("tool.test_mode", "technical", wording("dry_run"), wording("pay"))
    assert (run.source, seen(run)[0]) == ("validation", ("tool.test_mode", "blocked"))


def test_a_child_run_is_test_traffic_if_its_parent_is(guard):
    def request():
        with ExitStack() as outer:
            with Trial():
                outer.enter_context(guard.run())
            with guard.run() as child:
                return child.source

    assert contextvars.copy_context().run(request) == "validation"


def test_a_trial_that_only_watches_shares_the_breakers_of_real_traffic(tmp_path):
    def tool_of(guard):
        return guard.tool(lambda: body(), name="t", effect="read", breaker=ag.Breaker(1))

    body = Script(ConnectionError())
    guard, other = (ag.Guard(store=f"sqlite:///{tmp_path}/guard.db") for _ in range(2))
    within(guard, tool_of(guard))
    with Trial():
        assert isinstance(within(other, tool_of(other))[0], ag.CircuitOpenError)


TRACE, SPAN = "a" * 32, "b" * 16


def test_a_trial_gives_its_trace_and_hears_of_violations_and_tokens(guard):
    with Trial(traceparent=f"00-{TRACE}-{SPAN}-01") as trial, guard.run() as run:
        run.add_usage(1, 2)
        assert guard.tool(lambda: 1, effect="read", risk="warning")() == 1
    heard = trial.trajectory
    assert (run.trace_id, heard.input_tokens, heard.output_tokens) == (TRACE, 1, 2)
    assert [(each.rule, each.action) for each in heard.violations] == seen(run)
    assert seen(run) == [("risk.warning", "warned")]
