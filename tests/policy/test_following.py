"""Workers follow what is published. Moving the clock on has the next call wait for a reading."""

import asyncio
import gc
import logging
import os
import threading

import pytest
from helpers import Script, StoreProxy, eventually, misuse, raised, seen, within

import agentguard as ag
from agentguard.errors import AlreadyDone
from agentguard.integrations import Adapter
from agentguard.policy.following import FRESH_SECONDS
from agentguard.policy.revisions import KEPT, Revisions
from agentguard.policy.workers import known_guards, known_tools, workers
from agentguard.stores.client import StoreClient
from agentguard.stores.urls import open_store


class Fleet:
    def __init__(self, url, clock):
        self.url, self.clock = url, clock
        self.client = StoreClient(open_store(url), clock)
        self.revisions = Revisions(self.client, clock, "shop")

    def worker(self, name="shop", **options):
        guard = ag.Guard(name, store=self.url, clock=self.clock, **options)
        guard.refund = guard.tool(name="refund")(lambda order=1: "refunded")
        guard.look = guard.tool(name="look", effect="read")(lambda order=1: "found")
        return guard

    def do(self, action, *arguments, **options):
        revision = getattr(self.revisions, action)(*arguments, by="on-call", **options)
        self.clock.advance(FRESH_SECONDS)
        return revision


@pytest.fixture
def fleet(shared_store, clock):
    return Fleet(shared_store, clock)


@pytest.fixture
def on_redis(own_redis, clock):
    return Fleet(own_redis.url, clock)


def outcome(guard, tool, *arguments):
    result, _ = within(guard, tool, *arguments)
    return result.violation.rule if isinstance(result, ag.GuardError) else result


def test_every_worker_of_the_guard_refuses_a_disabled_tool_until_it_is_enabled(fleet):
    one, other, stranger = fleet.worker(), fleet.worker(shadow=True), fleet.worker("bank")
    assert [outcome(each, each.refund) for each in (one, other)] == ["refunded"] * 2
    fleet.do("disable", "refund")
    assert [outcome(each, each.refund) for each in (one, other)] == ["tool.disabled"] * 2
    assert (outcome(one, one.look), outcome(stranger, stranger.refund)) == ("found", "refunded")
    fleet.do("enable", "refund")
    assert outcome(one, one.refund) == "refunded"


def test_a_new_workers_very_first_call_is_under_the_policy(fleet, either):
    fleet.do("disable", "pay_*")
    guard = fleet.worker()
    pay = either(guard.tool(name="pay_out"))(lambda: "paid")
    assert outcome(guard, pay) == "tool.disabled"


def test_the_thread_follows_with_no_request_on_a_calls_path(fleet):
    guard = fleet.worker()
    outcome(guard, guard.look)
    proxy = StoreProxy(guard)
    fleet.revisions.disable("look", by="on-call")  # the clock stands still, so no call waits
    eventually(lambda: outcome(guard, guard.look) == "tool.disabled")
    assert proxy.requests == 0


def test_a_new_limit_reaches_a_run_that_is_under_way(fleet):
    guard = fleet.worker(version="v7")
    with guard.run("s"):
        guard.look(1), guard.look(2)
        fleet.do("apply", "version: 1.10\nbudget: {tool_calls: 2}")
        error = raised(ag.BudgetError, guard.look, 3)
    assert error.violation.version == "v7+1.10@1"


def test_what_was_spent_counts_against_a_changed_limit(fleet):
    guard = fleet.worker(budget=ag.Budget(tool_calls=10, tokens=99, per="day"))
    assert [outcome(guard, guard.look) for _ in range(3)] == ["found"] * 3
    fleet.do("apply", "budget: {tool_calls: 4, per: day}")
    assert [outcome(guard, guard.look) for _ in range(2)] == ["found", "budget.tool_calls"]


def test_loops_change_for_tools_that_exist_and_for_those_that_do_not(fleet):
    guard = fleet.worker()
    tools = guard.toolset([guard.look])
    for name in ("look", "made_up"):
        assert isinstance(
            within(guard, lambda n=name: [tools.dispatch(n), tools.dispatch(n)])[0], list
        )
    fleet.do("apply", "loops: {stop: 2}")
    for name in ("look", "made_up"):
        assert isinstance(
            within(guard, lambda n=name: [tools.dispatch(n), tools.dispatch(n)])[0], ag.LoopError
        )


def test_the_published_policy_wins_over_the_file_setting_by_setting(fleet, tmp_path):
    (file := tmp_path / "p.yaml").write_text("tools: {refund: {risk: critical, timeout: 9}}")
    guard = fleet.worker(policy=file)
    fleet.do("apply", "tools: {refund: {timeout: 4}}")
    (refund,) = (each for each in guard.coverage().functions if each.name == "refund")
    sources = {each.name: each.source for each in refund.settings}
    assert (sources["risk"], sources["timeout"]) == (str(file), "published revision 1")
    assert workers(fleet.client) == []  # to look at a guard is not to be a worker
    assert outcome(guard, guard.refund) == "approval.required"
    assert eventually(lambda: workers(fleet.client))[0].from_file == ("tools.refund.risk",)


def test_a_rollback_restores_the_document_and_the_tools_but_an_apply_enables_none(fleet):
    guard = fleet.worker()
    fleet.do("apply", "tools: {look: {risk: critical}}")
    fleet.do("disable", "refund")
    fleet.do("apply", "{}")
    assert (outcome(guard, guard.look), outcome(guard, guard.refund)) == ("found", "tool.disabled")
    assert "enables refund" in fleet.do("rollback", 1).summary
    assert (outcome(guard, guard.look), outcome(guard, guard.refund)) == (
        "approval.required",
        "refunded",
    )
    fleet.do("rollback", 0)
    assert outcome(guard, guard.look) == "found"
    assert [each.number for each in fleet.revisions.history()] == [5, 4, 3, 2, 1]


def test_a_bad_document_is_not_published(fleet):
    assert "line 1" in misuse(fleet.do, "apply", "loops: {stop: 1}")
    assert fleet.revisions.current() is None


def test_a_document_that_one_tool_cannot_take_changes_nothing_on_old_and_new_workers(fleet):
    running = fleet.worker()
    fleet.do("apply", "tools: {look: {risk: critical}}")
    assert outcome(running, running.look) == "approval.required"
    fleet.do("apply", "shadow: true\ntools: {look: {risk: safe}, refund: {retry: 2}}")
    fleet.do("disable", "refund")
    for guard in (running, fleet.worker()):
        assert outcome(guard, guard.look) == "approval.required"
        assert outcome(guard, guard.refund) == "tool.disabled"
        assert [each.rule for each in guard.coverage().findings] == ["setup.policy_refused"]
    assert (
        "never retried"
        in eventually(lambda: [e for e in workers(fleet.client) if e.problem])[0].problem
    )


def test_a_tool_that_comes_later_and_cannot_take_the_policy_runs_without_it_and_says_so(fleet):
    guard = fleet.worker()
    fleet.do("apply", "tools: {ship: {retry: 2}}")
    outcome(guard, guard.look)
    ship = guard.tool(name="ship")(lambda: "shipped")
    with guard.run("s") as run, pytest.warns(UserWarning, match="never retried"):
        assert ship() == "shipped"
    assert seen(run) == [("setup.policy_refused", "warned")]
    fleet.do("disable", "ship")
    assert outcome(guard, ship) == "tool.disabled"


def test_a_call_that_waited_for_its_approver_is_refused_if_the_tool_was_disabled_meanwhile(fleet):
    def approver(request):
        fleet.do("disable", "pay")
        outcome(guard, guard.look)
        return "lead"

    guard, body = fleet.worker(approver=approver), Script("paid")
    pay = guard.tool(name="pay", risk="critical")(lambda: body())
    assert (outcome(guard, pay), body.count) == ("tool.disabled", 0)


def test_a_read_that_a_middleware_held_is_under_the_policy_that_came_meanwhile(fleet):
    async def hold(call, proceed):
        if call.name == "look":
            fleet.do("disable", "look")
            guard.refund()
        return await proceed(call)

    guard = fleet.worker(middleware=[hold])
    assert outcome(guard, guard.look) == "tool.disabled"


def test_an_adapters_tool_follows_and_its_streams_change_only_between_runs(fleet):
    guard = fleet.worker()
    adapter = Adapter(guard)
    with guard.run("s"):
        assert not adapter.filters_streams
        fleet.do("apply", "enforce: [decision.*]")
        guard.look()
        assert adapter.reads_history
        assert not adapter.filters_streams
    assert adapter.filters_streams


def test_with_the_store_down_the_last_good_policy_stays_and_that_is_logged_once(
    on_redis, own_redis, caplog
):
    guard = on_redis.worker(version="stopped")
    on_redis.do("disable", "refund")
    outcome(guard, guard.look)
    own_redis.kill()
    for _ in range(3):
        on_redis.clock.advance(60)
        assert (outcome(guard, guard.look), outcome(guard, guard.refund)) == (
            "found",
            "tool.disabled",
        )
    lines = [each for each in caplog.records if "stopped+policy@1" in each.message]
    assert [e.levelno for e in lines if "policy_unavailable" in e.message] == [logging.WARNING]


def test_a_store_that_lost_its_data_enables_nothing(on_redis, own_redis):
    guard = on_redis.worker()
    on_redis.do("disable", "refund")
    outcome(guard, guard.look)
    own_redis.emptied()
    on_redis.clock.advance(FRESH_SECONDS)
    assert outcome(guard, guard.refund) == "tool.disabled"
    assert "lost" in guard.coverage().findings[0].message
    on_redis.do("disable", "look")  # revision 1 again
    assert outcome(guard, guard.look) == "tool.disabled"


def test_a_store_that_hangs_holds_neither_the_first_call_for_good_nor_the_event_loop(hang, clock):
    class Hanging(ag.stores.Store):
        def transact(self, transactions, now):
            hang()

        def scan(self, prefix, now):
            return iter(())

    guard, order = ag.Guard(store=Hanging(), clock=clock), []

    @guard.tool(effect="read")
    async def look():
        order.append("call")

    async def main():
        async with guard.run():
            asyncio.get_running_loop().call_soon(order.append, "other work")
            await look()

    asyncio.run(main())
    assert order == ["other work", "call"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_follows_too(fleet):
    guard = fleet.worker()
    outcome(guard, guard.look)
    if (child := os.fork()) == 0:
        try:
            fleet.do("disable", "look")
            os._exit(0 if outcome(guard, guard.look) == "tool.disabled" else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_the_thread_ends_with_its_guard_and_a_guard_in_memory_has_none(fleet, guard):
    before = {*threading.enumerate()}
    outcome(guard, guard.tool(name="look", effect="read")(lambda: 1))
    worker = fleet.worker()
    outcome(worker, worker.look)
    (thread,) = (e for e in {*threading.enumerate()} - before if e.name == "agentguard-policy")
    del worker
    eventually(lambda: gc.collect() < 0 or not thread.is_alive())


def test_workers_say_which_guards_and_tools_there_are(fleet):
    guard = fleet.worker()
    outcome(guard, guard.look)
    assert eventually(lambda: known_guards(fleet.client)) == ["shop"]
    later = StoreClient(open_store(fleet.url), fleet.clock)
    assert [(e.name, e.effect) for e in known_tools(later, "shop")] == [
        ("look", "read"),
        ("refund", "write"),
    ]


def test_a_change_that_is_made_twice_happens_once(fleet):
    fleet.do("apply", "{}")
    fleet.do("disable", "refund", expect=1)
    assert "on-call" in str(raised(AlreadyDone, fleet.do, "disable", "refund", expect=1))
    fleet.do("rollback", expect=2)
    raised(AlreadyDone, fleet.do, "rollback", expect=2)
    raised(AlreadyDone, fleet.do, "disable", "refund", expect=1)  # a form that is sent again
    raised(AlreadyDone, fleet.do, "apply", "{}")
    assert fleet.revisions.current().number == 3


def test_people_who_act_at_once_lose_none_of_each_others_changes(fleet):
    threads = [threading.Thread(target=fleet.do, args=("disable", f"t{n}")) for n in range(8)]
    [each.start() for each in threads], [each.join() for each in threads]
    assert fleet.revisions.current().disabled == tuple(f"t{n}" for n in range(8))


def test_enabling_says_what_else_keeps_a_tool_off(fleet):
    fleet.do("disable", "pay_*")
    fleet.do("apply", "tools: {ship: {disabled: true}}")
    assert "pay_*" in misuse(fleet.do, "enable", "pay_out")
    assert "disabled: true" in misuse(fleet.do, "enable", "ship")
    fleet.do("apply", "tools: {'*': {disabled: true}, ship: {disabled: false}}")
    fleet.do("disable", "ship")
    assert fleet.do("enable", "ship").summary == "Enabled ship"


def test_the_history_is_bounded(on_redis):
    for number in range(KEPT + 1):
        on_redis.do("enable" if number % 2 else "disable", "refund")
    assert on_redis.revisions.get(1) is None
    assert len(on_redis.revisions.history()) == KEPT


@pytest.mark.filterwarnings("ignore:.*runs without")
@pytest.mark.parametrize(
    ("in_code", "published", "second_call"),
    [
        ({}, "risk: dangerous", "approval.required"),
        ({"risk": "dangerous"}, "risk: safe", "approval.required"),
        ({}, "untrusted: true", "approval.required"),
        ({}, "budget: {tool_calls: 1, per: day}", "budget.tool_calls"),
        ({"budget": ag.Budget(tool_calls=1)}, "budget: {tool_calls: 9}", "budget.tool_calls"),
        ({}, "budget: [{cost: 5}, {tool_calls: 1}]", "budget.tool_calls"),
    ],
)
def test_a_later_tool_that_cannot_take_the_policy_takes_what_holds_it_back(
    fleet, in_code, published, second_call
):
    guard = fleet.worker()
    fleet.do("apply", f"tools: {{ship: {{retry: 2, {published}}}}}")
    outcome(guard, guard.look)
    tools = guard.toolset([guard.tool(name="ship", **in_code)(lambda n: n)])
    with guard.run("s"):
        tools.dispatch("ship", {"n": 1})
        result = tools.dispatch("ship", {"n": 2})
    assert not result.ok
    assert result.violation.rule == second_call


@pytest.mark.parametrize(
    ("published", "rule"),
    [("risk: dangerous", "approval.required"), ("disabled: true", "tool.disabled")],
)
def test_a_write_that_a_middleware_held_while_the_policy_came_is_under_it(fleet, published, rule):
    async def hold(call, proceed):
        if call.name == "refund":
            outcome(guard, guard.look)  # another call gets the first reading
        return await proceed(call)

    fleet.do("apply", f"tools: {{refund: {{{published}}}}}")
    guard = fleet.worker(middleware=[hold])
    assert outcome(guard, guard.refund) == rule


@pytest.mark.filterwarnings("ignore:.*runs without")
@pytest.mark.parametrize(
    ("in_code", "published"),
    [
        ({}, "ship: {retry: 2, once: true}"),
        ({}, "ship: {once: [n], budget: {cost: 5}}"),
        ({}, "ship: {once: [order]}, 's*': {once: true}"),
        ({"once": True}, "ship: {once: false, retry: 2}"),
    ],
)
def test_a_later_tool_that_cannot_take_one_option_still_runs_once(fleet, in_code, published):
    guard, body = fleet.worker(), Script("shipped")
    fleet.do("apply", f"tools: {{{published}}}")
    outcome(guard, guard.look)
    ship = guard.tool(name="ship", **in_code)(lambda n: body())
    for _ in range(2):
        with guard.run("s"):
            assert ship(1) == "shipped"
    assert body.count == 1


@pytest.mark.filterwarnings("ignore:.*runs without")
@pytest.mark.parametrize(
    ("in_code", "published", "expected"),
    [
        (
            {},
            "retry: 2, timeout: 3, on_error: stop, remember: true",
            {"retry": None, "timeout": 3, "on_error": "stop", "remember": True},
        ),
        ({}, "once: [order], effect: read, retry: 2", {"effect": "write", "retry": None}),
        ({"effect": "read", "retry": 2}, "effect: write", {"effect": "write", "retry": None}),
        ({"risk": "dangerous", "approve_for": 5}, "approve_for: 1, retry: 2", {"approve_for": 1}),
        ({"risk": "dangerous"}, "approve_for: 5, retry: 2", {"approve_for": None}),
    ],
)
def test_a_later_tool_leaves_out_only_what_does_not_fit_or_would_weaken_it(
    fleet, in_code, published, expected
):
    guard = fleet.worker()
    fleet.do("apply", f"tools: {{ship: {{{published}}}}}")
    outcome(guard, guard.look)
    tool = guard.tool(name="ship", **in_code)(lambda n: n).__agentguard_tool__
    assert tool.misfit
    assert {option: tool.options.get(option) for option in expected} == expected


def test_a_mistake_in_the_code_is_not_taken_for_the_policys(fleet):
    guard = fleet.worker()
    fleet.do("apply", "tools: {ship: {timeout: 3}}")
    outcome(guard, guard.look)
    assert "never retried" in misuse(guard.tool(name="ship", retry=2), lambda: 1)


@pytest.mark.parametrize(
    ("in_file", "changes", "is_disabled"),
    [
        ("{}", [("disable", "refund"), ("enable", "refund")], False),
        ("{}", [("apply", "tools: {refund: {disabled: true}}"), ("rollback",)], False),
        ("{}", [("apply", "tools: {refund: {disabled: true}}"), ("disable", "look")], True),
        ("tools: {refund: {disabled: true}}", [("apply", "{}"), ("disable", "look")], True),
    ],
)
def test_an_old_report_does_not_keep_a_tool_listed_as_disabled(
    fleet, tmp_path, in_file, changes, is_disabled
):
    (file := tmp_path / "p.yaml").write_text(in_file)
    guard = fleet.worker(policy=file)
    fleet.do(*changes[0])
    guard.coverage()
    guard._config.follower.report()  # and then it stops, as it has no thread
    fleet.do(*changes[1])
    listed = {each.name: each.disabled for each in known_tools(fleet.client, "shop")}
    assert listed["refund"] is is_disabled
