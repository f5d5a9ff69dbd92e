import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from helpers import agentguard

from agentguard.cli import progress

HOSTILE = "</pre><script>document.title='x'</script><img src=x> ]]> [bold]\x1b[2J\x00\ud800 你好"
AGENT = f"""
import threading
SAID = {HOSTILE!r}
def answer(message, history):
    threading.Thread(target=threading.Event().wait, daemon=len(history) < 4).start()
    calls = [{{"tool_name": SAID, "arguments": {{"a": SAID}}, "latency_ms": float("nan")}}]
    return {{"content": SAID, "tool_calls": calls, "usage": {{"input_tokens": 90 + len(history)}}}}
"""
SUITE = """
target: agent:answer
cases: [{name: "<b>one</b>", input: hi}, {name: two, input: hi, expected_keywords: [absent]}]
drift: {repeats: 2}
load: {requests: 4, cases: ["<b>one</b>"]}
long_session: {turns: 5}
"""


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    """A finished run, whose agent says hostile things and leaves threads that never end."""
    folder = tmp_path_factory.mktemp("gate")
    (folder / "agent.py").write_text(AGENT, "utf-8")
    (folder / "suite.yaml").write_text(SUITE, "utf-8")
    reports = ["--json", "out/r.json", "--junit", "out/r.xml", "--html", "out/r.html"]
    return agentguard("check", "suite.yaml", *reports, cwd=folder), folder / "out"


def test_the_summary_names_case_session_and_trace(failed):
    done, folder = failed
    report = json.loads((folder / "r.json").read_text("utf-8"), parse_constant=pytest.fail)
    (failure,) = report["stages"][1]["failures"]
    assert done.returncode == 1
    assert all(failure[key] in done.stdout for key in ("case", "session_id", "trace_id"))
    assert "[bold]" in done.stdout
    assert "\x1b" not in done.stdout
    assert "running load" in done.stderr
    assert report["stages"][1]["cases"][0]["turns"][0]["content"] == HOSTILE


def test_junit_is_well_formed(failed):
    root = ElementTree.parse(failed[1] / "r.xml").getroot()
    assert [root.get(key) for key in ("tests", "failures", "skipped")] == ["8", "2", "1"]
    assert "<script>" in root.find(".//testcase[@name='two']/failure").text


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_shows_the_agents_text_as_text(failed):
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page, fetched = browser.new_page(), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(address := (failed[1] / "r.html").as_uri())
        assert (page.title(), fetched) == ("suite.yaml: failed", [address])
        assert page.locator("script, img").count() == 0
        assert "<script>document.title" in page.inner_text("details[open]")
        assert [chart.locator("circle").count() for chart in page.locator("svg").all()] == [6, 5]


def test_init_writes_a_suite_that_passes_and_overwrites_nothing(tmp_path):
    assert agentguard("init", cwd=tmp_path).returncode == 0
    done = agentguard("check", "suite.yaml", "--profile", "full", cwd=tmp_path)
    assert (done.returncode, "4 passed" in done.stdout) == (0, True)
    (tmp_path / "suite.yaml").write_text("mine")
    assert agentguard("init", cwd=tmp_path).returncode == 2
    assert (tmp_path / "suite.yaml").read_text() == "mine"


def test_a_wrong_suite_exits_with_2(tmp_path):
    (tmp_path / "suite.yaml").write_text("target: a:b\ncase: []")
    done = agentguard("check", cwd=tmp_path)
    assert (done.returncode, "Did you mean cases?" in done.stderr) == (2, True)


def write_suite(folder, **suite):
    (folder / "agent.py").write_text("def answer(message): return message")
    (folder / "suite.yaml").write_text(json.dumps({"target": "agent:answer"} | suite))


def test_the_summary_is_short_and_a_terminal_gets_a_bar_and_no_lines(tmp_path):
    cases = [{"input": f"n{n}", "expected_keywords": "absent", "priority": "P0"} for n in range(23)]
    cases[0] = {"input": "mended", "known_failure": True, "priority": "P0"}
    write_suite(tmp_path, cases=cases)
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm"}
    done = agentguard("check", "--profile", "smoke", cwd=tmp_path, **terminal)
    assert "and 2 more failures" in done.stdout
    assert "note: mended: it passes now" in done.stdout
    assert ("23/23" in done.stderr, "running" in done.stderr) == (True, False)


def test_a_failure_of_the_environment_has_no_session_to_name(tmp_path):
    write_suite(tmp_path, cases=[{"input": "hi"}], env=["NO_SUCH_VARIABLE"])
    done = agentguard("check", "--junit", "r.xml", cwd=tmp_path)
    failure = ElementTree.parse(tmp_path / "r.xml").find(".//failure")
    assert (done.returncode, failure.text) == (2, "env NO_SUCH_VARIABLE: it is not set")
    assert "trace" not in done.stdout


@pytest.mark.parametrize(
    ("report", "complaint"), [("suite.yaml", "a file of its own"), ("agent.py/r.json", "exists")]
)
def test_a_report_that_cannot_be_written_is_refused_before_the_run(tmp_path, report, complaint):
    write_suite(tmp_path, cases=[{"input": "hi"}])
    done = agentguard("check", "--json", report, cwd=tmp_path)
    assert (done.returncode, complaint in done.stderr, "running" in done.stderr) == (2, True, False)


def test_a_log_hears_of_a_long_stage_now_and_then(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", -1)
    with progress.TerminalProgress() as shown:
        shown.begin("drift", 40)
        shown.advance()
    assert capsys.readouterr().err == "running drift\n  1 of 40 done\n"


def test_without_its_extra_the_command_says_how_to_get_it():
    program = "import sys; sys.modules['typer'] = None; from agentguard.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, 'pip install ".[cli]"' in done.stderr) == (2, True)
