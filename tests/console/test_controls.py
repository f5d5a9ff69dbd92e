import os
import time

import pytest

import agentguard as ag
from agentguard.console.sources import Sources
from agentguard.policy.workers import Worker, known_tools
from agentguard.stores.urls import open_store

FINE, BROKEN = ("get_order", {"order_id": 7}), ("get_order", {"order_id": -1})


def announce(shop):
    """Make a call, and wait for the worker's thread to report its tools."""
    shop.ask(FINE)
    client = Sources(open_store(shop.store), None).controls.client
    while not known_tools(client, shop.guard.name):
        time.sleep(0.005)


@pytest.fixture
def revisions(shop):
    announce(shop)
    return Sources(open_store(shop.store), shop.db).revisions("support")


def test_a_tool_is_disabled_once_and_enabled_again(lead, shop, revisions):
    form = lead.open("/controls").form("/disable", tool="refund")
    assert "refund Disabled" in lead.send("/disable", form, reason="fraud").text
    assert "disabled already" in lead.colleague("late").send("/disable", form).text
    assert revisions.current().disabled == ("refund",)
    assert "1 tool is disabled refund" in lead.open("/").text
    lead.press("/controls", "/enable")
    assert "Nothing was changed" in lead.send("/disable", form).text
    assert revisions.current().disabled == ()
    assert shop.events() == [("tool_disabled", "lead", "fraud"), ("tool_enabled", "lead", None)]


def test_a_tool_that_a_glob_disables_is_enabled_through_the_glob(lead, revisions):
    revisions.disable("send_*", by="on-call")
    page = lead.open("/controls")
    assert "send_coupon Disabled As one of send_*" in page.text
    assert [form["tool"] for action, form in page.forms if action == "/enable"] == ["send_%2A"]


def test_a_rollback_shows_what_it_changes_and_happens_once(lead, revisions):
    revisions.apply(first := "budget:\n  tokens: 900\n", by="platform")
    revisions.apply("budget:\n  tokens: 5\n", by="platform", reason="a slip")
    revisions.disable("refund", by="on-call")
    page = lead.open(lead.open("/controls").links_to("/revisions/1")[0])
    assert "- tokens: 5+ tokens: 900" in page.text
    assert "This enables refund." in page.text
    assert "Rolled back to revision 1" in lead.send("/roll-back", page.form("/roll-back")).text
    assert "changed meanwhile" in lead.send("/roll-back", page.form("/roll-back")).text
    current = revisions.current()
    assert (current.number, current.text, current.disabled, current.by) == (4, first, (), "lead")
    assert {lead.open(f"/revisions/{number}").status for number in (0, 5, "x")} == {404}


def test_the_first_revision_can_be_rolled_back_too(lead, revisions):
    revisions.apply("loops: false", by="platform")
    lead.press("/controls", "/roll-back")
    assert revisions.current().text is None


def test_a_breaker_is_reset_once(lead, shop):
    assert shop.ask(BROKEN, FINE)[1].violation.rule == "breaker.open"
    assert "1 breaker is open Paused: get_order" in lead.open("/").text
    form = lead.open("/controls").form("/reset-breaker")
    assert "get_order Working" in lead.send("/reset-breaker", form).text
    assert shop.ask(FINE)[0].ok
    shop.ask(BROKEN)
    assert "already reset by lead" in lead.send("/reset-breaker", form).text
    assert not shop.ask(FINE)[0].ok


def test_one_tenants_budget_is_found_and_reset_once(lead, shop):
    def coupons(tenant, *orders):
        calls = (("send_coupon", {"order_id": order}) for order in orders)
        return [result.ok for result in shop.ask(*calls, tenant=tenant)]

    assert coupons("华东", 1, 2, 3) == coupons("north", 1, 2, 3) == [True, True, False]
    assert "2 budgets are used up" in lead.open("/").text
    page = lead.open("/controls?find=华东")
    assert "华东 Used up 2 of 2 tool calls in the last day" in page.text
    assert "north" not in page.text
    lead.send("/reset-budget", page.form("/reset-budget"))
    assert (coupons("华东", 3), coupons("north", 3)) == ([True], [False])
    assert "already reset by lead" in lead.send("/reset-budget", page.form("/reset-budget")).text


def test_a_budget_says_whose_it_is(make_shop, console):
    budgets = [ag.Budget(tool_calls=9, per="hour", scope=s) for s in ("global", "principal")]
    shop = make_shop(budget=[*budgets, ag.Budget(tool_calls=1, per="session")])
    shop.ask(FINE)
    lead = console(shop.store, guard="support")
    text = lead.open("/controls").text
    for whose in ("Everyone", "user-1 of north"):
        assert f"{whose} 1 of 9 tool calls in the last hour" in text
    assert "Session s1 Used up 1 of 1 tool calls in this session" in text
    assert "used up" not in lead.open("/").text


def test_workers_that_lag_or_refuse_the_policy_are_named(console, tmp_path):
    sources = Sources(open_store(url := f"sqlite:///{tmp_path}/idle.db"), None)
    ag.Guard(store=url).pending_approvals()
    assert "No agent has used this store" in console(url).open("/controls").text
    lead = console(url, guard="support")
    assert "No worker is running" in lead.open("/controls").text
    sources.revisions("support").disable("refund", by="on-call")
    worker = Worker("support", "host-2", os.getpid(), 0, "it has no price", (), (), time.time())
    sources.controls.client.transact([worker.operations()])
    text = lead.open("/controls").text
    assert "on host-2 cannot follow the whole policy. it has no price" in text
    assert "1 of 1 worker had not picked up revision 1" in text
    assert "1 worker cannot follow the policy" in lead.open("/").text


def test_several_guards_on_one_store_are_kept_apart(lead, shop, make_shop, console, revisions):
    announce(sales := make_shop(name="sales"))
    sales.wants_refund()
    both = console(shop.store, shop.db)
    assert "waits for approval" in both.open("/?guard=sales").text
    assert "waits for approval" not in both.open("/?guard=support").text + lead.open("/").text
    form = both.open("/controls?guard=sales").form("/disable")
    assert "You disabled" in both.send("/disable", form).text
    assert revisions.current() is None
    assert "for support only" in lead.press("/controls", "/disable", guard="sales").text


def test_enabling_a_tool_that_a_glob_still_disables_says_so(lead, revisions):
    revisions.disable("send_coupon", by="on-call")
    form = lead.open("/controls").form("/enable", tool="send_coupon")
    revisions.disable("send_*", by="on-call")
    assert "stays off as one of send_*" in lead.send("/enable", form).text
