import json
import shutil
from xml.etree import ElementTree

import pytest
from helpers import agentguard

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
