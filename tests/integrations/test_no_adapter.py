"""The manual's lines for mini-swe-agent, on its real model class and shell."""

import importlib.util
import itertools
from pathlib import Path

import pytest
from helpers import blocks_of

import agentguard as ag
from agentguard.testing import Say

PAGE = Path(__file__).parents[2] / "docs/reference/frameworks/none.md"
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; echo "

if importlib.util.find_spec("minisweagent") is None:
    pytest.skip("mini-swe-agent is not installed", allow_module_level=True)


def runs(command):
    return Say(calls=[("bash", {"command": command})])


@pytest.fixture
def swe(scripted_model, monkeypatch, tmp_path):
    monkeypatch.setenv("MSWEA_GLOBAL_CONFIG_DIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)

    def make(script):
        page = {"server": scripted_model(script)}
        exec(blocks_of(PAGE, "python")[0], page)
        config = page["model"].config
        config.model_kwargs = {"api_base": page["server"].url, "api_key": "unused"}
        config.cost_tracking, page["agent"].config.cost_limit = "ignore_errors", 0
        return page["guard"], page["agent"], page["server"]

    return make


def test_a_healthy_run_has_no_violation_and_uses_each_layer(swe):
    guard, agent, _ = swe([runs("ls"), runs(SUBMIT + "done")])
    with guard.run() as run:
        assert agent.run("List the files.")["submission"] == "done\n"
    assert (run.violations, run.usage.model_calls, run.usage.total_tokens > 0) == ([], 2, True)
    assert (guard.coverage().findings, guard.coverage().unused) == ([], [])


def test_the_budget_holds(swe):
    numbers = itertools.count()
    _, agent, server = swe(lambda request: runs(f"echo {next(numbers)}"))
    with pytest.raises(ag.BudgetError):
        agent.run("Count.")
    assert len(server.requests) == 50


def test_the_loop_guard_holds(swe):
    _, agent, server = swe(lambda request: runs("ls"))
    with pytest.raises(ag.LoopError):
        agent.run("List the files.")
    assert len(server.requests) == 5


@pytest.mark.filterwarnings("ignore:This guard keeps")
def test_a_once_write_holds(swe, tmp_path):
    guard, agent, _ = swe([runs("echo paid >> log"), runs("echo paid >> log"), runs(SUBMIT)])
    guard.tool_policy("bash", once=True)
    with guard.run("session"):
        agent.run("Pay.")
    assert (tmp_path / "log").read_text() == "paid\n"


def test_the_output_check_holds(swe):
    _, agent, _ = swe([runs(SUBMIT + "sk-proj-" + "a1B2" * 12)])
    with pytest.raises(ag.GuardError) as raised:
        agent.run("Show the key.")
    assert raised.value.violation.rule == "check.secrets"
