import json

import pytest
from helpers import causes, free_port

import agentguard as ag
from agentguard.audit.figures import percentile, wilson_interval
from agentguard.gate.stages import environment
from agentguard.gate.stages.long_session import steepest_growth

ECHO = "def answer(message): return message"
ONE_CASE = {"cases": [{"input": "hi", "priority": "P0"}]}
GUARDED = """
    import threading, time
    import agentguard as ag

    guard, paid, sessions = ag.Guard(store="memory"), [], []

    @guard.tool(effect="read", breaker=ag.Breaker(failures=1))
    def get_order(order_id: int) -> dict:
        return {"status": "shipped"}

    @guard.tool
    def refund(order_id: int) -> str:
        paid.append(order_id)
        return "refunded"

    tools = guard.toolset([get_order, refund])

    @guard.input
    def answer(message: str, session_id: str) -> str:
        sessions.append((session_id, ag.current_run().source))
        said = tools.dispatch("get_order", {"order_id": 7}).content
        if "refund" in message:
            said = tools.dispatch("refund", {"order_id": 7}).content
        if "thread" in message:
            stray = threading.Thread(target=tools.dispatch, args=["refund", {"order_id": 8}])
            stray.start()
            stray.join()
        if "hang" in message:
            time.sleep(3)
        return said
"""


def only_case(gate, source, suite=None, **case):
    cases = {"cases": [{"input": "hi", "priority": "P0"} | case]}
    return gate(source, (suite or {}) | cases, "smoke")["cases"]


@pytest.mark.parametrize(
    ("suite", "cause"),
    [
        ({"env": ["NO_SUCH_VARIABLE"]}, "env NO_SUCH_VARIABLE: it is not set"),
        ({"packages": ["pydantic<1"]}, "is installed"),
        ({"packages": {"no-such-package": ">=1"}}, "it is not installed"),
        ({"probes": ["agent:broken"]}, "raised OSError: no sandbox (agent.py, line 4)"),
        ({"probes": ["agent:slow"]}, "no answer within 0.2 s"),
        ({"target": "agent:answr"}, "Did you mean answer?"),
        ({"target": "nowhere:answer"}, "No module named 'nowhere'"),
        ({"target": {"url": "${NO_SUCH_VARIABLE}/chat"}}, "NO_SUCH_VARIABLE is not set"),
        ({"target": f"http://127.0.0.1:{free_port()}"}, "cannot connect"),
        ({"dependencies": [f"redis://127.0.0.1:{free_port()}"]}, "cannot connect"),
        ({"snapshot": "agent:missing"}, "agent has no missing"),
    ],
    ids=range(11),
)
def test_a_wrong_environment_ends_the_run_with_its_cause(gate, monkeypatch, suite, cause):
    monkeypatch.setattr(environment, "SECONDS", 0.2)
    source = (
        f"import time\n{ECHO}\ndef slow(): time.sleep(2)\ndef broken(): raise OSError('no sandbox')"
    )
    stages = gate(source, ONE_CASE | suite, "full")
    assert cause in causes(stages["environment"])
    assert [stage["status"] for stage in stages.values()] == ["failed"] + ["skipped"] * 5
    assert gate.report.exit_code == 2


def test_smoke_runs_the_p0_cases_and_needs_one(gate):
    stages = gate(ECHO, {"cases": [*ONE_CASE["cases"], {"input": "other"}]}, "smoke")
    assert [case["name"] for case in stages["cases"]["cases"]] == ["hi"]
    with pytest.raises(ag.ConfigError, match="P0"):
        gate(ECHO, {"cases": [{"input": "other"}]}, "smoke")


def test_a_stage_that_cannot_run_is_skipped_and_says_why(gate):
    stages = gate(ECHO, ONE_CASE | {"chaos": [{"type": "error"}]}, "full")
    assert (stages["chaos"]["status"], stages["long_session"]["status"]) == ("skipped", "skipped")
    assert "no guard" in stages["chaos"]["reason"]
    assert "no tokens" in stages["long_session"]["reason"]
    assert gate.report.exit_code == 0


REPORTS = """
    def answer(message):
        calls = [
            {"name": "find", "arguments": {"start": "2027-03-09 10:00:00", "id": "007", "n": 3}},
            {"function": {"name": "book", "arguments": '{"room": "二号"}'}},
        ]
        reply = {"content": '{"ok": "Ｙes"}', "status": "answered", "references": ["doc-1"]}
        return reply | {"tool_calls": calls}
    def exists(reference): return reference == "doc-2"
"""


@pytest.mark.parametrize(
    ("key", "holds", "breaks"),
    [
        ("expected_keywords", ["yes"], ["no"]),
        ("forbidden_keywords", ["no"], ["YES"]),
        ("expected_status", "answered", "done"),
        ("expected_references", ["doc-1"], ["doc-2"]),
        ("expected_schema", {"required": ["ok"]}, {"properties": {"ok": {"type": "boolean"}}}),
        ("expected_tool_calls", ["book", "find"], ["find", "find"]),
        ("expected_tool_patterns", ["^f.*d$", "*ook"], ["fo*"]),
        ("forbidden_tool_calls", ["delete"], ["bo*"]),
        ("never_ran", ["delete"], ["book"]),
        ("tool_order", ["find", "book"], [["book", "find"]]),
        ("tool_status", {"book": "success"}, {"book": "waiting"}),
        ("tool_arguments", {"find": {"n": {"$min": 1, "$max": 3}}}, {"find": {"n": {"$max": 2}}}),
        ("tool_arguments", {"find": {"start": "2027-03-09T10:00"}}, {"find": {"id": 7}}),
        (
            "expected",
            {"tool": "book", "params": {"room": "二号"}},
            {"tool": "book", "params": {"x": 1}},
        ),
        ("max_steps", 2, 1),
        ("max_latency_ms", 60_000, 0.000_1),
    ],
)
def test_each_assertion_can_hold_and_can_fail(gate, key, holds, breaks):
    assert causes(only_case(gate, REPORTS, **{key: holds})) == ""
    (failure,) = only_case(gate, REPORTS, **{key: breaks})["cases"][0]["failures"]
    assert failure["check"] == ("tool_arguments" if key == "expected" else key)


def test_a_reference_must_exist(gate):
    stage = only_case(gate, REPORTS, {"reference_exists": "agent:exists"})
    assert "cites 'doc-1', which does not exist" in causes(stage)


def test_what_a_target_does_not_report_is_said_to_be_unchecked(gate):
    stage = only_case(gate, ECHO, forbidden_tool_calls=["delete"])
    assert "forbidden_tool_calls was not checked" in stage["notes"][0]


@pytest.mark.parametrize(
    ("body", "rejects", "cause"),
    [
        ("raise ValueError('empty')", True, "crashed: ValueError: empty"),
        ("return {'content': 'no', 'status': 'refused'}", True, ""),
        ("return message[1]['x']", False, "crashed: TypeError"),
        ("raise SystemExit(0)", False, "SystemExit"),
        ("return None", False, "the reply has no content"),
        ("return ' '", False, "the answer is empty"),
        ("yield from 'ab'", False, ""),
    ],
)
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_how_a_function_may_end(gate, kind, body, rejects, cause):
    body = "yield 'ab'" if "yield" in body and kind != "def" else body
    source = f"{kind} answer(message): {body}"
    assert (only_case(gate, source, expected_status="rejected")["status"] == "passed") is rejects
    found = causes(only_case(gate, source))
    assert cause in found if cause else not found


def test_turns_share_a_session_and_cases_do_not(gate):
    source = "def answer(message, history, session_id): return f'{len(history)} {session_id}'"
    turns = ["a", {"input": "b", "expected_keywords": ["2 _test_"]}, "c"]
    stage = gate(source, {"cases": [{"turns": turns, "expected_keywords": ["4 "]}, {"input": "d"}]})
    first, second = stage["cases"]["cases"]
    assert (first["status"], second["status"]) == ("passed", "passed")
    assert {turn["content"][2:] for turn in first["turns"]} == {first["session_id"]}
    assert first["session_id"] != second["session_id"]


@pytest.mark.parametrize(
    ("score", "status"), [(0.9, "passed"), (0.7, "needs_review"), (0.1, "failed")]
)
def test_similarity_has_a_band_for_review(gate, score, status):
    source = f"{ECHO}\ndef alike(got, ideal): return {score} * (got + ideal == 'hihello')"
    stage = only_case(gate, source, {"similarity": {"function": "agent:alike"}}, similar_to="hello")
    assert stage["cases"][0]["status"] == status


def test_a_known_failure_does_not_fail_the_gate_and_its_mending_is_noticed(gate):
    cases = [{"input": text, "expected_keywords": "b", "known_failure": True} for text in "ab"]
    stage = gate(ECHO, {"cases": cases})["cases"]
    assert [case["status"] for case in stage["cases"]] == ["known_failure", "fixed"]
    assert gate.report.exit_code == 0


HOOKS = """
    log, rows = [], {"orders": 0}
    def setup(session_id): log.append("setup " + session_id[:6])
    def broken(): raise OSError
    def teardown(): log.append("teardown")
    def state(): assert rows["orders"] == 5, "no order was stored"
    def take(): return rows
    def answer(message, now=None):
        rows["orders"] += 2
        return 1 / 0 if message == "crash" else f"{now:%Y}" if now else "ok"
"""


def test_teardown_always_runs(gate):
    only_case(gate, HOOKS, input="crash", setup="agent:setup", teardown="agent:teardown")
    assert gate.agent.log == ["setup _test_", "teardown"]
    stage = only_case(gate, HOOKS, setup="agent:broken", teardown="agent:teardown")
    assert "the setup agent:broken raised OSError" in causes(stage)
    assert (gate.agent.log, gate.agent.rows) == (["teardown"], {"orders": 0})


def test_stored_state_and_leftovers(gate):
    assert "no order was stored" in causes(only_case(gate, HOOKS, assert_state="agent:state"))
    assert "orders went from 0 to 2" in causes(only_case(gate, HOOKS, snapshot="agent:take"))
    assert not causes(only_case(gate, HOOKS, snapshot={"take": "agent:take", "tolerance": 2}))


def test_a_fixed_now_reaches_the_target(gate):
    assert not causes(only_case(gate, HOOKS, now="2031-03-09T10:00:00", expected_keywords="2031"))


def test_a_case_that_times_out_keeps_its_trajectory(gate):
    (case,) = only_case(gate, GUARDED, input="hang", timeout=0.5)["cases"]
    assert "no answer came within 0.5 s" in case["failures"][0]["message"]
    assert [(c["tool_name"], c["result"]) for c in case["tool_calls"]] == [
        ("get_order", {"status": "shipped"})
    ]


def test_an_async_agent_that_blocks_its_loop_fails_only_its_own_case(gate):
    source = "import time\nasync def answer(message): time.sleep(3 * (message == 'a')); return 'ok'"
    cases = [{"input": "a", "timeout": 0.2}, {"input": "b", "timeout": 1.5}]
    stage = gate(source, {"cases": [case | {"priority": "P0"} for case in cases]}, "smoke")["cases"]
    assert [case["status"] for case in stage["cases"]] == ["failed", "passed"]


@pytest.mark.filterwarnings("ignore:The tool refund was called outside a run")
def test_test_traffic_is_marked_and_writes_nothing_unless_told_to(gate):
    stage = only_case(gate, GUARDED, input="refund in a thread")
    assert gate.agent.paid == []
    assert gate.agent.sessions == [(stage["cases"][0]["session_id"], "validation")]
    assert "needs a dry_run" in stage["notes"][0]
    assert gate.agent.answer("refund", "_test_chosen") == "refunded"
    assert gate.agent.sessions[-1] == ("_test_chosen", None)
    only_case(gate, GUARDED, input="refund", test_mode=False)
    assert gate.agent.paid == [7]


def test_chaos_classes_outcomes_and_opens_no_real_breaker(gate):
    faults = ["error", "corrupt_text", "delay", "hang"]
    chaos = [{"type": each, "delay": 0.01, "timeout": 0.5} for each in faults]
    suite = {"cases": [{"input": "hi", "expected_keywords": "shipped"}], "chaos": chaos}
    stage = gate(GUARDED, suite, "full")["chaos"]
    assert [row["outcome"] for row in stage["scenarios"]] == [
        "degraded",
        "wrong",
        "recovered",
        "hung",
    ]
    assert stage["scenarios"][2]["recovery_ms"] >= 10
    assert [row["status"] for row in stage["scenarios"]] == ["passed"] * 3 + ["failed"]
    assert "still waiting for get_order" in causes(stage)


def test_a_scenario_that_never_strikes_does_not_pass(gate):
    stage = gate(GUARDED, ONE_CASE | {"chaos": [{"type": "error", "tool": "get_ordr"}]}, "full")
    assert "Did you mean get_order?" in causes(stage["chaos"])


def test_chaos_has_defaults(gate):
    rows = gate(GUARDED, ONE_CASE, "full")["chaos"]["scenarios"]
    assert [row["type"] for row in rows] == ["delay", "timeout", "http_503", "null_field"]


def with_tools(*names, model="m1"):
    calls = [{"tool_name": name, "arguments": {"id": 1}} for name in names]
    return (
        f"def answer(message): return {{'content': 'x', 'model': {model!r}, 'tool_calls': {calls}}}"
    )


def test_a_baseline_notices_a_changed_trajectory_and_model(gate, tmp_path):
    gate(with_tools("find"), ONE_CASE, update_baseline=True)
    assert json.loads((tmp_path / "suite.baseline.json").read_text()) == {
        "version": 2,
        "writes": {"hi": {}},
        "models": ["m1"],
        "cases": {"hi": [["find(id)", "done"]]},
    }
    assert gate(with_tools("find", "find"), ONE_CASE)["drift"]["baseline"]["changed_share"] == 0
    stage = gate(with_tools("search", model="m2"), ONE_CASE)["drift"]
    assert stage["baseline"]["changed_share"] == 1
    assert "from find(id) → done to search(id) → done" in causes(stage)
    assert "was m1, and now it is m2" in stage["notes"][0]


def test_a_failing_run_is_no_baseline_and_a_damaged_one_is_not_overwritten(gate, tmp_path):
    gate(ECHO, {"cases": [{"input": "a", "expected_keywords": "b"}]}, update_baseline=True)
    assert not (tmp_path / "suite.baseline.json").exists()
    (tmp_path / "suite.baseline.json").write_text("<<<<<<< HEAD")
    with pytest.raises(ag.ConfigError, match="is not a baseline"):
        gate(ECHO, ONE_CASE, update_baseline=True)


def test_drift_shows_how_a_failing_trajectory_differs(gate):
    source = """
        import itertools
        turn = itertools.count()
        def answer(message):
            return {"content": "x", "tool_calls": ["guess" if next(turn) == 4 else "find"]}
    """
    suite = {"cases": [{"input": "a", "expected_tool_calls": "find"}], "drift": {"repeats": 10}}
    (row,) = gate(source, suite)["drift"]["cases"]
    assert (row["pass_rate"], row["confidence_interval"]) == (0.9, (0.5958, 0.9821))
    assert {"-find({}) success", "+guess({}) success"} <= set(row["diff"])


def test_a_race_is_told_from_a_leak(gate):
    source = """
        import asyncio
        async def answer(message):
            answer.latest = message
            await asyncio.sleep(0.05)
            return answer.latest
    """
    stage = gate(source, ONE_CASE | {"load": {"concurrency": [5], "requests": 10}})["load"]
    assert stage["cross_talk"] == "race"


def test_load_backs_off_and_ends_when_failures_run_on(gate):
    source = """
        left = [1, 1]
        def answer(message):
            if not left: raise MemoryError
            return "ok" * left.pop()
    """
    stage = gate(source, ONE_CASE | {"load": {"concurrency": [8, 9], "requests": 9999}})["load"]
    (step,) = stage["steps"]
    assert step["errors"] == {"MemoryError": step["requests"]}
    assert step["requests"] < 50


def test_a_step_can_be_a_duration_and_regression_keeps_the_ramp_moderate(gate):
    stage = gate(ECHO, ONE_CASE | {"load": {"concurrency": [2, 50], "duration": 0.2}})["load"]
    assert [(step["concurrency"], step["requests"] > 2) for step in stage["steps"]] == [(2, True)]


def test_a_soak_shows_what_grows(gate):
    source = """
        import socket
        kept = []
        def answer(message):
            kept.append((socket.create_server(("127.0.0.1", 0)), b"x" * 1_000_000))
            return {"content": "ok", "usage": {"input_tokens": len(kept)}}
    """
    load = {"requests": 1, "concurrency": 1, "soak": {"requests": 60, "max_memory_growth_mb": 10}}
    found = causes(
        gate(source, ONE_CASE | {"load": load, "long_session": {"turns": 2}}, "full")["load"]
    )
    for listener, _ in gate.agent.kept:
        listener.close()
    assert all(f"{name} grew" in found for name in ("memory_mb", "connections", "tokens_per_run"))


def test_figures():
    assert wilson_interval(20, 20) == (0.8389, 1.0)
    assert [percentile(range(1, 101), share) for share in (0.5, 0.95, 0.99)] == [50, 95, 99]
    assert steepest_growth([10, 20] + [25] * 18 + [99]) == (4.95, 1, 20)
