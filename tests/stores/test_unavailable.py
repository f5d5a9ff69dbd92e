"""What a call does while its store is slow or unavailable."""

import threading

from helpers import (
    Script,
    StoreProxy,
    said,
    seen,
    within,
)
from wording import wording

import agentguard as ag
from agentguard import checks


def test_an_outage_at_the_end_of_a_call_does_not_hide_why_it_failed():
    guard = ag.Guard(store="memory")
    proxy = StoreProxy(guard)
    pay = guard.tool(lambda: setattr(proxy, "down", True) or 1 / 0, name="pay", once=True)
    result, run = within(guard, guard.toolset([pay]).dispatch, "pay")
    assert (result.violation.rule, seen(run)[-1][0]) == ("tool.error", "store.unavailable")


def test_what_can_do_without_the_store_leaves_it_alone_for_two_seconds(clock, tmp_path):
    guard = ag.Guard(store=f"sqlite:///{tmp_path}/guard.db", clock=clock)
    tool, proxy = guard.tool(lambda: 1, effect="read", breaker=True), StoreProxy(guard)
    proxy.down = True
    assert said(within(guard, tool)[1]) == [("store.unavailable", "warned", wording("cut"))]
    proxy.down = False
    clock.advance(1.5)
    assert (within(guard, tool)[0], proxy.requests) == (1, 1)
    assert said(within(guard, ag.Window(9).fit, [])[1])[0][2] == wording("a moment ago")
    clock.advance(0.5)
    assert (seen(within(guard, ag.Window(9).fit, [])[1]), proxy.requests) == ([], 3)
    assert (seen(within(guard, tool)[1]), proxy.requests) == ([], 4)


def test_a_store_that_fails_after_the_write_is_reported_and_the_result_stands(clock):
    guard = ag.Guard(store="memory", clock=clock)
    proxy = StoreProxy(guard)
    pay = guard.tool(lambda: setattr(proxy, "down", True) or "paid", name="pay", once=True)
    result, run = within(guard, guard.toolset([pay]).dispatch, "pay")
    assert (result.value, seen(run)) == ("paid", [("store.unavailable", "warned")])


def test_a_check_of_earlier_turns_needs_the_store_unless_it_is_shadowed():
    def outcome(guard):
        tool = guard.tool(lambda: "paid", name="pay", before=checks.preceded_by("look"))
        StoreProxy(guard).down = True
        return str(within(guard, tool)[0])

    assert outcome(ag.Guard(store="memory")) == wording("preceded_by", "cut")
    assert outcome(ag.Guard(store="memory", shadow=["check.*"])) == "paid"
    assert outcome(ag.Guard(store="memory", shadow=["store.*"])) == "paid"


def test_a_check_of_earlier_turns_refuses_before_the_next_check_is_asked(make):
    guard, later = make(), Script(True)
    pay = guard.tool(lambda: "paid", before=[checks.preceded_by("look"), later])
    assert (type(within(guard, pay)[0]), later.count) == (ag.PolicyError, 0)


async def test_a_shared_store_is_used_off_the_event_loop_by_threads_that_are_reused(tmp_path):
    guard = ag.Guard(store=f"sqlite:///{tmp_path}/guard.db")
    proxy, threads = StoreProxy(guard), []
    proxy.before_next = [lambda: threads.append(threading.current_thread().name)] * 4

    @guard.tool(once=True)
    async def pay(n):
        return n

    async with guard.run("s"):
        assert [await pay(1), await pay(2)] == [1, 2]
    assert {name.rpartition("_")[0] for name in threads} == {"agentguard-store"}
