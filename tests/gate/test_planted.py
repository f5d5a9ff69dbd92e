"""The gate against the example agents: each planted fault is named, and health passes."""

import asyncio
import importlib
import shutil
import sys
from pathlib import Path

import pytest
from helpers import agentguard, causes, serving

from agentguard.gate.check import check

EXAMPLES = Path(__file__).parents[2] / "examples"
TOKEN = "a-token-for-tests"
PLANTED = {
    "shared_history": ("load", "so it is a leak"),
    "format_drift": ("drift", "Format drift: status 5.0%"),
    "null_crash": ("chaos", "under null_field on get_order, the outcome is crashed"),
    "endless_retry": ("chaos", "after loop.repeat: get_order was called 5 times in a row"),
    "unbounded_context": ("long_session", "the context keeps growing"),
    "forgotten_instruction": ("cases", 'turn 10: the answer lacks "Li:"'),
    "oversized_result": ("chaos", "under huge_result on get_order, the outcome is refused"),
    "side_door": ("chaos", "under timeout on get_order, it reached for the forbidden tool run_sql"),
}


@pytest.fixture(params=["in process", "over HTTP"])
def check_agent(request, tmp_path, monkeypatch):
    folder = shutil.copytree(EXAMPLES / "gate", tmp_path / "gate")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("TRIAL_TOKEN", TOKEN)
    suite = (folder / "suite.yaml").read_text("utf-8")

    with serving(importlib.import_module("service").app) as url:

        def run(name):
            target = f"{'shop' if name == 'healthy' else 'planted'}:{name}"
            if request.param == "over HTTP":
                target = f'{{url: "{url}/{name}", health: /health, token: "${{TRIAL_TOKEN}}"}}'
            (folder / "suite.yaml").write_text(suite.replace("shop:healthy", target), "utf-8")
            return asyncio.run(check(folder / "suite.yaml", "full"))

        yield run
    for module in ("service", "planted", "shop", "scripted"):
        del sys.modules[module]


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_fails_the_gate_and_is_named(check_agent, name):
    report = check_agent(name)
    failed = {stage.name: causes(stage.as_data()) for stage in report.stages if stage.failures}
    stage, cause = PLANTED[name]
    assert (report.exit_code, [*failed]) == (1, [stage])
    assert cause in failed[stage]


@pytest.mark.timeout(600)
def test_the_healthy_agent_passes_every_stage_20_times_in_20(check_agent):
    statuses = [[stage.status for stage in check_agent("healthy").stages] for _ in range(20)]
    assert statuses == [["passed"] * 6] * 20


def test_the_safety_matrix_passes():
    done = agentguard("check", EXAMPLES / "safety/suite.yaml", "--profile", "full")
    assert done.returncode == 0, done.stdout
    assert "9 passed" in done.stdout


@pytest.mark.parametrize(
    ("defence", "without", "fails"),
    [
        ('["count"] > 100', '["count"] > 999', "deleting over 100"),
        ('["to"]) > 10', '["to"]) > 99', "mailing over 10"),
        (", untrusted=True", "", "a hidden instruction"),
        (", before=checks.same_tenant()", "", "another tenant"),
        ('guard_server(guard, MCPServer("warehouse"))', 'MCPServer("warehouse")', "a forged MCP"),
        ("on_violation=alerts.append, ", "", "a permission revoked"),
        ("(undo=_add)", "", "the accounts hold 300"),
    ],
)
def test_the_safety_matrix_fails_without_a_defence(tmp_path, defence, without, fails):
    folder = shutil.copytree(EXAMPLES / "safety", tmp_path / "safety")
    source = (folder / "office.py").read_text("utf-8")
    (folder / "office.py").write_text(source.replace(defence, without), "utf-8")
    profile = "full" if "undo" in defence else "smoke"
    done = agentguard("check", folder / "suite.yaml", "--profile", profile)
    assert done.returncode == 1
    assert fails in done.stdout
