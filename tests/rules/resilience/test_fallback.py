"""What stands in for a tool that failed."""

import asyncio

import pytest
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
BRIEF = 0.02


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


def test_a_writes_fallback_is_a_write_too(guard, run):
    second = Script("sent")
    fallbacks = [lambda: Script(TimeoutError())(), lambda: second()]
    tool = guard.tool(lambda: Script(DOWN)(), name="t", breaker=ag.Breaker(1), fallback=fallbacks)
    fail(tool)
    assert "outcome is unknown" in guard.toolset([tool]).dispatch("t").content
    assert second.count == 0


@pytest.mark.parametrize("debits", [True, False])
def test_a_refusal_means_nothing_happened_only_if_no_inner_write_did(guard, run, debits):
    debit, credit = guard.tool(lambda: 1), guard.tool(lambda: Script(ag.Refuse("closed"))())
    transfer = guard.tool(lambda: (debits and debit(), credit()), name="transfer")
    content = guard.toolset([transfer]).dispatch("transfer").content
    assert ("did nothing" in content, "outcome is unknown" in content) == (not debits, debits)


def test_a_fallback_that_fails_is_named_and_the_next_is_tried(guard):
    def cache():
        raise KeyError

    result, run = within(guard, reading(guard, Script(OSError()), fallback=[cache, lambda: 2]))
    assert said(run) == [
        ("fallback.failed", "warned", wording("cache", "KeyError")),
        ("tool.error", "degraded", wording("OSError")),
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
    content = guard.toolset([tool]).dispatch("t").content
    assert content.splitlines()[-1] == wording("t", "unavailable")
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


def test_a_fallback_sees_the_violation_that_it_stands_in_for(guard, run):
    def stand_in():
        violation = ag.current_call().error.violation
        return [violation.rule, violation.action]

    tool = guard.tool(lambda: 1, effect="read", returns=list, fallback=stand_in)
    assert tool() == ["tool.result", "blocked"]


def test_a_direct_call_is_not_degraded_by_a_fallback_that_is_for_the_model(guard, run):
    tool = guard.tool(lambda: 1 / 0, effect="read", fallback=ag.answer_without_tool)
    raised(ZeroDivisionError, tool)
    assert (seen(run), run.steps[0].outcome) == ([("tool.error", "warned")], "failed")


def test_an_apology_may_follow_a_write_that_went_wrong(guard, run):
    pay = guard.tool(lambda: 1 / 0, effect="write")
    assert guard.output(lambda: pay(), fallback=lambda: "sorry")() == "sorry"


async def test_an_async_tools_fallback_may_return_an_awaitable(guard, run):
    @guard.tool(effect="read", fallback=lambda: asyncio.sleep(0, "cached"))
    async def look() -> str:
        raise ConnectionError

    assert await look() == "cached"
