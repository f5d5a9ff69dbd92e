"""Every sample in the README and the manual. Those of an adapter run with its own tests."""

import gzip
import json
import re
import shlex
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import httpx
import openai
import pytest
import typer.main
from helpers import agentguard, blocks_of, eventually, run_page, run_python, serving, within
from ruamel.yaml import YAML
from typer.testing import CliRunner

import agentguard as ag
from agentguard.cli.app import app
from agentguard.gate.loading import load_suite
from agentguard.layers.rule_ids import known_rules
from agentguard.policy.workers import workers
from agentguard.service import create_app
from agentguard.testing import Fault, Say

ROOT = Path(__file__).parent.parent
README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = [README, *sorted(DOCS.rglob("*.md"))]
PROGRAMS = [page for page in sorted(DOCS.glob("*.md")) if blocks_of(page, "python")]
POLICY = "import agentguard as ag\nstricter = ag.Guard(loops=ag.Loops(warn=2, stop=2))\n"


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def commands_of(page):
    lines = "".join(blocks_of(page, "sh")).replace("\\\n", "").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def options_of(words):
    """What the command would be called with. A mistake in them raises."""
    assert words[0] == "agentguard"
    return typer.main.get_command(app).commands[words[1]].make_context(words[1], words[2:]).params


def test_no_page_has_a_kind_of_sample_that_is_not_tested():
    kinds = {
        (name_of(page), language)
        for page in PAGES
        for language in re.findall(r"^ *```(.*)", page.read_text("utf-8"), re.MULTILINE)[::2]
        if language != "python"
    }
    assert kinds == {
        ("README.md", "sh"),
        ("docs/architecture.md", "text"),
        ("docs/audit.md", "sh"),
        ("docs/comparing.md", "sh"),
        ("docs/console.md", "sh"),
        ("docs/spreadsheets.md", "csv"),
        ("docs/gate.md", "sh"),
        ("docs/gate.md", "yaml"),
        ("docs/gate.md", "dockerfile"),
        ("docs/policy.md", "sh"),
        ("docs/policy.md", "yaml"),
        ("docs/replay.md", "sh"),
        ("docs/service.md", "sh"),
        ("docs/suite.md", "json"),
        ("docs/suite.md", "yaml"),
    }


@pytest.mark.heavy
@pytest.mark.parametrize("page", PROGRAMS, ids=name_of)
def test_the_python_on_a_page_runs(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_each_link_leads_to_a_file_and_a_heading(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((docs/.*?)\)", README.read_text("utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(map(name_of, DOCS.glob("*.md")))


def test_every_make_target_that_a_page_names_exists():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    named = set(re.findall(r"(?:^|`)make ([a-z-]+)", text, re.MULTILINE))
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
    assert {"demo", "test"} <= named <= set(targets)


def test_every_rule_is_in_the_reference():
    reference = (DOCS / "rules.md").read_text("utf-8")
    documented = re.findall(r"^\| `([a-z]+\.[a-z_]+)`", reference, re.MULTILINE)
    assert sorted(documented) == known_rules()


def test_the_readmes_marked_lines_are_all_that_an_existing_agent_needs(scripted_model):
    class Shop:
        def order(self, order_id):
            return {"courier": f"call 13812345678 about {order_id!r}"}

    def agent_loop(question, client, get_order):
        messages = [{"role": "user", "content": question}]
        reply = client.chat.completions.create(model="m", messages=messages)
        (call,) = reply.choices[0].message.tool_calls
        return get_order(**json.loads(call.function.arguments))["courier"]

    def ask(source, *script):
        client = openai.OpenAI(base_url=scripted_model(script).url, api_key="-")
        agent = {"OpenAI": lambda: client, "shop": Shop()}
        exec(source, agent := agent | {"agent_loop": agent_loop})
        return agent["answer"]("订单 7 到哪了？", "s1")

    guarded = blocks_of(README, "python")[0]
    unguarded = re.sub(r".*# \+\n", "", guarded)
    busy, broken = Fault(429, headers={"Retry-After": "0"}), "{'order_id': '7',}"
    healthy = Say(calls=[("get_order", {"order_id": 7})])
    assert ask(unguarded, healthy) == "call 13812345678 about 7"
    assert ask(guarded, busy, Say(calls=[("get_order", broken)])) == "call [PHONE] about 7"


@pytest.mark.heavy
def test_the_readmes_next_steps_work_in_an_empty_folder(tmp_path):
    run_python("-c", blocks_of(README, "python")[1], cwd=tmp_path)
    commands = [words[1:] for words in commands_of(README) if words[0] == "agentguard"]
    done = [agentguard(*words, cwd=tmp_path) for words in commands]
    assert [each.returncode for each in done] == [0, 0, 0]
    assert "session-1  get_order  [tool.arguments]" in done[0].stdout


@pytest.fixture
def incident(tmp_path, monkeypatch):
    """The files that the manual's commands name. Gives real ids for its made-up ones."""
    guard = ag.Guard("support", audit=tmp_path / "audit.db", capture_content=True)
    tools = guard.toolset([guard.tool(lambda: "pending", name="poll", effect="read")])
    guard.input(lambda question: [tools.dispatch("poll", "{}") for _ in range(3)])("Is it done?")
    guard.flush()
    run = json.dumps([{"role": "user", "content": "hello"}])
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/1.json").write_text(run)
    (tmp_path / "runs.jsonl.gz").write_bytes(gzip.compress(run.encode()))
    (tmp_path / "tools.json").write_text(json.dumps(tools.schemas()))
    (tmp_path / "policy.py").write_text(POLICY)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with closing(sqlite3.connect("audit.db")) as db:
        trace, step, violation = db.execute("SELECT trace_id, step, id FROM violations").fetchone()
    yield {
        "4bf92f35": trace[:8],
        "1f3a9c0d5e7b2468": step,
        "1f3a9c0d5e7b2469": violation,
        "runs/*.json": "runs/1.json",
    }
    sys.modules.pop("policy", None)


@pytest.mark.parametrize(
    "words", commands_of(DOCS / "audit.md") + commands_of(DOCS / "replay.md"), ids=" ".join
)
def test_a_command_on_recorded_runs_works(words, incident):
    assert words[0] == "agentguard"
    done = CliRunner().invoke(app, [incident.get(word, word) for word in words[1:]])
    assert done.exit_code == 0, done.output


def test_the_sample_policy_can_be_tried_published_and_rolled_back(incident, tmp_path):
    (tmp_path / "agentguard.yaml").write_text(*blocks_of(DOCS / "policy.md", "yaml"), "utf-8")
    store = f"sqlite:///{tmp_path}/store.db"
    guard = ag.Guard("support", policy="agentguard.yaml", store=store)
    refund = guard.tool(lambda: "done", name="refund")
    assert isinstance(within(guard, refund)[0], ag.ApprovalRequired)
    eventually(lambda: workers(guard._client))
    for _, *words in commands_of(DOCS / "policy.md")[1:]:
        done = CliRunner().invoke(app, words, env={"AGENTGUARD_STORE": store})
        assert done.exit_code == 0, done.output


def test_the_consoles_commands_have_options_that_it_takes():
    demo, local, public = map(options_of, commands_of(DOCS / "console.md"))
    assert (demo["demo"], local["guard"], public["host"]) == (True, "support", "0.0.0.0")


@pytest.mark.heavy
def test_the_gates_commands_write_three_reports(tmp_path):
    for _, *words in commands_of(DOCS / "gate.md"):
        assert agentguard(*words, cwd=tmp_path).returncode == 0
    assert {file.suffix for file in tmp_path.glob("report.*")} == {".json", ".xml", ".html"}


def test_the_workflow_and_the_dockerfile_call_the_gate_with_options_that_it_has():
    (workflow,), (image,) = (blocks_of(DOCS / "gate.md", kind) for kind in ("yaml", "dockerfile"))
    step = YAML(typ="safe").load(workflow)["jobs"]["gate"]["steps"][3]
    assert str(options_of(shlex.split(step["run"]))["junit"]).endswith("gate.xml")
    entry, more = map(json.loads, re.findall(r"(?:ENTRYPOINT|CMD) (.*)", image))
    assert options_of(entry + more)["profile"] == "smoke"


def test_the_services_commands_start_it_and_get_a_verdict():
    local, (_, *public), (_, address, _, body) = commands_of(DOCS / "service.md")
    host, port = (options_of(local)[name] for name in ("host", "port"))
    assert options_of(public)["workers"] == 4
    with serving(create_app(ag.Guard())) as url:
        form = {"content-type": "application/x-www-form-urlencoded"}  # what `curl -d` sends
        url = address.replace(f"{host}:{port}", url)
        assert httpx.post(url, content=body, headers=form, trust_env=False).json()["allowed"]


def test_the_sample_suite_loads(tmp_path):
    (tmp_path / "suite.yaml").write_text(*blocks_of(DOCS / "suite.md", "yaml"), "utf-8")
    assert [case.priority for case in load_suite(tmp_path / "suite.yaml").cases] == ["P0"]


def test_the_sample_reply_is_one_that_the_gate_reads(gate):
    (reply,) = blocks_of(DOCS / "suite.md", "json")
    case = {"input": "hi", "expected_tool_calls": "get_order", "expected_references": "doc-1"}
    stages = gate(f"answer = lambda message: {json.loads(reply)!r}", {"cases": [case]})
    assert stages["cases"]["status"] == "passed"
