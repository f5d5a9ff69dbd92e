"""Whoever answers, and however, the audit log has it."""

import asyncio
import threading

import pytest
from helpers import Script, within

import agentguard as ag
from agentguard.adapter.adapter import Adapter
from agentguard.audit.recorder import Auditor
from agentguard.stores.events import undelivered


class Log(list):
    is_down = False


@pytest.fixture
def log(monkeypatch):
    """The events that reach any guard's audit log."""
    log, record = Log(), Auditor.record_events

    def spy(auditor, events):
        if log.is_down:
            raise ag.StoreError("down")
        record(auditor, events)
        log.extend(events)
        log.thread = threading.current_thread()

    monkeypatch.setattr(Auditor, "record_events", spy)
    return log


@pytest.fixture
def audited(make, tmp_path, log):
    return lambda **options: make(audit=tmp_path / "audit.db", **options)


def paying(guard, body=None, **options):
    return guard.tool(lambda card: body and body(), name="pay", **{"risk": "critical"} | options)


def test_answers_are_recorded_once_each_with_no_arguments(audited, log):
    pay = paying(guard := audited())
    error, run = within(guard, pay, "4111-1111")
    for _ in range(2):
        guard.approve(error.request.id, error.request.id, by="lee", reason="a regular")
    guard.deny(error.request.id, by="kim", reason="looks like fraud")
    detail = {"request": error.request.id, "session_id": "s", "trace_id": run.trace_id}
    assert [event[2:] for event in log] == [
        ("agent", "approved", "pay", "lee", "a regular", detail),
        ("agent", "denied", "pay", "kim", "looks like fraud", detail),
    ]
    denial, _ = within(guard, pay, "4111-1111")
    assert "fraud" not in denial.feedback + str(denial)


def test_a_resolved_write_is_recorded(audited, log):
    guard = audited()
    _, run = within(guard, paying(guard, Script(OSError()), risk=None, once=True), "4111")
    (write,) = guard.unknown_writes()
    guard.resolve(write.id, happened=True, by="lee", reason="the bank has it")
    detail = {"write": write.id, "happened": True, "session_id": "s", "trace_id": run.trace_id}
    assert [event[3:] for event in log] == [("resolved", "pay", "lee", "the bank has it", detail)]


def test_a_log_that_is_down_fails_nothing_and_misses_nothing(audited, log, clock):
    pay = paying(guard := audited())
    first, second = (within(guard, pay, card)[0].request.id for card in "ab")
    log.is_down = True
    guard.approve(first, by="lee")
    assert (log, len(guard.approved_calls())) == ([], 1)
    log.is_down = False
    clock.sleep(1)
    guard.deny(second, by="lee")
    assert [event.action for event in log] == ["approved", "denied"]
    assert undelivered(guard._client) == []


def test_with_no_log_a_memory_store_keeps_no_events(make):
    pay = paying(guard := make())
    guard.approve(within(guard, pay, "a")[0].request.id, by="lee")
    assert undelivered(guard._client) == []


@pytest.mark.parametrize(
    ("verdict", "recorded"),
    [
        ("lee", ("approved", "pay", "lee", None)),
        (False, ("denied", "pay", "desk", "the approver said no")),
        (OSError("secret"), ("denied", "pay", "desk", "the approver raised OSError")),
    ],
)
def test_an_approvers_decision_is_recorded(audited, log, either, verdict, recorded):
    def desk(request):
        return Script(verdict)()

    guard = audited(approver=desk)
    _, run = within(guard, either(guard.tool(name="pay", risk="critical"))(lambda: None))
    assert [(event[3:7], event.detail["trace_id"]) for event in log] == [(recorded, run.trace_id)]


def test_an_approvers_decision_waits_in_the_store_while_the_log_is_down(audited, log):
    pay, log.is_down = paying(guard := audited(approver=lambda request: None)), True
    assert within(guard, pay, "a")[0].violation.rule == "approval.denied"
    assert [event.action for event in undelivered(guard._client)] == ["denied"]
    log.is_down = False
    within(guard, pay, "b")
    assert (len(log), undelivered(guard._client)) == (2, [])


async def test_a_frameworks_pause_is_recorded_off_the_event_loop(audited, log):
    (guard := audited()).tool_policy("pay", risk="critical")
    adapter = Adapter(guard)
    tool = adapter.tool("pay", {"type": "object"})
    async with guard.run("s"):
        await adapter.call_tool(tool, {}, lambda *_: asyncio.sleep(0), pause=lambda _: "lee")
        await adapter.deny_tool(tool, {})
    assert [(event.action, event.by) for event in log] == [
        ("approved", "lee"),
        ("denied", "whoever resumed the run"),
    ]
    assert log.thread is not threading.current_thread()


async def test_aapprove_writes_the_log_off_the_event_loop(audited, log):
    pay = paying(guard := audited())
    await guard.aapprove(within(guard, pay, "a")[0].request.id, by="lee", reason="fine")
    assert (log[0].reason, log.thread is threading.current_thread()) == ("fine", False)
