"""What each stage says of the less common ways in which an agent or a suite goes wrong."""

import json
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import pytest
from helpers import causes

import agentguard as ag

ECHO = "def answer(message): return message\n"
CASE = {"input": "hi", "priority": "P0"}
ONE_CASE = {"cases": [CASE]}
COUNTING = """
    def answer(message, history):
        if len(history) > {most}:
            raise OverflowError("context is full")
        return {{"content": "ok", "usage": {usage}}}
"""
SMALL_LOAD = {"concurrency": 1, "requests": 1, "soak": {"requests": 5, "concurrency": 1}}


@pytest.fixture
def smoke(gate):
    def run(source, suite=None, **case):
        return gate(source, (suite or {}) | {"cases": [CASE | case]}, "smoke")["cases"]

    return run


@pytest.fixture
def long_session(gate):
    def run(usage, most=1000, **settings):
        source = COUNTING.format(usage=usage, most=most)
        return gate(source, ONE_CASE | {"long_session": settings})["long_session"]

    return run


def test_a_conversation_ends_at_the_turn_that_crashes(gate):
    source = "asked = []\ndef answer(message): asked.append(message); return str(1 / int(message))"
    stage = gate(source, {"cases": [{"turns": ["1", "0", "2"], "priority": "P0"}]}, "smoke")
    assert causes(stage["cases"]).startswith("turn 2: ")
    assert gate.agent.asked == ["1", "0"]


def test_a_case_that_polls_may_turn_the_loop_rule_off(smoke):
    reply = {"content": "ok", "tool_calls": [{"tool_name": "poll", "arguments": {}}] * 6}
    source = f"def answer(message): return {reply}"
    assert "poll" in causes(smoke(source))
    assert smoke(source, no_loop=False)["status"] == "passed"


def test_a_turn_that_needs_approval_ends_as_waiting(smoke):
    source = """
        import agentguard as ag
        guard = ag.Guard(store="memory")
        pay = guard.tool(lambda: "paid", name="pay", risk="dangerous", dry_run=lambda: "would")
        answer = guard.input(lambda message, session_id: pay())
    """
    assert smoke(source, expected_status="waiting")["status"] == "passed"


def test_a_typed_answer_is_read_as_its_json(smoke):
    source = """
        from pydantic import BaseModel
        class Grade(BaseModel):
            score: int
        def answer(message): return Grade(score=7)
    """
    assert smoke(source, expected_schema={"required": ["score"]})["status"] == "passed"


def test_a_plain_function_may_return_an_awaitable(smoke):
    source = "import asyncio\ndef answer(message): return asyncio.sleep(0, 'later')"
    assert smoke(source, expected_keywords="later")["status"] == "passed"


def test_the_gate_may_be_run_from_another_thread(smoke):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(smoke, ECHO).result()["status"] == "passed"


@pytest.mark.parametrize(
    ("score", "cause"),
    [("'high'", "returned 'high'"), ("float('nan')", "returned nan"), ("1 / 0", "ZeroDivision")],
)
def test_a_similarity_that_gives_no_score_fails_the_case(smoke, score, cause):
    source, suite = f"{ECHO}def alike(a, b): return {score}", {"function": "agent:alike"}
    assert cause in causes(smoke(source, {"similarity": suite}, similar_to="hello"))


def test_a_hook_may_say_in_words_what_is_wrong(smoke):
    stage = smoke(f"{ECHO}def state(): return 'no order was stored'", assert_state="agent:state")
    assert "no order was stored" in causes(stage)


def test_a_hook_that_hangs_fails_its_case(smoke):
    source = f"import asyncio\n{ECHO}async def setup(): await asyncio.Event().wait()"
    stage = smoke(source, setup="agent:setup", timeout=0.1)
    assert "the setup agent:setup did not finish within 0.1 s" in causes(stage)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("state['draft'] = 1", "draft was added"),
        ("state.clear()", "rows was removed"),
        ("state['rows'].pop()", "rows went from 2 items to 1"),
        ("state['rows'][1] = 9", "rows[1] went from 2 to 9"),
    ],
)
def test_a_snapshot_says_what_a_case_left_behind(smoke, change, cause):
    source = f"state = {{'rows': [1, 2]}}\ntake = lambda: state\ndef answer(m): {change}; return m"
    assert cause in causes(smoke(source, snapshot="agent:take"))


def test_cases_that_the_smoke_profile_had_no_time_for_fail(smoke, monkeypatch):
    monkeypatch.setattr("agentguard.gate.check.SMOKE_SECONDS", 0)
    assert causes(smoke(ECHO)) == "not run: the smoke profile's minute is up"


def test_a_dependency_needs_a_host_and_a_port(gate):
    stage = gate(ECHO, ONE_CASE | {"dependencies": ["redis"]})["environment"]
    assert "write it as a URL with a host and a port" in causes(stage)


def test_the_smoke_profile_cannot_update_a_baseline(gate):
    with pytest.raises(ag.ConfigError, match="needs the drift stage"):
        gate(ECHO, ONE_CASE, "smoke", update_baseline=True)


def test_a_baseline_from_a_later_version_is_not_guessed_at(gate, tmp_path):
    (tmp_path / "suite.baseline.json").write_text(json.dumps({"version": 3, "cases": {}}))
    with pytest.raises(ag.ConfigError, match="later version"):
        gate(ECHO, ONE_CASE)


def test_a_case_that_is_new_since_the_baseline_is_only_noted(gate):
    gate(ECHO, ONE_CASE, update_baseline=True)
    stage = gate(ECHO, {"cases": [CASE, {"input": "new"}]})["drift"]
    assert (stage["status"], stage["notes"]) == (
        "passed",
        ["cases that are not in the baseline: 1"],
    )


def test_repairs_fail_the_drift_stage_when_the_suite_limits_them(gate):
    source = """
        import agentguard as ag
        guard = ag.Guard()
        count = guard.decision(list[int])(lambda prompt: "[1, 2,]")
        answer = guard.input(lambda message: str(count(message)))
    """
    stages = gate(source, ONE_CASE | {"drift": {"repeats": 2, "max_format_drift": 0.5}})
    assert stages["cases"]["status"] == "passed"
    assert "format drift in 100.0% of runs" in causes(stages["drift"])


def test_load_fails_on_latency_alone(gate):
    source = "import time\ndef answer(message): time.sleep(0.01); return 'ok'"
    stage = gate(source, ONE_CASE | {"load": {"requests": 1, "max_p99_ms": 1}})["load"]
    assert "max_p99_ms is 1" in causes(stage)


def test_a_soak_ends_at_the_first_fifth_that_fails(gate):
    source = "left = [1] * 5\ndef answer(message): return 'ok' * left.pop()"
    stage = gate(source, ONE_CASE | {"load": SMALL_LOAD}, "full")["load"]
    assert "IndexError" in causes(stage)
    assert len(stage["soak"]["samples"]) < 5


def test_a_model_fault_in_an_agent_that_calls_no_model_shows_nothing(gate):
    source = "import agentguard as ag\nanswer = ag.Guard().input(lambda message: message)"
    suite = ONE_CASE | {"load": SMALL_LOAD, "chaos": [{"type": "empty_reply"}]}
    assert "no guarded call that it can strike" in causes(gate(source, suite, "full")["chaos"])


def test_a_long_session_fails_at_the_turn_that_gets_no_answer(long_session):
    stage = long_session("{'input_tokens': 50}", most=5, turns=9, messages=["a", "b"])
    assert "turn 4 got no answer" in causes(stage)


def test_a_long_session_needs_the_prompts_tokens(long_session):
    stage = long_session("{'output_tokens': 5}", turns=2)
    assert (stage["status"], stage["reason"]) == ("skipped", "the target reports no prompt tokens")


def test_slow_growth_that_never_stops_is_noted(long_session):
    stage = long_session("{'input_tokens': 100 + 2 * len(history)}", turns=40)
    assert (stage["status"], stage["notes"]) == (
        "passed",
        ["the context was still growing at the end, at 256 tokens"],
    )


def test_a_case_may_take_too_many_tokens(long_session):
    stage = long_session("{'input_tokens': 1200}", turns=2, max_tokens_per_task=1000)
    assert causes(stage) == "it took 1,200 tokens; the limit is 1,000"


def test_the_starter_agent_passes_its_suite_where_it_is_installed(gate):
    from ruamel.yaml import YAML

    text = files("agentguard.gate.starter").joinpath("suite.yaml").read_text("utf-8")
    suite = YAML(typ="safe").load(text) | {"drift": {"repeats": 1}, "load": SMALL_LOAD}
    suite["target"] = "agentguard.gate.starter.example_agent:answer"
    stages = gate("", suite, "full")
    assert gate.report.exit_code == 0
    assert {row["outcome"] for row in stages["chaos"]["scenarios"]} == {"recovered", "degraded"}


def test_prose_does_not_meet_a_schema(smoke):
    assert "the answer is not JSON" in causes(smoke(ECHO, expected_schema={"type": "object"}))


def test_a_case_that_hangs_by_itself_gets_no_faults(gate):
    source = """
        import asyncio, agentguard as ag
        guard = ag.Guard()
        look = guard.tool(lambda: "found", name="look", effect="read", retry=1)
        @guard.input
        async def answer(message):
            return await asyncio.sleep(60 * (message == "hang"), look())
    """
    cases = [{"input": "hang", "timeout": 0.2}, CASE]
    suite = {"cases": cases, "load": SMALL_LOAD, "chaos": [{"type": "delay", "delay": 0}]}
    assert [row["case"] for row in gate(source, suite, "full")["chaos"]["scenarios"]] == ["hi"]
