"""What a violation holds, and who hears of it."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import get_args

import pytest
from helpers import (
    Script,
    logged_details,
    raised,
    within,
)

import agentguard as ag
from agentguard.errors import error_named
from agentguard.violation import Action, Kind, Layer


def test_the_types_of_a_violations_fields_list_just_the_values_that_occur(guard, run):
    def saying(verdict):
        return {"checks": lambda value: verdict}

    body = Script(ConnectionError(), 1)
    for function in (
        guard.input(lambda text="hi": text, **saying(ag.Replace("hello"))),
        guard.decision(lambda: body(), retry=1),
        guard.tool(lambda: 1 / 0, effect="read", fallback=lambda: 1),
        guard.state(lambda state=(): state, **saying(ag.Fail("no", action="warn"))),
        guard.output(lambda: "hi", **saying(ag.Fail("no", kind="security"))),
    ):
        with suppress(ag.SecurityError):
            function()
    for field, declared in {"layer": Layer, "kind": Kind, "action": Action}.items():
        assert {getattr(each, field) for each in run.violations} == set(get_args(declared))


def test_a_violation_outside_a_run_names_no_trace_session_or_field():
    too_long = [{"role": "user", "content": "word " * 100}]
    found = raised(ag.ContractError, ag.Window(10).fit, too_long).violation
    assert [found.trace_id, found.session_id, found.version] == [None] * 3
    assert (found.field, found.repair) == (None, None)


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


@pytest.mark.parametrize(("shadow", "there"), [(False, True), (False, False), (True, True)])
def test_another_guards_finding_is_adopted_whole(caplog, shadow, there):
    about = ("tool", "tool.arguments", "theirs", "business", "repaired")
    found = ag.Violation(*about, there, "ann?", field="a.b", repair="key_spelling")
    guard = ag.Guard(shadow=shadow)
    enforced, run = within(guard, guard.tool(lambda: ag.current_call().adopt(found), name="ours"))
    ours = {"target": "ours", "trace_id": run.trace_id, "session_id": "s"}
    assert run.violations == [replace(found, enforced=there and not shadow, **ours)]
    assert (enforced, logged_details(caplog)) == (not shadow, [None])


def test_an_error_from_another_process_is_rebuilt_by_name_but_only_as_a_guard_error():
    names = ("LoopError", "ConfigError", "error_named", "Mine", None)
    assert list(map(error_named, names)) == [ag.LoopError, *[ag.GuardError] * 4]


async def test_an_async_alert_runs_beside_the_call_on_its_loop():
    alerted = asyncio.Queue()
    guard = ag.Guard(on_violation=alerted.put)
    _, run = within(guard, guard.tool(lambda: 1, risk="warning"))
    assert alerted.empty()
    assert [await alerted.get()] == run.violations
