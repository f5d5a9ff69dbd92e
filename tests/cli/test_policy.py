"""``agentguard policy``, ``agentguard tools`` and ``replay --policy``, against a running worker."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
from helpers import agentguard, eventually, within
from typer.testing import CliRunner

import agentguard as ag
from agentguard.audit.reader import Filter, open_log
from agentguard.cli.app import app
from agentguard.policy.workers import workers
from agentguard.rules.setup.functions import OfferedNames


@pytest.fixture
def worker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AGENTGUARD_STORE", url := f"sqlite:///{tmp_path}/store.db")
    monkeypatch.setenv("COLUMNS", "300")
    (tmp_path / "base.yaml").write_text("shadow: [window.*]")

    def start(name="shop"):
        guard = ag.Guard(name, store=url, audit="audit.db", policy="base.yaml")
        guard.refund = guard.tool(name="refund")(lambda: "refunded")
        within(guard, guard.refund)
        eventually(lambda: workers(guard._client, name))
        return guard

    return start


def cli(*words, status=0):
    done = CliRunner().invoke(app, words)
    assert done.exit_code == status, done.output
    return done.output


def test_a_tool_is_off_when_disable_returns_and_the_worker_records_who_did_it(worker):
    guard = worker()
    assert "1 of 1" in cli("tools", "disable", "refund", "--by", "值班", "--reason", "outage")
    assert within(guard, guard.refund)[0].violation.rule == "tool.disabled"
    assert json.loads(cli("tools", "list", "--json"))[0]["disabled"]
    assert "disabled already (revision 1, by 值班" in cli("tools", "disable", "refund")

    def events():
        with open_log("audit.db") as log:
            return log.events(Filter(), 10)

    (event,) = eventually(events)
    assert [event[key] for key in ("action", "target", "by", "reason")] == [
        "tool_disabled",
        "refund",
        "值班",
        "outage",
    ]
    cli("tools", "enable", "refund")
    assert within(guard, guard.refund)[0] == "refunded"


def test_what_show_prints_can_be_applied_and_rolled_back(worker, tmp_path):
    guard = worker()
    (tmp_path / "p.yaml").write_text("# 大促\ntools:\n  refund: {risk: critical}\n", "utf-8")
    assert "own policy file: shadow." in cli("policy", "apply", "p.yaml", "--by", "ops")
    assert isinstance(within(guard, guard.refund)[0], ag.ApprovalRequired)
    (tmp_path / "shown.yaml").write_text(shown := cli("policy", "show"), "utf-8")
    assert "by ops" in shown
    assert cli("policy", "check", "shown.yaml") == 'tools.refund.risk: "critical"\n'
    cli("policy", "rollback")
    assert within(guard, guard.refund)[0] == "refunded"
    assert [each["number"] for each in json.loads(cli("policy", "history", "--json"))] == [2, 1]
    assert "Applied p.yaml" in cli("policy", "history")


def test_apply_fails_with_the_cause_if_a_worker_refuses(worker, tmp_path):
    guard = worker()
    (tmp_path / "p.yaml").write_text("tools: {refund: {retry: 2}, refnud: {timeout: 1}}")
    output = cli("policy", "apply", "p.yaml", status=1)
    assert "never retried" in output
    assert "Did you mean refund?" in output
    assert within(guard, guard.refund)[0] == "refunded"


def test_a_mistyped_name_is_refused_unless_forced(worker):
    guard = worker()
    assert "Did you mean refund?" in cli("tools", "disable", "refnud", status=2)
    assert "Did you mean refund?" in cli("tools", "enable", "refnud", status=2)
    assert "Did you mean shop?" in cli("tools", "disable", "refund", "--guard", "shpo", status=2)
    assert "No policy" in cli("policy", "history")
    assert "No worker is running" in cli("tools", "disable", "pay", "--guard", "bank", "--force")
    other = worker("bank")
    assert "bank, shop" in cli("policy", "show", status=2)
    assert within(guard, guard.refund)[0] == within(other, other.refund)[0] == "refunded"


def test_replay_tries_a_policy_on_the_audit_log(worker, tmp_path):
    guard = worker()
    guard.flush()
    (tmp_path / "p.yaml").write_text("tools: {refund: {disabled: true, retry: 2}}")
    note, _, output = cli("replay", "audit.db", "--policy", "p.yaml", "--json").partition("\n")
    assert note.endswith("effect of: tools.refund.retry.")
    report = json.loads(output)
    assert [each["added"] for each in report["changes"]] == [["tool.disabled blocked on refund"]]


def test_a_terminal_that_cannot_show_a_name_gets_it_escaped(tmp_path):
    (tmp_path / "p.yaml").write_text("tools: {退款: {timeout: 1}}", "utf-8")
    done = agentguard("policy", "check", "p.yaml", cwd=tmp_path, PYTHONIOENCODING="ascii")
    assert done.stdout == "tools.\\u9000\\u6b3e.timeout: 1\n"


def test_the_schema_is_json():
    assert "budget" in json.loads(cli("policy", "schema"))["properties"]


@pytest.mark.parametrize(
    ("other", "says"),
    [(("tools", "disable", "ref*"), "ref*"), (("policy", "apply", "p"), "policy")],
)
def test_enable_says_if_something_else_keeps_the_tool_off(worker, tmp_path, other, says):
    guard = worker()
    (tmp_path / "p").write_text("tools: {refund: {disabled: true}}")
    cli("tools", "disable", "refund")
    cli(*other)
    assert says in cli("tools", "enable", "refund").partition("stays off")[2]
    assert within(guard, guard.refund)[0].violation.rule == "tool.disabled"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says whose process ids are shared")
def test_a_worker_that_has_ended_is_not_waited_for_unless_it_was_out_of_sight(worker):
    client = (guard := worker())._client
    (running,) = workers(client)
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as ended:
        pass
    client.transact([replace(running, process=ended.pid).operations()])
    assert "1 of 1" in cli("tools", "disable", "refund")
    for namespace in ("another container's", None):
        client.transact([replace(running, process=ended.pid, namespace=namespace).operations()])
        assert {each.process for each in workers(guard._client)} == {running.process, ended.pid}


def test_a_refused_policy_fails_each_apply_but_not_a_switch_which_workers_obey(worker, tmp_path):
    guard = worker()
    (tmp_path / "p.yaml").write_text("tools: {refund: {retry: 2}}")
    cli("policy", "apply", "p.yaml", status=1)
    again = cli("policy", "apply", "p.yaml", status=1)
    assert ("never retried" in again, "in force" in again) == (True, False)
    output = cli("tools", "disable", "refund")
    assert ("1 of 1" in output, "never retried" in output) == (True, True)
    assert within(guard, guard.refund)[0].violation.rule == "tool.disabled"
    assert "1 of 1" in cli("tools", "enable", "refund")


@pytest.mark.parametrize(
    "text",
    [
        '{\n\t"budget": {"tool_calls": 5}\n}\n',
        "tools:\n  refund:\n    claims: 已退款\u3000了\xa0a\u200cb\n",
        "# mine\r\nshadow: true\r\n",
    ],
)
def test_what_show_prints_means_what_was_applied(worker, tmp_path, text):
    worker()
    (tmp_path / "p.yaml").write_bytes(text.encode())
    cli("policy", "apply", "p.yaml")
    (tmp_path / "shown.yaml").write_text(cli("policy", "show"), "utf-8")
    assert cli("policy", "check", "shown.yaml") == cli("policy", "check", "p.yaml")


def test_show_escapes_what_a_terminal_would_obey(worker, tmp_path):
    worker()
    (tmp_path / "p.yaml").write_text("shadow: true # \u202e", "utf-8")
    cli("policy", "apply", "p.yaml")
    assert cli("policy", "show").endswith("# \\u202e\n")


def test_the_state_that_show_printed_is_not_published_with_the_edited_copy(worker, tmp_path):
    worker()
    cli("tools", "disable", "refund")
    edited = cli("policy", "show").replace("{}", "# mine\nshadow: true")
    (tmp_path / "live.yaml").write_text(edited, "utf-8")
    cli("policy", "apply", "live.yaml")
    cli("tools", "enable", "refund")
    shown = cli("policy", "show")
    assert "Disabled" not in shown
    assert shown.endswith("\n# mine\nshadow: true\n")


def test_disable_warns_of_a_name_that_was_only_offered_to_a_model(worker):
    guard = worker()
    guard._config.shared(OfferedNames).add("transfer_to_billing")
    eventually(lambda: "transfer_to_billing" in cli("tools", "list"))
    assert "hand-off" in cli("tools", "disable", "transfer_to_*")
    assert "hand-off" not in cli("tools", "disable", "refund")
