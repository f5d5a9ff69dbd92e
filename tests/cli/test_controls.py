"""``approvals``, ``writes``, ``breakers`` and ``budgets``."""

import json
import sqlite3
from contextlib import closing

import pytest
from helpers import Script, within
from typer.testing import CliRunner

import agentguard as ag
from agentguard.cli.app import app


class Shop:
    def __init__(self, folder, name="shop"):
        self.path, self.log = folder / "guard.db", folder / "audit.db"
        self.guard = guard = ag.Guard(name, store=f"sqlite:///{self.path}")
        daily, down = ag.Budget(tool_calls=1, per="day", scope="tenant"), Script(ConnectionError())
        self.search = guard.tool(lambda: "found", name="search", effect="read", budget=daily)
        self.refund = guard.tool(lambda: down(), name="refund", breaker=ag.Breaker(1), once=True)
        self.pay = guard.tool(lambda to: "paid", name="pay", risk="critical")

    def call(self, tool, *args, tenant="acme"):
        return within(self.guard, tool, *args, principal=ag.Principal("u1", tenant))[0]

    def command(self, *words, code=0):
        variables = {"AGENTGUARD_STORE": f"sqlite:///{self.path}", "COLUMNS": "200"}
        result = CliRunner().invoke(app, list(map(str, words)), env=variables)
        assert result.exit_code == code, result.output
        return " ".join(result.output.split())

    def data(self, *words):
        return json.loads(self.command(*words, "--json"))

    def events(self):
        with closing(sqlite3.connect(self.log)) as log:
            return log.execute('SELECT action, target, "by", reason FROM events').fetchall()


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


def test_a_breaker_is_reset_by_name_and_that_is_recorded(shop):
    shop.call(shop.refund)
    assert "refund shop open 1 of 1 20" in shop.command("breakers", "list")
    assert "Did you mean refund?" in shop.command("breakers", "reset", "refnd", code=2)
    reset = "breakers", "reset", "refund", "--by", "lee", "--reason", "mended", "--db", shop.log
    assert "was open, with 1 of 1 failures. Reset: 1" in shop.command(*reset)
    assert "since lee reset it" in shop.command(*reset)
    assert [each["state"] for each in shop.data("breakers", "list")] == ["closed"]
    assert shop.events() == [("breaker_reset", "refund", "lee", "mended")]


def test_a_name_that_two_guards_have_needs_a_choice(shop, tmp_path):
    for each in (shop, Shop(tmp_path, "other")):
        each.call(each.refund)
    assert "other, shop" in shop.command("breakers", "reset", "refund", code=2)
    for option, guard in [(["--guard", "shop"], "shop"), (["--all"], "other")]:
        shop.command("breakers", "reset", "refund", *option)
        closed = [each["guard"] for each in shop.data("breakers", "list") if not each["failures"]]
        assert closed[0] == guard


def test_a_budget_is_reset_for_one_tenant(shop):
    odd = "[red]北\x1b[2J"
    for tenant in ("acme", odd):
        shop.call(shop.search, tenant=tenant)
    listed = shop.command("budgets", "list")
    assert "search shop tenant acme 1 1 tool calls per day" in listed
    assert "[red]北\\x1b[2J" in listed
    assert "--tenant" in shop.command("budgets", "reset", code=2)
    assert "2 tenants" in shop.command("budgets", "reset", "search", code=2)
    assert "Did you mean acme?" in shop.command("budgets", "reset", "--tenant", "acm", code=2)
    assert [each["spent"] for each in shop.data("budgets", "reset", "--tenant", "acme")] == [1]
    assert shop.call(shop.search) == "found"
    assert isinstance(shop.call(shop.search, tenant=odd), ag.BudgetError)
    assert "Reset: 2" in shop.command("budgets", "reset", "--all", "--guard", "shop")


def test_a_reset_names_a_tools_budget_with_its_guard_and_a_guards_once(shop):
    daily = ag.Budget(tool_calls=5, per="day")
    desk = ag.Guard("desk", store=f"sqlite:///{shop.path}", budget=daily)
    within(desk, desk.tool(lambda: 1))
    shop.call(shop.search)
    assert shop.command("budgets", "reset", "desk").startswith("desk, for everyone, had spent 1 ")
    assert shop.command("budgets", "reset", "search").startswith("search of shop, for tenant acme,")


def test_what_has_no_label_is_shown_and_reset_by_id(shop):
    shop.call(shop.search), shop.call(shop.refund)
    with closing(sqlite3.connect(shop.path)) as store, store:
        store.execute("DELETE FROM agentguard_entries WHERE key LIKE 'label:%'")
    shop.call(shop.search, tenant="bolt")
    assert "earlier release" in shop.command("budgets", "reset", "--tenant", "bolt")
    for kind, name in [("budgets", "--tenant=acme"), ("breakers", "refund")]:
        assert "earlier release" in shop.command(kind, "reset", name, code=2)
        item = shop.data(kind, "list")[-1]["id"]
        assert item in shop.command(kind, "list", "--guard", "shop")
        assert "Reset: 1" in shop.command(kind, "reset", item)
    assert shop.call(shop.search) == "found"


def test_approved_calls_are_listed_beside_the_waiting_ones(shop):
    first, second = (shop.call(shop.pay, to).request.id for to in ("li", "wu"))
    approve = "approvals", "approve", first, "--db", shop.log, "--by"
    shop.command(*approve, "lee", "--reason", "a regular")
    assert "already approved by lee" in shop.command(*approve, "kim")
    listed = shop.command("approvals", "list")
    assert f"{first} pay was approved by lee" in listed
    assert f"not yet run: 1 {second} pay needs approval" in listed
    assert [each["id"] for each in shop.data("approvals", "list")] == [second]
    assert [each["id"] for each in shop.data("approvals", "list", "--approved")] == [first]
    assert shop.data("approvals", "list", "--guard", "other") == []
    assert shop.events() == [("approved", "pay", "lee", "a regular")]


def test_a_write_is_resolved_though_the_log_cannot_be_written(shop):
    shop.call(shop.refund)
    (write,) = shop.data("writes", "list")
    assert write["id"] == shop.guard.unknown_writes()[0].id
    shop.command("writes", "resolve", write["id"], "--happened", "--db", shop.path / "audit.db")
    assert shop.guard.unknown_writes() == []
