import socket
import time

import pytest
import uvicorn
from typer.testing import CliRunner

from agentguard.cli.app import app
from agentguard.console.demo.shop import Shop


def test_the_demo_has_something_on_each_page_and_runs_an_approved_refund(console, tmp_path):
    (shop := Shop(tmp_path)).fill(ordinary_runs=10)
    lead = console(shop.store, shop.db)
    text = lead.open("/").text
    for concern in ("2 calls wait", "Did send_coupon happen?", "Paused: track_parcel", "failed"):
        assert concern in text.partition("The last 24 hours")[0]
    assert "电饭煲" in lead.open("/approvals").text
    assert "shop-cn" in (controls := lead.open("/controls")).text
    assert len(controls.links_to("/revisions/4")) == 1
    for outcome in ("failed", "degraded", "stopped"):
        run = lead.open(f"/runs?outcome={outcome}").links_to("/runs/")[0]
        for address in (run, f"{run}/case", *lead.open(run).links_to("/steps/")[:3]):
            assert lead.open(address).status == 200

    def refunds():
        return len(lead.open("/runs?rule=approval.granted").links_to("/runs/"))

    before = refunds()
    lead.press("/approvals", "/approve")
    with shop.working():
        while refunds() == before:
            time.sleep(0.05)
    assert refunds() == before + 1


@pytest.fixture
def command(monkeypatch):
    """Runs the command, with a server that stops at once."""
    for name in ("STORE", "AUDIT", "CONSOLE_TOKEN", "CONSOLE_READ_TOKEN"):
        monkeypatch.delenv(f"AGENTGUARD_{name}", raising=False)
    monkeypatch.setattr(uvicorn.Server, "run", lambda *_: None)
    return lambda *words, **variables: CliRunner().invoke(
        app, ["console", "--port", "0", *words], env=variables
    )


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ([], "try --demo"),
        (["--demo", "--db", "audit.db"], "its own data"),
        (["--store", "memory"], "another process"),
        (["--store", "guard.db"], "store must be"),
        (["--db", "audit.db", "--host", "0.0.0.0"], "AGENTGUARD_CONSOLE_TOKEN"),
    ],
)
def test_the_command_refuses_what_cannot_work(command, words, says):
    done = command(*words)
    assert (done.exit_code, says in done.output) == (2, True)


def test_a_port_in_use_is_reported_plainly(command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = command("--demo", "--port", str(taken.getsockname()[1]))
    assert (done.exit_code, "Cannot listen" in done.output) == (2, True)


def test_the_command_prints_its_address_and_not_its_token(command):
    token = "operators-made-up-token"
    done = command(AGENTGUARD_AUDIT="audit.db", AGENTGUARD_CONSOLE_TOKEN=token)
    assert (done.exit_code, "http://127.0.0.1:" in done.output) == (0, True)
    assert token not in done.output
