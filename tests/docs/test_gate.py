"""The gate's samples that no page runs: the workflow, the image, the suite and the reply."""

import json
import re
import shlex

import typer.main
from ruamel.yaml import YAML
from samples import DOCS, blocks

from agentguard.cli.app import app
from agentguard.gate.loading import load_suite

GUIDE, REFERENCE = DOCS / "guides/gate.md", DOCS / "reference/suite.md"


def sample(page, language):
    (text,) = (each.text for each in blocks(page) if each.language == language and not each.title)
    return text


def options_of(words):
    """What the gate would be called with. A mistake in them raises."""
    assert words[:2] == ["agentguard", "check"]
    return typer.main.get_command(app).commands["check"].make_context("check", words[2:]).params


def test_the_workflow_calls_the_gate_with_options_that_it_has():
    step = YAML(typ="safe").load(sample(GUIDE, "yaml"))["jobs"]["gate"]["steps"][3]
    assert str(options_of(shlex.split(step["run"]))["junit"]).endswith("gate.xml")


def test_the_dockerfile_calls_the_gate_with_options_that_it_has():
    lines = re.findall(r"(?:ENTRYPOINT|CMD) (.*)", sample(GUIDE, "dockerfile"))
    entry, more = map(json.loads, lines)
    assert options_of(entry + more)["profile"] == "smoke"


def test_the_sample_suite_loads(tmp_path):
    (tmp_path / "suite.yaml").write_text(sample(REFERENCE, "yaml"), "utf-8")
    assert [case.priority for case in load_suite(tmp_path / "suite.yaml").cases] == ["P0"]


def test_the_sample_reply_is_one_that_the_gate_reads(gate):
    reply = json.loads(sample(REFERENCE, "json"))
    case = {"input": "hi", "expected_tool_calls": "get_order", "expected_references": "doc-1"}
    stages = gate(f"answer = lambda message: {reply!r}", {"cases": [case]})
    assert stages["cases"]["status"] == "passed"
