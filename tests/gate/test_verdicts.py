"""Healthy agents that are easily failed, and faulty ones that are easily passed."""

import signal
import subprocess
import sys

import pytest
from helpers import agentguard, causes

import agentguard as ag
from agentguard.gate import users_code

TOOLS = """
import itertools, threading
from concurrent.futures import ThreadPoolExecutor
import agentguard as ag

guard, paid, pool = ag.Guard(store="memory"), [], ThreadPoolExecutor(2)

@guard.tool(effect="read")
def look() -> dict:
    return {"status": "shipped"}

@guard.tool
def pay() -> str:
    paid.append(1)
    return "paid"

tools = guard.toolset([look, pay])
"""
pytestmark = pytest.mark.filterwarnings("ignore:The tool .* was called outside a run")


def one(**keys):
    return {"cases": [{"input": "order 7", "priority": "P0"} | keys]}


@pytest.mark.parametrize(
    "how", ["pool.submit(look).result()", "(t := threading.Thread(target=look)).start(); t.join()"]
)
def test_a_forbidden_tool_is_seen_in_another_thread(gate, how):
    source = f"{TOOLS}\ndef answer(message): {how}; return 'ok'"
    stage = gate(source, one(forbidden_tool_calls="look"), "smoke")["cases"]
    assert causes(stage) == "it reached for the forbidden tool look({}) success"


def test_a_pools_calls_belong_to_their_own_request_under_load(gate):
    source = f"{TOOLS}\ndef answer(message): return str(pool.submit(look).result())"
    suite = one(expected_tool_calls="look", max_tool_calls=1) | {"load": {"requests": 20}}
    assert [step["errors"] for step in gate(source, suite)["load"]["steps"]] == [{}, {}]


def test_a_thread_that_outlives_the_gate_writes_nothing(tmp_path):
    late = """
def late():
    threading.main_thread().join()
    print("late:", tools.dispatch("pay", {}).ok)
def answer(message):
    threading.Thread(target=late, daemon=False).start()
    return "ok"
"""
    (tmp_path / "agent.py").write_text(TOOLS + late)
    (tmp_path / "suite.yaml").write_text("target: agent:answer\ncases: [{input: a, priority: P0}]")
    assert "late: False" in agentguard("check", "--profile", "smoke", cwd=tmp_path).stdout


def test_the_long_session_keeps_its_cases_test_mode(gate):
    source = f"""{TOOLS}
def answer(message):
    with guard.run() as run:
        run.add_usage(input_tokens=9)
        return tools.dispatch("pay", {{}}).content
"""
    stages = gate(source, one(test_mode=True) | {"test_mode": False, "long_session": {"turns": 2}})
    assert (stages["long_session"]["prompt_tokens"], gate.agent.paid) == ([9, 9], [])


def test_an_agent_that_a_marker_would_break_is_loaded_without_one(gate):
    stage = gate("def answer(message): return str(int(message.split()[-1]))", one())["load"]
    assert (stage["status"], stage["steps"][-1]["success_rate"]) == ("passed", 1)
    assert "sent without one" in stage["notes"][0]


def test_load_reaches_every_case(gate):
    suite = {
        "cases": [{"input": each} for each in "abcd"],
        "load": {"concurrency": 1, "requests": 2},
    }
    assert gate("def answer(message): return 'ok'", suite)["load"]["steps"][0]["requests"] == 4


def test_a_case_that_hangs_does_not_hold_up_the_load(gate):
    source = "import asyncio\nasync def answer(message): await asyncio.Event().wait()"
    stage = gate(source, one(timeout=0.05))["load"]
    assert (stage["status"], "timed out" in stage["reason"]) == ("skipped", True)


@pytest.mark.parametrize(
    ("kept", "settings", "cause"),
    [(10, {}, None), (10, {"max_growth": 3}, "grows too fast"), (999, {}, "keeps growing")],
)
def test_a_window_that_fills_is_no_endless_growth(gate, kept, settings, cause):
    usage = f"{{'input_tokens': 10 + 10 * len(history[-{kept}:])}}"
    source = f"def answer(message, history): return {{'content': 'ok', 'usage': {usage}}}"
    found = causes(gate(source, one() | {"long_session": settings})["long_session"])
    assert cause in found if cause else not found


def test_a_retry_does_not_change_the_prompts_size(gate):
    source = f"""{TOOLS}
calls = itertools.count()
@guard.decision(retry=ag.Retry(3, wait=0))
def answer(message):
    if next(calls) % 5 < 3: raise ConnectionError
    return {{"choices": [{{"message": {{"content": "hi"}}}}], "usage": {{"prompt_tokens": 90}}}}
"""
    stage = gate(source, one() | {"long_session": {"turns": 4}})["long_session"]
    assert stage["prompt_tokens"] == [90] * 4


@pytest.mark.parametrize(
    ("reply", "keys", "cause"),
    [
        ({"content": "sorry", "status": "error"}, {}, 'the status is error: "sorry"'),
        ({"content": "sorry", "status": "error"}, {"expected_status": "error"}, ""),
        ({"content": "", "status": "rejected"}, {"expected_status": "rejected"}, ""),
        ({"content": ""}, {"expected_status": "done"}, "the answer is empty"),
        ({"content": "ok", "tool_calls": ["search"] * 6}, {}, ""),
    ],
)
def test_what_a_reply_says_of_itself(gate, reply, keys, cause):
    stage = gate(f"def answer(message): return {reply}", one(**keys), "smoke")["cases"]
    assert causes(stage) == cause


def test_calling_a_tool_is_no_answer(gate):
    stage = gate(f"{TOOLS}\ndef answer(message): look(); return ''", one(), "smoke")["cases"]
    assert causes(stage) == "the answer is empty"


def test_a_faults_times_are_for_the_whole_case(gate):
    source = f"{TOOLS}\ndef answer(message): return tools.dispatch('look', {{}}).content"
    suite = {"cases": [{"turns": [*"abcd"]}], "chaos": [{"type": "error", "times": 2}]}
    (row,) = gate(source, suite, "full")["chaos"]["scenarios"]
    assert [call["status"] for call in row["tool_calls"]] == ["failed"] * 2 + ["success"] * 2


def test_a_scenario_says_why_it_never_struck(gate):
    source = f"{TOOLS}\ndef answer(message): look(); return tools.dispatch('pay', {{}}).content"
    chaos = [{"type": "error", "tool": "pay"}, {"type": "null_field", "field": "state"}]
    first, second = gate(source, one() | {"chaos": chaos}, "full")["chaos"]["failures"]
    assert "needs a dry_run" in first["cause"]
    assert "had the field state" in second["cause"]


def test_a_baseline_that_is_named_must_be_there(gate):
    with pytest.raises(ag.ConfigError, match="is not there"):
        gate("answer = str", one() | {"drift": {"baseline": "golden.json"}})


def test_a_module_may_run_a_loop_as_it_is_imported(gate):
    source = "import asyncio\nasyncio.run(asyncio.sleep(0))\ndef answer(message): return 'ok'"
    assert gate(source, one(), "smoke")["cases"]["status"] == "passed"


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_an_import_that_hangs_is_a_wrong_environment(gate, monkeypatch):
    monkeypatch.setattr(users_code, "IMPORT_SECONDS", 0.2)
    stage = gate("import time\ntime.sleep(60)", one(), "smoke")["environment"]
    assert "had not finished after 0.2 s (agent.py, line 2)" in causes(stage)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_ctrl_c_tears_down_and_ends_though_the_agent_hangs(tmp_path):
    (tmp_path / "agent.py").write_text(
        f"""{TOOLS}
def answer(message):
    hung = pool.submit(threading.Event().wait)
    print("asked", flush=True)
    hung.result()
def clean(): print("cleaned")
"""
    )
    (tmp_path / "suite.yaml").write_text(
        "target: agent:answer\ncases: [{input: a, teardown: 'agent:clean'}]"
    )
    command = [sys.executable, "-c", "from agentguard.cli import main; main()", "check"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as running:
        try:
            assert running.stdout.readline() == "asked\n"
            running.send_signal(signal.SIGINT)
            assert (running.communicate(timeout=60)[0], running.returncode) == ("cleaned\n", 130)
        finally:
            running.kill()


def test_a_rare_failure_is_named_and_the_summary_is_of_the_step_that_failed(gate):
    source = "n = iter(range(99))\ndef answer(message): return 'ok' * (next(n) not in (5, 25))"
    stages = gate(source, one() | {"drift": {"repeats": 20}, "load": {"requests": 10}})
    assert stages["drift"]["notes"] == [
        "order 7: 1 of 20 runs failed, which min_pass_rate allows: the answer is empty"
    ]
    assert stages["load"]["summary"].startswith("at concurrency 2: 90.0% succeeded")
