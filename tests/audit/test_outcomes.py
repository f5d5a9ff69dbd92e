"""Which runs show as degraded, in each database."""

from contextlib import suppress

import pytest
from helpers import Script

import agentguard as ag
from agentguard.audit.overview import overview
from agentguard.audit.reader import Filter, open_log
from agentguard.audit.stats import stats

EXPECTED = {
    "healthy": "ok",
    "retried": "ok",
    "repaired": "ok",
    "corrected": "ok",
    "renamed": "ok",
    "outer_retried": "ok",
    "against_a_rule": "ok",
    "failed_look_up": "degraded",
    "other_look_up_passed": "degraded",
    "fell_back": "degraded",
    "never_corrected": "degraded",
    "open_breaker": "degraded",
    "unknown_write": "degraded",
    "in_a_grandchild": "degraded",
    "crashed": "failed",
}


def play(guard):
    def tool(name, *outcomes, effect="read", **options):
        script = Script(*outcomes)

        def body(number: int) -> str:
            return script()

        return guard.tool(body, name=name, effect=effect, **options)

    down = ConnectionError()
    inner = tool("inner", down, "ok", retry=0)
    tools = guard.toolset(
        [
            tool("good", "ok"),
            tool("flaky", down, "ok", retry=1),
            tool("once_down", down, "ok", retry=0),
            tool("down", down, retry=0),
            tool("cached", down, retry=0, fallback=lambda number: "old"),
            tool("shut", "ok", before=lambda call: "no"),
            tool("pay", down, effect="write"),
            broken := tool("broken", down, retry=0, breaker=ag.Breaker(failures=1)),
            guard.tool(lambda number: inner(number), name="outer", effect="read", retry=1),
        ]
    )
    scenes = {
        "healthy": [("good", 1)],
        "retried": [("flaky", 1)],
        "repaired": [("good", "1")],
        "corrected": [("good", "one"), ("good", 1)],
        "renamed": [("zzz", 1), ("good", 1)],
        "outer_retried": [("outer", 1)],
        "against_a_rule": [("shut", 1)],
        "failed_look_up": [("down", 1)],
        "other_look_up_passed": [("once_down", 1), ("once_down", 2)],
        "fell_back": [("cached", 1)],
        "never_corrected": [("good", 1), ("good", "one")],
        "open_breaker": [("broken", 1)],
        "unknown_write": [("pay", 1)],
    }
    with suppress(ConnectionError), guard.run("crashed"):
        broken(0)
    for session, calls in scenes.items():
        with guard.run(session):
            for name, number in calls:
                tools.dispatch(name, {"number": number})
    with guard.run("in_a_grandchild"), guard.run(), guard.run():
        tools.dispatch("down", {"number": 1})
    assert guard.flush()


def test_every_view_agrees_on_which_runs_are_degraded(audit_location, clock):
    """The clock stands still, so only their ids put the steps in order."""
    play(ag.Guard(audit=audit_location, clock=clock, store="memory"))

    def outcomes(runs):
        return {run["session_id"]: run["outcome"] for run in runs if run["parent"] is None}

    with open_log(audit_location) as log:
        assert outcomes(log.runs(Filter(), 99)) == EXPECTED
        assert outcomes(run for each in log.traces(Filter()) for run in each["runs"]) == EXPECTED
        assert outcomes(r for r in log.everything(Filter()) if r["type"] == "run") == EXPECTED
        for outcome in ("ok", "degraded", "failed"):
            expected = {name: each for name, each in EXPECTED.items() if each == outcome}
            assert outcomes(log.runs(Filter(since=0, outcome=outcome), 99)) == expected
        counts = {"ok": 7, "degraded": 7, "failed": 1}
        assert stats(log, Filter())["outcomes"] == counts
        assert overview(log, Filter(), 3).total.outcomes == counts


def test_outside_the_sample_a_failure_still_shows_and_a_bad_call_is_given_the_doubt(
    tmp_path, clock
):
    play(ag.Guard(audit=ag.Audit(db := tmp_path / "a.db", sample=0), clock=clock, store="memory"))
    with open_log(db) as log:
        found = {r["session_id"]: r["outcome"] for r in log.runs(Filter(), 99) if not r["parent"]}
    assert found == EXPECTED | {"never_corrected": "ok"}


def test_another_run_of_the_same_trace_is_not_degraded(audit_location):
    guard = ag.Guard(audit=audit_location)
    tools = guard.toolset([guard.tool(lambda n: 1 / n, name="divide", effect="read")])
    for number in (0, 1):
        with guard.run(f"s{number}", traceparent=f"00-{1:032x}-{1:016x}-01"):
            tools.dispatch("divide", {"n": number})
    assert guard.flush()
    with open_log(audit_location) as log:
        assert [run["outcome"] for run in log.runs(Filter(), 9)] == ["ok", "degraded"]


def test_an_outcome_that_does_not_exist_is_refused():
    with pytest.raises(ag.ConfigError, match="ok, degraded"):
        Filter(outcome="error")
