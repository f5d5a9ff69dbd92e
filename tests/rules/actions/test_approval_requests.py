"""What an approval request holds, how it is answered and how long an answer lasts."""

import asyncio
import re
from datetime import UTC, datetime

import pytest
from helpers import (
    Script,
    StoreProxy,
    elsewhere,
    interrupt,
    misuse,
    raised,
    said,
    seen,
    told,
    within,
)
from wording import wording

import agentguard as ag
from agentguard.adapter.adapter import Adapter


def paying(guard, **options):
    return guard.tool(lambda n=1: "paid", name="pay", **{"risk": "dangerous"} | options)


def request_for(guard, tool, *args, **where):
    return within(guard, tool, *args, **where)[0].request


def test_a_waiting_call_names_its_request(make, clock):
    guard = make(approval_ttl=90)
    error, run = within(guard, paying(guard))
    assert told(error) == ("approval.required", "business", wording(error.request.id), wording())
    assert re.fullmatch("[0-9a-f]{32}-[0-9a-f]{8}", error.request.id)
    expiry = datetime.fromtimestamp(clock.time() + 90, UTC)
    assert (error.request.expires_at, error.request.covers) == (expiry, 1)
    assert seen(run) == [("approval.required", "blocked")]


def test_an_answer_is_recorded_with_who_gave_it(make):
    pay = paying(guard := make())
    guard.approve(request_for(guard, pay).id, by="ann")
    assert said(within(guard, pay)[1]) == [("approval.granted", "warned", wording("ann"))]
    guard.deny(request_for(guard, pay).id, by="bob")
    error, run = within(guard, pay)
    assert told(error) == ("approval.denied", "business", wording("bob"), wording())
    assert seen(run) == [("approval.denied", "blocked")]


def test_requests_can_be_answered_from_async_code(make):
    pay = paying(guard := make())
    asyncio.run(guard.aapprove(request_for(guard, pay, 1).id, by="ann"))
    asyncio.run(guard.adeny(request_for(guard, pay, 2).id, by="bob"))
    assert within(guard, pay, 1)[1].steps[0].approved_by == "ann"
    assert told(within(guard, pay, 2)[0])[::2] == ("approval.denied", wording("bob"))


def test_requests_are_listed_soonest_to_expire_first(make, clock):
    pay = paying(guard := make())
    for number, wait in ((2, 5), (1, -3), (3, 9)):
        clock.advance(wait)
        request_for(guard, pay, number)
    assert [each.arguments["n"] for each in guard.pending_approvals()] == [1, 2, 3]


def test_a_wrong_answer_is_explained(make):
    guard = make()
    first = request_for(guard, paying(guard)).id
    assert misuse(guard.approve, first, by=" ") == wording("NoneType")
    assert misuse(guard.approve, first, by=7) == wording("int")
    assert misuse(guard.approve, by="ann") == wording()
    assert misuse(guard.deny, "x", by="ann") == wording("x")
    guard.deny(first, by="bob")
    guard.deny(first, by="cy")
    assert misuse(guard.approve, first, by="ann") == wording(first, "bob")


def test_an_approval_cannot_overwrite_a_denial_that_came_in_between(make):
    guard = make()
    first = request_for(guard, paying(guard)).id
    StoreProxy(guard).before_next = [None, lambda: guard.deny(first, by="bob")]
    assert "already denied by bob" in misuse(guard.approve, first, by="ann")


def test_two_workers_that_file_at_once_get_one_request(make):
    pay, others = paying(guard := make()), []
    StoreProxy(guard).before_next = [None, lambda: others.append(request_for(guard, pay))]
    assert [request_for(guard, pay)] == others == guard.pending_approvals()


def test_waiting_needs_a_session(guard):
    with guard.run():
        assert misuse(paying(guard)) == wording("session")


@pytest.mark.parametrize(
    ("verdict", "why"),
    [
        (False, "no"),
        (" ", "no"),
        (KeyError("secret"), "KeyError"),
        (TimeoutError(), "300 s"),
    ],
)
def test_a_denial_in_place_says_why(make, either, verdict, why):
    guard = make(approver=Script(verdict))
    error, _ = within(guard, either(guard.tool(name="pay", risk="critical"))(lambda: 1))
    assert told(error) == ("approval.denied", "business", wording(why), wording("pay"))
    assert "secret" not in str(error) + error.feedback
    assert error.__cause__ is (verdict if isinstance(verdict, KeyError) else None)


@pytest.mark.parametrize("is_async", [False, True])
def test_an_approver_sees_the_request_and_is_named_for_a_plain_yes(make, clock, either, is_async):
    asked = []

    def approver(request):
        asked.append((request.reason, request.covers, request.expires_at.timestamp()))
        return True

    async def async_approver(request):
        return approver(request)

    guard = make(approver=async_approver if is_async else approver, approval_timeout=7)
    _, run = within(guard, either(guard.tool(name="pay", risk="critical"))(lambda: 1))
    assert asked == [("critical", 1, clock.time() + 7)]
    assert run.steps[0].approved_by == ("async_approver" if is_async else "approver")


def test_arguments_that_change_during_the_decision_void_it(make):
    items = [1]
    guard = make(approver=lambda request: items.append(2) or True)
    assert told(within(guard, paying(guard), items)[0])[::2] == (
        "approval.denied",
        wording("changed"),
    )


@pytest.mark.parametrize(
    ("risk", "rule", "kind", "message"),
    [
        (None, "risk.unstated", "business", wording()),
        ("warning", "risk.warning", "technical", wording("warning")),
        (Script(KeyError()), "check.crashed", "technical", wording("KeyError")),
        (Script("high"), "check.crashed", "technical", wording()),
    ],
)
@pytest.mark.parametrize("shadow", [False, True])
def test_what_is_said_of_a_risk_level(make, shadow, risk, rule, kind, message):
    guard = make(require_risk=True, shadow=shadow)
    result, run = within(guard, paying(guard, risk=risk))
    assert [(v.rule, v.kind, v.message) for v in run.violations] == [(rule, kind, message)]
    assert result == "paid" if shadow or risk == "warning" else type(result) is ag.PolicyError


def test_a_risk_function_may_be_async(make, either):
    async def risk(call):
        return "critical"

    guard = make()
    assert request_for(guard, either(guard.tool(risk=risk))(lambda: 1)).reason == "critical"


@pytest.mark.parametrize("covers", [1, 3])
def test_in_shadow_mode_the_need_for_approval_is_only_recorded(make, covers):
    guard = make(shadow=["approval.*"])
    result, run = within(guard, paying(guard, approve_for=covers))
    assert said(run) == [("approval.required", "blocked", wording())]
    assert (result, run.violations[0].kind, guard.pending_approvals()) == ("paid", "business", [])


@pytest.mark.parametrize(("covers", "asked"), [(2, [1, 1, 2, 2, 3]), ("session", [1] * 5)])
def test_a_grant_covers_so_many_calls_and_then_is_asked_for_again(make, covers, asked):
    guard = make(approver=(approver := Script("ann")))
    pay, counts = paying(guard, approve_for=covers), []
    for number in range(5):
        assert within(guard, pay, number)[1].steps[0].approved_by == "ann"
        counts.append(approver.count)
    assert counts == asked
    assert {(each.reason, each.covers) for (each,) in approver.calls} == {("dangerous", covers)}


def test_a_grant_is_for_one_tool_and_session_and_expires(make, clock):
    guard = make(approver=(approver := Script("ann")), approval_ttl=60)
    pay = paying(guard, approve_for=9)
    within(guard, pay)
    within(guard, pay, session="other")
    within(guard, guard.tool(lambda: 1, name="mail", risk="dangerous", approve_for=9))
    clock.advance(59)
    within(guard, pay)
    assert approver.count == 3
    clock.advance(1)
    within(guard, pay)
    assert approver.count == 4


def test_without_a_session_a_yes_covers_one_call(make):
    guard = make(approver=(approver := Script("ann")))
    pay = paying(guard, approve_for=3)
    with guard.run():
        assert [pay(), pay()] == ["paid", "paid"]
    assert [(each.reason, each.covers) for (each,) in approver.calls] == [("dangerous", 1)] * 2


def test_a_grant_settles_waiting_requests_but_not_denied_ones(make):
    pay = paying(guard := make(), approve_for=5)
    first, _, denied = (request_for(guard, pay, number) for number in (1, 2, 3))
    guard.approve(first.id, by="ann")
    guard.deny(denied.id, by="bob")
    assert [within(guard, pay, number)[0] for number in (1, 2)] == ["paid", "paid"]
    assert guard.pending_approvals() == []
    assert within(guard, pay, 3)[0].violation.rule == "approval.denied"


@pytest.mark.parametrize("covers", [1, 3])
def test_approval_does_not_go_on_without_the_store(make, covers):
    pay = paying(guard := make(), approve_for=covers)
    StoreProxy(guard).down = True
    assert told(within(guard, pay)[0]) == (
        "store.unavailable",
        "technical",
        wording("cut"),
        wording("pay"),
    )


def test_a_request_that_cannot_be_filed_is_refused(make):
    pay, proxy = paying(guard := make()), StoreProxy(guard)
    proxy.before_next = [lambda: setattr(proxy, "down", True)]
    assert told(within(guard, pay)[0])[::2] == ("store.unavailable", wording("cut"))


def paying_in_a_framework(guard, answer, **options):
    """A tool inside a framework that has its own way to wait. Calling it gives a ``ToolResult``."""
    adapter, pay = Adapter(guard), paying(guard, **options)
    tool = adapter.tool("pay", {"type": "object", "properties": {"n": {"type": "integer"}}}, pay)

    async def invoke(arguments, handoff):
        return pay(**arguments)

    return lambda n=1: asyncio.run(adapter.call_tool(tool, {"n": n}, invoke, pause=answer))


@pytest.mark.parametrize(("verdict", "by"), [(True, "whoever resumed the run"), ("ann", "ann")])
def test_a_framework_brings_back_a_yes(make, clock, verdict, by):
    guard = make(approval_ttl=90)
    pay = paying_in_a_framework(guard, answer := Script(verdict), approve_for=2)
    assert [within(guard, pay, n)[1].steps[0].approved_by for n in (1, 2)] == [by, by]
    ((request,),) = answer.calls
    assert (request.reason, request.covers) == ("dangerous", 2)
    assert request.expires_at.timestamp() == clock.time() + 90


@pytest.mark.parametrize("way", ["approver", "framework", "store"])
def test_a_yes_to_a_critical_call_starts_no_grant(make, way):
    answer, levels = Script("ann", False), {1: "critical", 2: "dangerous"}
    guard = make(approver=answer if way == "approver" else None)
    options = {"risk": lambda call: levels[call.arguments["n"]], "approve_for": 5}
    if way == "framework":
        pay = paying_in_a_framework(guard, answer, **options)
    else:
        pay = paying(guard, **options)
    if way == "store":
        guard.approve(request_for(guard, pay, 1).id, by="ann")
    result = within(guard, pay, 1)[0]
    assert (result.value if way == "framework" else result) == "paid"
    rule = "approval.required" if way == "store" else "approval.denied"
    assert within(guard, pay, 2)[0].violation.rule == rule


@pytest.mark.parametrize("verdict", [False, None, " ", 1])
def test_anything_else_from_a_framework_is_a_no(make, verdict):
    pay = paying_in_a_framework(guard := make(), Script(verdict))
    result, run = within(guard, pay)
    assert not result.ok
    assert said(run) == [("approval.denied", "blocked", wording())]


def test_a_frameworks_pause_passes_through_and_the_call_is_waiting(make):
    pay = paying_in_a_framework(guard := make(), Script(signal := interrupt()))
    error, run = within(guard, pay)
    assert (error, run.steps[0].outcome) == (signal, "waiting")
    assert seen(run) == [("approval.required", "blocked")]


def test_untrusted_content_marks_its_own_session_until_that_expires(make, clock):
    guard = make(session_ttl=100)
    read = guard.tool(lambda: "text", effect="read", untrusted=True)
    pay = paying(guard, risk=None)
    within(guard, read)
    clock.advance(99)
    request = request_for(guard, pay)
    assert (request.reason, request.covers) == ("untrusted", 1)
    assert within(guard, pay, session="other")[0] == "paid"
    clock.advance(1)
    assert within(guard, pay)[0] == "paid"


@pytest.mark.parametrize("shadow", [[], ["approval.*"], ["store.*"]])
def test_the_mark_can_be_neither_set_nor_missed_without_the_store(make, shadow):
    guard = make(shadow=shadow)
    read = guard.tool(lambda: "text", name="read", effect="read", untrusted=True)
    StoreProxy(guard).down = True
    results = [str(within(guard, tool)[0]) for tool in (read, paying(guard, risk=None))]
    refusals = [wording("read", "untrusted"), wording("pay", "untrusted")]
    assert results == (["text", "paid"] if shadow else refusals)


def test_misuse_in_an_approver_is_not_taken_for_a_no(make):
    guard = make(approver=Script(error := ag.ConfigError("wrong")))
    with guard.run("s"):
        assert raised(ag.ConfigError, paying(guard)) is error


def test_a_write_has_not_begun_while_its_approver_decides(make, clock):
    def approver(request):
        clock.advance(60)
        unknown.append(guard.unknown_writes())
        return "ann"

    guard, unknown = make(approver=approver), []
    pay = guard.tool(lambda: "paid", risk="critical", once=True)
    assert (within(guard, pay)[0], unknown) == ("paid", [[]])


@pytest.mark.parametrize("per", ["run", "day"])
def test_no_budget_is_held_while_an_approver_decides(make, per):
    def approver(request):
        meanwhile.append(elsewhere(run.bind(pay), 1))
        return False

    guard, meanwhile = make(approver=approver), []

    @guard.tool(
        risk=lambda call: "critical" if call.arguments["n"] > 1 else "safe",
        budget=ag.Budget(tool_calls=1, per=per),
        once=True,
    )
    def pay(n):
        return n

    with guard.run("s") as run:
        raised(ag.PolicyError, pay, 2)
    assert meanwhile == [1]


@pytest.mark.parametrize(
    "option", [{"risk": "critical"}, {"risk": "dangerous", "approve_for": "session"}]
)
def test_approval_needs_the_store(make, option):
    guard = make()
    pay = guard.tool(lambda: "paid", name="pay", **option)
    StoreProxy(guard).down = True
    error, run = within(guard, pay)
    assert told(error)[::2] == ("store.unavailable", wording("pay"))
    assert seen(run) == [("store.unavailable", "blocked")]


def test_a_grant_is_for_one_guard(tmp_path):
    def approvals_asked(name):
        approver, store = Script("ann"), f"sqlite:///{tmp_path}/guard.db"
        guard = ag.Guard(name, store=store, approver=approver)
        pay = guard.tool(lambda: "paid", name="pay", risk="dangerous", approve_for="session")
        assert within(guard, pay)[0] == "paid"
        return approver.count

    assert [approvals_asked(name) for name in ("shop", "shop", "bank")] == [1, 0, 1]
