"""Reading a log, tuning from it and replaying it."""

import json
import stat
import sys
import time
from contextlib import chdir, suppress

import pytest
from typer.testing import CliRunner

import agentguard as ag
from agentguard.cli.app import app
from agentguard.recordings import replay_files
from agentguard.testing import FakeClock, Trial

HOSTILE = "[bold]\x1b[2J你好"
STRICTER = """
import agentguard as ag
guard = ag.Guard(loops=ag.Loops(warn=2, stop=2), budget=ag.Budget(tokens=10_000))
guard.tool_policy("get_order", timeout=30)
same = ag.Guard()
"""


@pytest.fixture(autouse=True)
def _in_utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


def agentguard(*arguments, cwd):
    """Run the command in this process, and forget the module that it imported."""
    with chdir(cwd), pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", list(sys.path))
        done = CliRunner().invoke(app, list(map(str, arguments)), env={"COLUMNS": "400"})
    sys.modules.pop("policy", None)
    return done


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """100 runs, a minute apart. The last is slow, repeats itself and drifts; one more is a test."""
    folder, clock = tmp_path_factory.mktemp("audit"), FakeClock()
    guard = ag.Guard(
        "shop", audit=folder / "audit.db", capture_content=True, clock=clock, shadow=True
    )
    usage = {"prompt_tokens": 90, "completion_tokens": 10}
    reply = {"choices": [{"message": {"content": "ok"}}], "usage": usage}
    think = guard.decision(lambda messages: reply)

    @guard.tool(effect="read")
    def get_order(order_id: int) -> str:
        clock.advance(40 if order_id == 99 else 2)
        return HOSTILE + "x" * 3000

    tools, traces = guard.toolset([get_order]), []

    @guard.input
    def answer(question: str, session_id: str):
        traces.append(ag.current_run().trace_id)
        think([{"role": "user", "content": question}])
        for _ in range(1 + (question == "99")):
            tools.dispatch(
                "get_order", {"order_id": question if question == "99" else int(question)}
            )

    for number in range(100):
        clock.advance(60 - clock.now() % 60)
        answer(str(number), f"s{number}")
    with Trial():
        answer("99", "_test_1")
    guard.flush()
    (folder / "policy.py").write_text(STRICTER)

    def command(*arguments, as_json=True):
        done = agentguard(*arguments, *["--json"] * as_json, cwd=folder)
        assert done.exit_code == 0, done.stderr
        return json.loads(done.stdout) if as_json else done.stdout

    command.traces, command.folder = traces, folder
    return command


@pytest.mark.parametrize(
    ("options", "sessions"),
    [
        ("--session s7", ["s7"]),
        ("--rule tool.* --limit 5", ["_test_1", "s99"]),
        ("--tool refund", []),
        (
            "--tool get_order --since 2027-01-15T08:02:30 --until 2027-01-15T16:04:30+08:00",
            ["s3", "s2"],
        ),
    ],
)
def test_list(log, options, sessions):
    assert [run["session_id"] for run in log("audit", "list", *options.split())] == sessions


def test_a_trace_is_a_tree_and_a_step_is_shown_in_full(log):
    tree = log("audit", "show", log.traces[99][:12], as_json=False).splitlines()
    kinds = [(line.index("──"), line.split("── ")[1].split()[0]) for line in tree[1:]]
    assert kinds[:5] == [
        (1, "run"),
        (5, "input"),
        (9, "decision"),
        (9, "tool"),
        (13, "tool.arguments"),
    ]
    step = log("audit", "show", log.traces[99])["steps"][2]
    assert log("audit", "show", step["id"])["violations"][0]["field"] == "order_id"
    shown = log("audit", "show", step["id"], as_json=False)
    assert ("[bold]" in shown, "你好" in shown, "\x1b" in shown) == (True, True, False)


@pytest.mark.parametrize(
    ("options", "session"),
    [("", "_test_1"), ("--session s7", "s7"), ("--rule tool.* --session s99", "s99")],
)
def test_with_no_id_the_latest_trace_that_matches_is_shown(log, options, session):
    assert [run["session_id"] for run in log("audit", "show", *options.split())["runs"]] == [
        session
    ]


def test_stats_say_which_tools_fail_and_why(tmp_path):
    guard = ag.Guard(audit=tmp_path / "audit.db", store="memory", clock=FakeClock())

    def broken():
        raise ConnectionError

    tools = [
        guard.tool(broken, name="天气", effect="read", breaker=True),
        guard.tool(broken, name="charge"),
        guard.tool(broken, name="stock", effect="read", fallback=lambda: 0),
        guard.tool(lambda: 1, name="healthy"),
        guard.tool(lambda: 1, name="forbidden", before=lambda call: "not today"),
    ]
    for tool in tools + tools[:1] * 6:
        with suppress(ConnectionError, ag.GuardError), guard.run():
            tool()
    with Trial(), suppress(ConnectionError, ag.GuardError), guard.run():
        tools[0]()
    guard.flush()
    stats = json.loads(agentguard("audit", "stats", "--json", cwd=tmp_path).stdout)
    assert stats["failing_tools"] == [
        {"tool": "天气", "failures": 7, "causes": {"ConnectionError": 5, "breaker.open": 2}},
        {"tool": "charge", "failures": 1, "causes": {"ConnectionError": 1}},
        {"tool": "stock", "failures": 1, "causes": {"fallback": 1}},
    ]
    printed = " ".join(agentguard("audit", "stats", cwd=tmp_path).stdout.split())
    assert "天气 7 5 ConnectionError, 2 breaker.open" in printed


def test_stats_and_false_alarms(log):
    violation = log("audit", "show", log.traces[99])["violations"][0]["id"]
    log("audit", "false-alarm", violation, as_json=False)
    stats = log("audit", "stats")
    assert (stats["runs"], stats["tokens"]["input"], stats["tokens"]["per_run"]["p50"]) == (
        100,
        9000,
        100,
    )
    assert [(v["rule"], v["count"], v["false_alarm_rate"]) for v in stats["violations"]] == [
        ("tool.arguments", 2, 0.5)
    ]
    assert [(d["target"], d["field"], d["repaired"]) for d in stats["drift"]] == [
        ("get_order", "order_id", 2)
    ]
    latency = stats["latency_ms"][-1]
    assert (latency["name"], latency["p50"], latency["max"]) == ("get_order", 2000, 40_000)
    assert "50.0%" in log("audit", "stats", as_json=False)
    log("audit", "false-alarm", log.traces[99], "--undo", as_json=False)
    assert log("audit", "stats")["violations"][0]["false_alarm_rate"] == 0


def test_tune_says_what_each_limit_would_have_stopped(log):
    found = {
        (p["target"], p["option"]): (p["proposed"], p["stopped_share"])
        for p in log("tune", "--quantile", 0.95)
    }
    assert found["get_order", "timeout"] == (3, 0.01)
    assert found["get_order", "max_result_chars"] == (5000, 0)
    assert (found["budget", "tokens"], found["budget", "seconds"]) == ((150, 0), (5, 0.01))
    assert "needs 20 samples" in log("tune", "--since", "2027-01-15T09:30", as_json=False)


def test_export_is_private_and_replaces_nothing(log):
    log("audit", "export", "--session", "s1", "-o", "out.jsonl", as_json=False)
    lines = (log.folder / "out.jsonl").read_text().splitlines()
    assert [json.loads(line)["type"] for line in lines] == ["run", "step", "step", "step"]
    assert stat.S_IMODE((log.folder / "out.jsonl").stat().st_mode) == 0o600
    assert agentguard("audit", "export", "-o", "audit.db", cwd=log.folder).exit_code == 2


def test_replay_shows_what_a_changed_policy_would_have_done(log):
    assert [log("replay", "audit.db")[key] for key in ("runs", "tool_calls", "stopped")] == [
        100,
        101,
        0,
    ]
    assert log("replay", "audit.db", "--guard", "policy:same")["changes"] == []
    (change,) = log("replay", "audit.db", "--guard", "policy:guard")["changes"]
    assert change["run"] == log.traces[99]
    assert change["added"] == [
        f"{each} on get_order"
        for each in ("loop.repeat blocked", "loop.repeat warned", "tool.timeout")
    ]
    assert "+ tool.timeout" in log("replay", "audit.db", "--guard", "policy:guard", as_json=False)


@pytest.mark.parametrize("shadow", [False, True])
def test_an_unchanged_policy_would_have_changed_nothing(tmp_path, shadow):
    db, budget = tmp_path / "audit.db", ag.Budget(tool_calls=6)
    guard = ag.Guard(audit=db, capture_content=True, budget=budget, store="memory", shadow=shadow)
    look = guard.tool(lambda n: 1, name="look", effect="read")
    shut = guard.tool(lambda n: 1, name="shut", before=lambda call: "no")
    daily = guard.tool(lambda n: 1, name="daily", budget=ag.Budget(tool_calls=1, per="day"))

    def child(number):
        with guard.run():
            look(number)

    for calls in (
        [(look, 1)] * 5,
        [(daily, 1), (daily, 2)],
        [(shut, n) for n in range(3)],
        [(shut, 1), *((look, n) for n in range(6))],
        [(child, n) for n in range(7)],
    ):
        with guard.run():
            for tool, number in calls:
                with suppress(ag.GuardError):
                    tool(number)
    guard.flush()
    report = replay_files(guard, [db], compare=True)
    assert report.changes == []
    assert ("loop.repeat", "blocked") in {(row.rule, row.action) for row in report.rules}


def test_without_content_a_replay_sees_no_loop_and_a_case_cannot_be_made(tmp_path):
    guard = ag.Guard(audit=tmp_path / "audit.db")
    with guard.run() as run:
        for number in range(9):
            guard.tool(lambda number: "same", name="look", effect="read")(number)
    guard.flush()
    report = json.loads(agentguard("replay", "audit.db", "--json", cwd=tmp_path).stdout)
    assert (report["violations"], report["without_content"]) == ([], 1)
    assert "capture_content=True" in agentguard("audit", "case", run.trace_id, cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("audit list --db typo.db", "no audit log at typo.db"),
        ("audit list --db policy.py", "not an audit log"),
        ("audit list --since yesterday", "is no time"),
        ("audit show '--", "has no trace or step"),
        ("audit show --tool refund", "has no run that matches"),
        ("audit show --outcome failed", "has no run that matches"),
        ("audit show abcdef --session s7", "not both"),
        ("replay audit.db --guard policy:ag", "should be a Guard"),
    ],
)
def test_a_mistake_is_named(log, arguments, complaint):
    done = agentguard(*arguments.split(), cwd=log.folder)
    assert (done.exit_code, complaint in done.stderr) == (2, True)
    assert not (log.folder / "typo.db").exists()
