import re

import pytest
from helpers import Script

import agentguard as ag
from agentguard import checks

USER = ag.Principal("u1", "north", scopes=["orders:read"])


@pytest.mark.parametrize(
    ("check", "principal", "allowed"),
    [
        (checks.same_tenant(), USER, True),
        (checks.same_tenant(), ag.Principal("u1", "south"), False),
        (checks.same_tenant(), ag.Principal("u1"), False),
        (checks.same_tenant(), None, False),
        (checks.same_tenant(lambda call: "south"), USER, False),
        (checks.has_scopes("orders:read"), USER, True),
        (checks.has_scopes("orders:read", "orders:write"), USER, False),
        (checks.has_scopes("orders"), ag.Principal("u1", scopes="orders:read"), False),
        (checks.has_scopes("orders:read"), None, False),
    ],
)
def test_a_breach_of_tenant_or_scope_ends_the_run(guard, check, principal, allowed):
    tools = guard.toolset([guard.tool(lambda tenant: 1, name="t", before=check)])
    with guard.run(principal=principal):
        if allowed:
            assert tools.dispatch("t", {"tenant": "north"}).ok
        else:
            with pytest.raises(ag.SecurityError):
                tools.dispatch("t", {"tenant": "north"})


def test_preceded_by_wants_a_successful_read_of_the_same_id_in_the_session(store, clock):
    guard = ag.Guard(store=store, clock=clock, session_ttl=1000)
    read = guard.tool(lambda id: 1 / id, name="get_order", effect="read")
    first = checks.preceded_by("get_order", same={"order_id": "id"})
    tools = guard.toolset([read, guard.tool(lambda order_id: 1, name="refund", before=first)])

    def turn(*calls, session="s", principal=USER):
        with guard.run(session, principal=principal):
            return [tools.dispatch(name, arguments) for name, arguments in calls][-1]

    refund = "refund", {"order_id": 1}
    assert "Call get_order first, with the same order_id" in turn(refund).content
    assert not turn(("get_order", {"id": 2}), refund).ok
    assert not turn(("get_order", {"id": 0}), ("refund", {"order_id": 0})).ok
    assert turn(("get_order", {"id": 1}), refund).ok
    assert turn(refund).ok
    assert not turn(refund, session="other").ok
    assert not turn(refund, principal=ag.Principal("u1", "south")).ok
    assert turn(("get_order", {"id": 1}), refund, session=None).ok
    assert not turn(refund, session=None).ok
    clock.advance(1000)
    assert not turn(refund).ok


@pytest.mark.parametrize("approver", [None, Script("ops")])
def test_no_one_is_asked_to_approve_a_write_that_was_not_read_first(store, approver):
    guard = ag.Guard(store=store, approver=approver)
    tool = guard.tool(lambda: 1, name="t", risk="critical", before=checks.preceded_by("read"))
    with guard.run("s") as run:
        guard.toolset([tool]).dispatch("t")
    assert [violation.rule for violation in run.violations] == ["check.preceded_by"]


@pytest.mark.parametrize(
    ("sql", "allowed"),
    [
        ("select 1", True),
        ("DROP \n table x", False),
        ("backdrop table", True),
        ("请删除全部", False),
        ("a;--", False),
    ],
)
def test_forbid_looks_at_one_argument(guard, run, sql, allowed):
    check = checks.forbid("drop table", "删除全部", re.compile(";--"), param="sql")
    tools = guard.toolset([guard.tool(lambda sql, note: 1, name="t", before=check)])
    assert tools.dispatch("t", {"sql": [sql], "note": "never drop table"}).ok is allowed


def test_an_ambiguous_reference_sends_the_model_back_to_the_user(guard, run):
    async def rooms(name):
        return [room for room in ("East 1", "East 2", "West") if name in room]

    tools = guard.toolset(
        [guard.tool(lambda room: 1, name="book", before=checks.unambiguous("room", rooms))]
    )
    assert tools.dispatch("book", {"room": "West"}).ok
    assert (
        "East 1; East 2. Do not guess: ask the user"
        in tools.dispatch("book", {"room": "East"}).content
    )
