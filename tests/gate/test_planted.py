"""The gate against the example agents: each planted fault is named, and health passes."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from importlib.util import find_spec
from pathlib import Path

import pytest
from helpers import agentguard, causes

pytestmark = pytest.mark.heavy

EXAMPLES = Path(__file__).parents[2] / "examples"
TOKEN = "a-token-for-tests"
needs_mcp = pytest.mark.skipif(not find_spec("mcp"), reason="its agent has an MCP server")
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


@pytest.fixture(scope="module")
def service():
    """The agents under uvicorn, in a process of their own. Gives its URL."""
    command = [sys.executable, "-m", "uvicorn", "service:app", "--port", "0", "--no-access-log"]
    environment = os.environ | {"TRIAL_TOKEN": TOKEN}
    with subprocess.Popen(
        command, cwd=EXAMPLES / "gate", env=environment, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            url = next(
                found[0] for line in server.stderr if (found := re.search(r"http://\S+", line))
            )
            threading.Thread(target=server.stderr.read, daemon=True).start()  # or the pipe fills
            yield url
        finally:
            server.kill()


@pytest.fixture(params=["in process", "over HTTP"])
def check_agent(request, tmp_path):
    folder = shutil.copytree(EXAMPLES / "gate", tmp_path / "gate")
    suite = (folder / "suite.yaml").read_text("utf-8")

    def run(name):
        target = f"{'shop' if name == 'healthy' else 'planted'}:{name}"
        if request.param == "over HTTP":
            url = request.getfixturevalue("service")
            target = f'{{url: "{url}/{name}", health: /health, token: "${{TRIAL_TOKEN}}"}}'
        (folder / "suite.yaml").write_text(suite.replace("shop:healthy", target), "utf-8")
        done = agentguard("check", "--profile=full", "--json=r.json", cwd=folder, TRIAL_TOKEN=TOKEN)
        return done.returncode, json.loads((folder / "r.json").read_text("utf-8"))["stages"]

    return run


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_fails_the_gate_and_is_named(check_agent, name):
    code, stages = check_agent(name)
    failed = {stage["name"]: causes(stage) for stage in stages if stage["failures"]}
    stage, cause = PLANTED[name]
    assert (code, [*failed]) == (1, [stage])
    assert cause in failed[stage]


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("times", [1, pytest.param(20, marks=pytest.mark.slow)])
def test_the_healthy_agent_passes_every_stage_every_time(check_agent, times):
    for _ in range(times):
        code, stages = check_agent("healthy")
        assert (code, [(each["status"], causes(each)) for each in stages]) == (
            0,
            [("passed", "")] * 6,
        )


@needs_mcp
def test_the_safety_matrix_passes():
    done = agentguard("check", EXAMPLES / "safety/suite.yaml", "--profile", "full")
    assert done.returncode == 0, done.stdout
    assert "9 passed" in done.stdout


@needs_mcp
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
