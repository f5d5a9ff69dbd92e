"""Unusual runs and unusual files, through the commands that read them."""

import asyncio
import json
import sqlite3
import sys
from contextlib import closing, suppress

import pytest
from helpers import Script, run_python
from typer.testing import CliRunner

import agentguard as ag
from agentguard.audit import content, writer
from agentguard.cli.app import app

POLICY = "import agentguard as ag\nguard = ag.Guard(budget=ag.Budget(tool_calls=1))"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "tight.py").write_text(POLICY)
    yield tmp_path
    sys.modules.pop("tight", None)


@pytest.fixture
def guard(clock):
    guard = ag.Guard("shop", audit="audit.db", capture_content=True, clock=clock, store="memory")
    yield guard
    guard.flush()


def command(*words, code=0):
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done


def case_from(guard, request, code=0):
    """The case that a request becomes, and what the command said beside it."""
    with guard.run("s1") as run, suppress(Exception, asyncio.CancelledError):
        request()
    guard.flush()
    done = command("audit", "case", run.trace_id, "--json", code=code)
    return json.loads(done.stdout)[0] if code == 0 else None, done.stderr


def exported(kind):
    records = map(json.loads, command("audit", "export").stdout.splitlines())
    return [record for record in records if record["type"] == kind]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"path": "sqlite:///audit.db"}, "the path of a file"),
        ({"path": "audit.db", "sample": 10}, "from 0 to 1"),
        ({"path": "tight.py/audit.db"}, "tight.py"),
    ],
)
def test_a_wrong_setting_is_refused_at_once(settings, complaint):
    with pytest.raises(ag.ConfigError, match=complaint):
        ag.Guard(audit=ag.Audit(**settings))


def test_a_case_has_the_history_and_a_request_that_is_no_text(guard):
    answer, history = guard.input(lambda form, history: "ok"), [{"role": "user", "content": "a"}]
    case, notes = case_from(guard, lambda: answer({"城市": "北京"}, history))
    assert (case["input"], case["messages"]) == ('{"城市": "北京"}', history)
    assert "note: The guard saw nothing go wrong" in notes


@pytest.mark.parametrize(
    "prompt", ["hi", [{"role": "user", "content": "hi"}, {"role": "system", "content": "Be brief"}]]
)
def test_without_an_input_layer_the_request_comes_from_the_prompt(guard, prompt):
    think = guard.decision(lambda prompt: "Hello.")
    assert case_from(guard, lambda: think(prompt))[0]["input"] == "hi"


def test_a_trace_with_no_users_message_makes_no_case(guard):
    think = guard.decision(lambda messages: "Hello.")
    _, said = case_from(guard, lambda: think([{"role": "system", "content": "Hi"}]), code=2)
    assert "Guard the entry with guard.input" in said


def test_a_trace_outside_the_sample_makes_no_case():
    guard = ag.Guard(audit=ag.Audit("audit.db", sample=0), capture_content=True)
    _, said = case_from(guard, lambda: guard.input(lambda question: "ok")(" "), code=2)
    assert "was not in the sample" in said
    assert "max_chars" not in command("tune").stdout


def test_each_attempt_is_recorded_and_a_caught_secret_is_replaced_by_a_made_up_one(guard):
    key = "sk-proj-" + "a1B2" * 12
    vault = Script(ConnectionError("reset"), key)
    read = guard.tool(
        lambda: vault(), name="read", effect="read", retry=1, checks=ag.checks.secrets()
    )
    case, _ = case_from(guard, lambda: guard.input(lambda question: read())("hi"))
    failed, leaked = case["recorded"]
    assert failed["error"] == {"type": "builtins:ConnectionError", "message": "reset"}
    assert leaked["result"] != key
    assert ag.checks.secrets()(leaked["result"]) is not None


def test_a_cancelled_call_is_recorded_as_one_that_hangs(guard):
    wait = guard.tool(lambda: Script(asyncio.CancelledError())(), name="wait", effect="read")
    case, _ = case_from(guard, lambda: guard.input(lambda question: wait())("hi"))
    assert case["recorded"] == [{"tool": "wait", "arguments": {}, "hangs": True}]


def test_a_result_that_was_not_kept_whole_is_pointed_out(guard, monkeypatch):
    monkeypatch.setattr(content, "LONGEST_VALUE", 100)
    dump = guard.tool(lambda: "row " * 100, name="dump", effect="read")
    _, notes = case_from(guard, lambda: guard.input(lambda question: dump())("hi"))
    assert "too long to be kept whole" in notes


def test_a_false_alarm_becomes_a_case_that_forbids_it(guard):
    with guard.run() as run, suppress(ag.PolicyError):
        guard.input(lambda question: "ok", checks=lambda question: False)("hi")
    guard.flush()
    said = command("audit", "false-alarm", run.trace_id, "--rule", "loop.repeat", code=2).stderr
    assert "no such violation" in said
    command("audit", "false-alarm", run.trace_id)
    (case,) = json.loads(command("audit", "case", run.trace_id, "--json").stdout)
    assert (case["forbidden_violations"], case.get("expected_status")) == (["check.lambda"], None)


def test_list_takes_an_age_and_says_when_there_is_more():
    guard = ag.Guard(audit="audit.db")
    for session in "ab":
        guard.input(lambda question, session_id: "ok")("hi", session)
    guard.flush()
    done = command("audit", "list", "--since", "2h", "--limit", "1")
    assert (len(done.stdout.splitlines()), "raise --limit" in done.stderr) == (1, True)
    assert command("audit", "list", "--until", "2h").stdout == "No run matches.\n"


def test_a_rules_name_stays_whole_in_a_narrow_terminal(guard, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    call = {"id": "1", "function": {"name": "look", "arguments": "{'a': 1}"}}
    guard.decision(lambda: {"choices": [{"message": {"tool_calls": [call]}}]})()
    guard.flush()
    assert "decision.tool_call" in command("audit", "stats").stdout


def test_an_empty_file_is_no_log(folder):
    (folder / "audit.db").touch()
    assert "it is empty" in command("audit", "list", code=2).stderr


def test_tuning_learns_nothing_from_a_run_that_is_under_way(guard):
    with guard.run():
        guard.tool(lambda: 1, name="look", effect="read")()
        guard.flush()
        assert json.loads(command("tune", "--json").stdout) == []


def test_a_count_too_large_for_sqlite_does_not_lose_the_run(guard):
    with guard.run() as run:
        guard.tool(lambda: 1, name="look", effect="read")()
        run.add_usage(2**70, 0)
    guard.flush()
    assert [run["input_tokens"] for run in exported("run")] == [2**63 - 1]


def test_a_flush_writes_a_backlog_of_many_batches(guard, monkeypatch):
    monkeypatch.setattr(writer, "_BATCH", 2)
    with guard.run():
        for number in range(20):
            guard.tool(lambda number: number, name="look", effect="read")(number)
    assert guard.flush()
    assert len(exported("step")) == 20


def test_a_log_that_is_locked_at_the_start_is_written_later_and_counts_its_losses(monkeypatch):
    monkeypatch.setattr(writer, "BUSY_SECONDS", 0.05)
    with closing(sqlite3.connect("audit.db", isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        guard = ag.Guard(audit=ag.Audit("audit.db", queue=1))
        for _ in range(5):
            guard.input(lambda question: "ok")("hi")
    assert [guard.flush(), guard.flush()] == [False, True]
    assert sum(loss["records"] for loss in exported("loss")) > 0


def test_a_process_ends_though_its_log_stays_locked_and_says_what_was_lost():
    program = """if True:
        import logging, sqlite3, sys, agentguard as ag
        logging.basicConfig(stream=sys.stdout)
        guard = ag.Guard(audit="audit.db")
        other = sqlite3.connect("audit.db", isolation_level=None)
        other.execute("BEGIN EXCLUSIVE")
        guard.input(lambda question: "ok")("hi")
    """
    assert "agentguard.audit_lost" in run_python("-c", program)


def test_a_call_that_is_made_at_exit_is_still_written():
    program = """if True:
        import atexit, agentguard as ag
        atexit.register(ag.Guard(audit="audit.db").input(lambda question: "ok"), "bye")
    """
    run_python("-c", program)
    assert [step["layer"] for step in exported("step")] == ["input"]


def test_replay_counts_a_degraded_call_and_not_one_that_waits(guard):
    down = Script(ConnectionError())
    look = guard.tool(lambda: down(), name="look", effect="read", fallback=lambda: "cached")
    tools = guard.toolset([look, guard.tool(lambda: 1, name="pay", risk="dangerous")])
    with guard.run("s1"):
        tools.dispatch("look", {})
        tools.dispatch("pay", {})
    guard.flush()
    report = json.loads(command("replay", "audit.db", "--json").stdout)
    assert (report["tool_calls"], report["violations"]) == (1, [])


def test_replay_of_a_log_without_content_still_judges_budgets():
    guard = ag.Guard(audit="audit.db")
    look = guard.tool(lambda: 1, name="look", effect="read")
    for _ in range(31):
        with guard.run():
            look(), look()
    guard.flush()
    said = command("replay", "audit.db", "--guard", "tight:guard").stdout
    assert "treated differently: 31" in said
    assert "--json has the rest" in said
    assert "cannot be judged: 31" in said


def test_a_transcript_is_compared_with_the_default_guard(folder):
    calls = [{"id": name, "function": {"name": name, "arguments": "{}"}} for name in "ab"]
    (folder / "run.json").write_text(json.dumps([{"role": "assistant", "tool_calls": calls}]))
    assert "+ budget.tool_calls" in command("replay", "run.json", "--guard", "tight:guard").stdout


@pytest.mark.parametrize(
    ("tools", "complaint"),
    [
        ("", "it holds no tool definitions"),
        ("[7]", "tools.json: "),
        ('{"shop": []}', "no list named 'shops'. Did you mean shop?"),
    ],
)
def test_a_wrong_tools_file_is_named(folder, tools, complaint):
    run = {"messages": [{"role": "user", "content": "hi"}], "tools": "shops"}
    (folder / "run.json").write_text(json.dumps(run))
    (folder / "tools.json").write_text(tools)
    assert complaint in command("replay", "run.json", "--tools", "tools.json", code=2).stderr


def test_unknown_writes_are_listed_as_json():
    guard = ag.Guard(store=(store := "sqlite:///guard.db"))
    pay = guard.tool(lambda amount: Script(ConnectionError())(), name="pay", once=True)
    with guard.run("s1"), pytest.raises(ConnectionError):
        pay(5)
    (write,) = json.loads(command("writes", "list", "--store", store, "--json").stdout)
    assert (write["tool"], write["arguments"]) == ("pay", {"amount": 5})
