"""What a run and its violations hold, what checks' verdicts lead to, and what reaches the log."""

import asyncio
import contextvars
import logging
import re
from copy import copy
from dataclasses import replace
from functools import partial

import pytest
from helpers import Script, seen
from probes import Wire, misuse, raised, said, told, within

import agentguard as ag
from agentguard import checks
from agentguard.engine.executor import EXECUTOR, Executor
from agentguard.errors import error_named

TRACE, SPAN = "a" * 32, "b" * 16


def logged(caplog):
    return [record.agentguard.get("detail") for record in caplog.records]


def checked(guard, *verdicts, option="checks"):
    def mine(value):
        return script(value)

    script = Script(*verdicts)
    return guard.tool(lambda n=1: n, name="t", effect="read", **{option: mine})


def test_a_violation_says_where_it_happened(guard, run):
    def order(orderId: int):
        pass

    tools = guard.toolset([order])
    repaired = tools.dispatch("order", {"order_id": 1}).violation
    refused = tools.dispatch("order", {"orderId": "x"}).violation
    about = ("tool", "tool.arguments", "order", "technical")
    where = (run.trace_id, "session", "v1", "orderId")
    assert repaired == ag.Violation(
        *about, "repaired", True, repaired.message, *where, "key_spelling"
    )
    assert refused == ag.Violation(*about, "blocked", True, refused.message, *where, None)
    assert run.violations == [repaired, refused]


@pytest.mark.parametrize(
    ("error", "recorded", "detail"),
    [
        (ag.Refuse("ann has none"), ("tool.refused", "business", "blocked", "ann has none"), None),
        (KeyError("ann"), ("tool.error", "technical", "warned", "t raised KeyError"), True),
        (ag.PolicyError("not ann"), ("policy.refused", "business", "blocked", "not ann"), None),
    ],
)
def test_a_tools_own_words_stay_out_of_the_log(guard, caplog, error, recorded, detail):
    _, run = within(guard, guard.tool(lambda: Script(copy(error))(), name="t", effect="read"))
    assert [(v.rule, v.kind, v.action, v.message) for v in run.violations] == [recorded]
    assert logged(caplog) == [detail and recorded[3]]


def test_the_guards_own_words_reach_the_log(guard, caplog):
    within(guard, guard.tool(lambda: 1, risk="warning", budget=ag.Budget(tool_calls=0)))
    assert [len(detail) > 0 for detail in logged(caplog)] == [True, True]


@pytest.mark.parametrize(
    ("verdict", "outcome", "kind", "action", "message"),
    [
        (False, ag.PolicyError, "business", "blocked", "the check mine failed"),
        ("ann?", ag.PolicyError, "business", "blocked", "ann?"),
        (ag.Fail("ann?", kind="technical"), ag.ContractError, "technical", "blocked", "ann?"),
        (ag.Fail("ann?", kind="security"), ag.SecurityError, "security", "blocked", "ann?"),
        (ag.Fail("ann?", kind="security", action="warn"), int, "security", "warned", "ann?"),
        (ag.Fail("ann?", action="warned"), int, "business", "warned", "ann?"),
        (ag.Fail("ann?", action="blocked"), ag.PolicyError, "business", "blocked", "ann?"),
        (ag.Replace("new", "ann?"), str, "technical", "repaired", "ann?"),
    ],
)
def test_each_verdict_is_recorded_without_its_words_in_the_log(
    guard, caplog, verdict, outcome, kind, action, message
):
    result, run = within(guard, checked(guard, verdict))
    assert (type(result), run.violations[0].kind) == (outcome, kind)
    assert (said(run), logged(caplog)) == ([("check.mine", action, message)], [None])


@pytest.mark.parametrize(
    ("verdict", "how"),
    [
        (KeyError("ann"), "raised KeyError"),
        (7, "returned int, which is not a verdict"),
        (ag.Replace([1]), "replaced the arguments with something other than a dict"),
    ],
)
def test_a_check_that_crashes_refuses_or_if_it_fails_open_warns(guard, verdict, how):
    error, _ = within(guard, checked(guard, verdict, option="before"))
    feedback = "A required check could not be completed, so this was refused."
    assert told(error) == ("check.crashed", "technical", f"the check mine {how}", feedback)
    assert error.__cause__ is (verdict if isinstance(verdict, Exception) else None)
    lenient = checks.fail_open(partial(Script(verdict)))
    result, run = within(guard, guard.tool(lambda: 1, before=lenient))
    assert (result, said(run)) == (1, [("check.crashed", "warned", f"the check Script {how}")])


def test_only_a_technical_failure_can_be_healed(guard):
    def verdict_on(kind):
        def check(value):
            return value == "cached" or ag.Fail("no", kind=kind)

        tool = guard.tool(lambda: 1, effect="read", checks=check, fallback=lambda: "cached")
        return within(guard, tool)[0]

    assert verdict_on("technical") == "cached"
    assert isinstance(verdict_on("business"), ag.PolicyError)


@pytest.mark.parametrize("verdict", [None, True])
def test_an_async_check_passes_like_any_other(guard, run, either, verdict):
    async def check(value):
        return verdict

    assert (either(guard.tool(checks=check))(lambda: 1)(), run.violations) == (1, [])


def test_the_third_refusal_by_one_check_ends_the_run_and_lambdas_count_apart(guard, run):
    one = guard.tool(lambda n: n, name="one", before=lambda call: "no")
    two = guard.tool(lambda n: n, name="two", before=lambda call: "never")
    ended = []
    for number, tool in enumerate((one, two, one, two, one)):
        raised(ag.PolicyError, tool, number)
        ended.append(run.ended)
    assert ended == [False] * 4 + [True]


@pytest.mark.parametrize(("shadow", "there"), [(False, True), (False, False), (True, True)])
def test_another_guards_finding_is_adopted_whole(caplog, shadow, there):
    about = ("tool", "tool.arguments", "theirs", "business", "repaired")
    found = ag.Violation(*about, there, "ann?", field="a.b", repair="key_spelling")
    guard = ag.Guard(shadow=shadow)
    enforced, run = within(guard, guard.tool(lambda: ag.current_call().adopt(found), name="ours"))
    ours = {"target": "ours", "trace_id": run.trace_id, "session_id": "s"}
    assert run.violations == [replace(found, enforced=there and not shadow, **ours)]
    assert (enforced, logged(caplog)) == (not shadow, [None])


def test_an_error_from_another_process_is_rebuilt_by_name_but_only_as_a_guard_error():
    names = ("LoopError", "ConfigError", "error_named", "Mine", None)
    assert list(map(error_named, names)) == [ag.LoopError, *[ag.GuardError] * 4]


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
    assert misuse(run.__enter__) == "A run can be entered once. Call guard.run() for each request."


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


def test_a_harness_gives_its_trace_and_hears_of_violations_and_tokens(guard):
    class Listening(Executor):
        traceparent, heard = f"00-{TRACE}-{SPAN}-01", []
        violation = spent = heard.append

    def request():
        EXECUTOR.set(Listening())
        with guard.run() as run:
            run.add_usage(1, 2)
            assert guard.tool(lambda: 1, effect="read", risk="warning")() == 1
        return run

    run = contextvars.copy_context().run(request)
    assert (run.trace_id, Listening.heard) == (TRACE, [(1, 2, 0, 0), *run.violations])


def test_what_can_do_without_the_store_leaves_it_alone_for_two_seconds(clock, tmp_path):
    guard = ag.Guard(store=f"sqlite:///{tmp_path}/guard.db", clock=clock)
    tool, wire = guard.tool(lambda: 1, effect="read", breaker=True), Wire(guard)
    wire.cut = True
    assert said(within(guard, tool)[1]) == [
        ("store.unavailable", "warned", "the store is unavailable (cut)")
    ]
    wire.cut = False
    clock.advance(1.5)
    assert (within(guard, tool)[0], wire.trips) == (1, 1)
    assert said(within(guard, ag.Window(9).fit, [])[1])[0][2] == (
        "earlier pins and cuts are out of reach (it failed a moment ago)"
    )
    clock.advance(0.5)
    assert (seen(within(guard, ag.Window(9).fit, [])[1]), wire.trips) == ([], 3)
    assert (seen(within(guard, tool)[1]), wire.trips) == ([], 4)


def test_a_store_that_fails_after_the_write_is_reported_and_the_result_stands(clock):
    guard = ag.Guard(store="memory", clock=clock)
    wire = Wire(guard)
    pay = guard.tool(lambda: setattr(wire, "cut", True) or "paid", name="pay", once=True)
    result, run = within(guard, guard.toolset([pay]).dispatch, "pay")
    assert (result.value, seen(run)) == ("paid", [("store.unavailable", "warned")])


def test_a_check_of_earlier_turns_needs_the_store_unless_it_is_shadowed():
    def outcome(guard):
        tool = guard.tool(lambda: "paid", name="pay", before=checks.preceded_by("look"))
        Wire(guard).cut = True
        return str(within(guard, tool)[0])

    assert outcome(ag.Guard(store="memory")) == (
        "pay was not run: preceded_by needs the store, which is unavailable (cut)"
    )
    assert outcome(ag.Guard(store="memory", shadow=["check.*"])) == "paid"
    assert outcome(ag.Guard(store="memory", shadow=["store.*"])) == "paid"


@pytest.mark.parametrize("streams", [False, True])
def test_a_middleware_that_waits_around_a_sync_function_is_told_what_to_do(streams):
    async def waits(call, proceed):
        await asyncio.sleep(0)

    def talk():
        yield "hello"

    function = ag.Guard(middleware=[waits]).output(talk if streams else lambda: "hello")
    assert misuse(lambda: list(function())) == (
        "A middleware waited on the event loop around a sync function, where there is none to wait "
        "on. Await only proceed(call) there (see call.is_async), or make the function async."
    )


async def test_an_async_alert_runs_beside_the_call_on_its_loop():
    alerted = asyncio.Queue()
    guard = ag.Guard(on_violation=alerted.put)
    _, run = within(guard, guard.tool(lambda: 1, risk="warning"))
    assert alerted.empty()
    assert [await alerted.get()] == run.violations
