"""The samples on running in production that need a live worker or a server."""

import json
import re
import runpy
import shlex
import sqlite3
from contextlib import closing, suppress

import httpx
import pytest
import typer.main
from helpers import eventually, serving, within
from samples import DOCS, blocks, commands
from typer.testing import CliRunner

import agentguard as ag
from agentguard.cli.app import app
from agentguard.policy.workers import workers
from agentguard.service import create_app

GUIDES = DOCS / "guides"
TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"


def sample(page, **wanted):
    """The text of the page's blocks that have that language or title."""
    found = blocks(GUIDES / page)
    return [b.text for b in found if all(getattr(b, k) == v for k, v in wanted.items())]


def command(*words):
    done = CliRunner().invoke(app, words, env={"COLUMNS": "200"})
    assert done.exit_code == 0, done.output
    return done.output


class Shop:
    """A worker on SQLite that has the runbook's symptoms."""

    def __init__(self, folder):
        self.folder = folder
        self.guard = guard = ag.Guard(
            "support",
            store=f"sqlite:///{folder}/guard.db",
            audit=folder / "audit.db",
            capture_content=True,
            budget=ag.Budget(cost=20, per="day", scope="tenant"),
            prices={"our-model": (1, 1)},
        )

        @guard.tool(effect="read", breaker=ag.Breaker(failures=5, cooldown=600))
        def track_parcel(order_id: int) -> str:
            if order_id < 100:
                raise ConnectionError
            return "in transit"

        @guard.tool(risk="dangerous")
        def refund(order_id: int, amount: float) -> str:
            return "refunded"

        @guard.tool(once=True)
        def charge(order_id: int) -> str:
            raise TimeoutError

        @guard.decision
        def think(tokens):
            ag.current_run().add_usage(tokens, 0, model="our-model")
            return "Done."

        self.tools, self._think = guard.toolset([track_parcel, refund, charge]), think
        for number in range(1, 6):
            self.call(f"s{number}", "track_parcel", order_id=number)
        self.call("s6", "refund", order_id=7, amount=25)
        self.call("s7", "charge", order_id=8)
        self.spend(21_000_000)
        with suppress(ag.BudgetError):
            self.spend(1)
        guard.flush()
        eventually(lambda: workers(guard._client))

    def call(self, session, tool, **arguments):
        with self.guard.run(session, principal=ag.Principal("u1", tenant="north")):
            return self.tools.dispatch(tool, arguments)

    def spend(self, tokens):
        with self.guard.run("s8", principal=ag.Principal("u2", tenant="acme")):
            self._think(tokens)

    def charge_while_the_store_is_down(self):
        with closing(sqlite3.connect(self.folder / "guard.db", isolation_level=None)) as db:
            db.execute("ALTER TABLE agentguard_entries RENAME TO away")
            self.call("s9", "charge", order_id=9)
            db.execute("ALTER TABLE away RENAME TO agentguard_entries")
        self.guard.flush()


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (export,) = sample("runbook.md", language="sh")
    for setting in shlex.split(export)[1:]:
        monkeypatch.setenv(*setting.split("="))
    return Shop(tmp_path)


@pytest.mark.heavy
def test_the_runbooks_commands_print_what_it_shows(shop):
    real_ids = {
        "58ebc2553e8ddfca12f398cca6b8afa4-e63d9d91": shop.guard.pending_approvals()[0].id,
        "336b8405fefea1649d53de884b45796f": shop.guard.unknown_writes()[0].id,
    }
    (shop.folder / "live.yaml").write_text(*sample("runbook.md", title="live.yaml"))
    text = re.sub(TIME, "...", "".join(sample("runbook.md", language="text")))
    for shown, real in real_ids.items():
        text = text.replace(shown, real)
    for entry in re.split(r"^\$ agentguard ", text, flags=re.M)[1:]:
        line, *shown = entry.splitlines()
        if "store.unavailable" in line:
            shop.charge_while_the_store_is_down()
        printed = " ".join(command(*shlex.split(line.partition(">")[0])).split())
        for each in shown:
            parts = (re.escape(" ".join(part.split())) for part in each.split("..."))
            assert re.search(".*?".join(parts), printed), f"{line}\n{printed}"


def test_the_commands_in_the_runbooks_prose_work(shop):
    page = (GUIDES / "runbook.md").read_text("utf-8")
    for line in re.findall(r"`agentguard ([^`]+)`", page):
        command(*shlex.split(line))


def test_the_runbook_stops_a_tool_and_brings_it_back(shop):
    def refused_by():
        result = shop.call("s", "track_parcel", order_id=100)
        return None if result.ok else result.violation.rule

    command("tools", "disable", "track_parcel")
    assert refused_by() == "tool.disabled"
    command("tools", "enable", "track_parcel")
    assert refused_by() == "breaker.open"
    command("breakers", "reset", "track_parcel")
    assert refused_by() is None


def test_the_runbooks_cap_stops_a_tenant_that_a_reset_let_in(shop):
    (shop.folder / "live.yaml").write_text(*sample("runbook.md", title="live.yaml"))
    command("policy", "apply", "live.yaml")
    command("budgets", "reset", "--tenant", "acme")
    for _ in range(100):
        shop.spend(1)
    with pytest.raises(ag.BudgetError):
        shop.spend(1)


def test_the_production_guides_policy_takes_a_worker_out_of_shadow_mode(tmp_path):
    store, policy = f"sqlite:///{tmp_path}/guard.db", tmp_path / "agentguard.yaml"
    policy.write_text(*sample("production.md", title=policy.name))
    guard = ag.Guard("support", store=store, shadow=True)
    refund = guard.tool(lambda: "done", name="refund", risk="dangerous")
    assert within(guard, refund)[0] == "done"
    eventually(lambda: workers(guard._client))
    command("policy", "apply", str(policy), "--store", store)
    assert isinstance(within(guard, refund)[0], ag.ApprovalRequired)


def test_the_services_guide_shows_the_verdict_that_its_request_gets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "policy.py").write_text(*sample("service.md", title="policy.py"))
    serve, (_, address, _, body), _ = commands(GUIDES / "service.md")
    options = typer.main.get_command(app).commands["serve"].make_context("serve", serve[2:]).params
    with serving(create_app(runpy.run_path("policy.py")["guard"])) as url:
        form = {"content-type": "application/x-www-form-urlencoded"}  # what `curl -d` sends
        url = address.replace(f"{options['host']}:{options['port']}", url)
        verdict = httpx.post(url, content=body, headers=form, trust_env=False).json()
    assert json.loads(*sample("service.md", language="json")).items() <= verdict.items()
