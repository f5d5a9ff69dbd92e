"""What is written, and what happens when it cannot be."""

import asyncio
import json
import logging
import multiprocessing
import sqlite3
import stat
import subprocess
import sys
import textwrap
import threading
from contextlib import closing
from pathlib import Path

import pytest
from helpers import Script, agentguard, run_python, seen
from pydantic import SecretStr

import agentguard as ag
from agentguard import checks
from agentguard.audit import writer
from agentguard.audit.reader import Filter, open_log
from agentguard.audit.redaction import redacted

KEY = "sk-proj-" + "a1B2" * 12


@pytest.fixture
def db(tmp_path):
    return tmp_path / "audit.db"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(writer, "BUSY_SECONDS", 0.05)


def read(db, kind, guard=None):
    assert guard is None or guard.flush()
    with open_log(db) as log:
        return [record for record in log.everything(Filter()) if record["type"] == kind]


def program(db, body):
    head = f"""
        import os, sys, agentguard as ag
        guard = ag.Guard(audit={str(db)!r}, approver=lambda request: "ops", loops=False,
                         budget=ag.Budget(tool_calls=10**9))
        look = guard.tool(lambda: 1, name="look", effect="read")
    """
    return textwrap.dedent(head) + textwrap.dedent(body)


def test_each_run_step_and_violation_is_kept_with_no_content(db, clock, either):
    guard = ag.Guard("shop", version="v3", audit=db, clock=clock, approver=lambda request: "li")

    @either(guard.tool(risk="dangerous", checks=lambda got: ag.Fail(f"odd: {got}", action="warn")))
    def refund(order_id: int) -> str:
        clock.advance(2)
        return "private words"

    with guard.run("s1", principal=ag.Principal("u1", "north")) as run:
        refund(4711)
    (kept,), (step,) = read(db, "run", guard), read(db, "step")
    assert [kept[key] for key in ("trace_id", "session_id", "tenant", "outcome", "tool_calls")] == [
        run.trace_id, "s1", "north", "ok", 1,
    ]  # fmt: skip
    facts = [step[key] for key in ("run", "layer", "outcome", "duration", "version", "approved_by")]
    assert facts == [kept["id"], "tool", "ok", 2, "v3", "li"]
    assert [(v["rule"], v["step"]) for v in read(db, "violation")] == [
        ("approval.granted", step["id"]),
        ("check.lambda", step["id"]),
    ]
    files = list(db.parent.iterdir())
    assert not any(b"private" in file.read_bytes() for file in files if file.exists())
    assert stat.S_IMODE(db.stat().st_mode) == 0o600


def test_content_has_what_the_agent_saw_decided_and_did_but_no_secret(db):
    guard = ag.Guard(audit=ag.Audit(db, redact=checks.pii()), capture_content=True)
    planned = {"function": {"name": "login", "arguments": '{"user": "li", "password": "hunter2"}'}}
    message = {"role": "assistant", "reasoning_content": "先登录", "tool_calls": [planned]}
    think = guard.decision(lambda messages: {"choices": [{"message": message}]})
    outcomes = Script(
        ConnectionError(f"bad key {KEY}"), {"mail": "li@example.com", "pin": "own-secret"}
    )

    @guard.tool(
        effect="read", retry=ag.Retry(1, wait=0), checks=checks.secrets("warn", values="own-secret")
    )
    def login(user: str, password: str, extra: SecretStr) -> dict:
        return outcomes()

    with guard.run():
        think(messages := [{"role": "user", "content": f"use {KEY} \ud800"}])
        messages.append("added later")
        login("li", "hunter2", SecretStr("hunter3"))
    decided, did = (step["content"] for step in read(db, "step", guard))
    assert decided["arguments"] == {"messages": [{"role": "user", "content": "use [API_KEY] ?"}]}
    assert (decided["reasoning"], decided["planned"][0]["tool"]) == ("先登录", "login")
    assert did["attempts"][0]["error"]["type"] == "builtins:ConnectionError"
    assert did["result"] == {"mail": "[EMAIL]", "pin": "[SECRET]"}
    everything = json.dumps([decided, did, read(db, "violation")])
    assert not any(secret in everything for secret in (KEY, "hunter", "own-secret"))


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("{'password': 'hunter2'}", "{'password': '[SECRET]'}"),
        ('{"password": 90210, "a": 1', '{"password": [SECRET], "a": 1'),
        ('{"secret": {"v": "hunter2"}}', '{"secret": {"v": "[SECRET]"}}'),
        ("GET /a?token=hunter2&b=1", "GET /a?token=[SECRET]&b=1"),
        ({"secret_key": "a", "cookie": ["b"]}, {"secret_key": "[SECRET]", "cookie": ["[SECRET]"]}),
        ({"token": "hunter2", "e": "got hunter2"}, {"token": "[SECRET]", "e": "got [SECRET]"}),
        ({"page_token": "abcdef", "max_tokens": 5, "secret": None}, None),
        ("password: expected an integer", None),
    ],
)
def test_a_key_gives_its_secret_away_in_any_spelling(given, kept):
    assert redacted(given, [checks.secrets()]) == (kept or given)


def test_a_guest_brings_no_content_into_a_log_that_has_none(db):
    guard = ag.Guard(audit=db)
    with guard.run():
        ag.Guard(capture_content=True).tool(lambda: "private", checks=lambda got: None)()
    assert read(db, "step", guard)[0]["content"] is None


def test_a_thread_that_outlives_the_main_one_does_not_write_for_itself(db):
    body = """
        import threading
        from agentguard.audit.writer import Writer
        write, writers = Writer._write, set()
        Writer._write = lambda *given: (writers.add(threading.current_thread().name), write(*given))

        def work():
            threading.main_thread().join()
            with guard.run("late"):
                look()
            print("worker" in writers)

        threading.Thread(target=work, name="worker").start()
    """
    # The first releases of Python 3.12 start no thread by then.
    is_forced = (3, 12) <= sys.version_info < (3, 12, 3)
    assert run_python("-c", program(db, body)).strip() == str(is_forced)
    assert [step["session_id"] for step in read(db, "step")] == ["late"]


def test_a_streamed_reply_is_kept_whole(db):
    guard = ag.Guard(audit=db, capture_content=True)

    @guard.decision
    def think(prompt):
        yield from ["你", "好"]

    assert list(think("hi")) == ["你", "好"]
    assert read(db, "step", guard)[0]["content"]["text"] == "你好"


def test_violations_and_writes_are_kept_whatever_the_sample(db):
    guard = ag.Guard(audit=ag.Audit(db, sample=0.25))
    look, pay = guard.tool(lambda: 1, name="look", effect="read"), guard.tool(lambda: 1, name="pay")
    odd = guard.tool(lambda: 1, name="odd", effect="read", risk="warning")
    for number in range(200):
        with guard.run(traceparent=f"00-{number + 1:032x}-{1:016x}-01"):
            look(), pay(), odd()
    names = [step["name"] for step in read(db, "step", guard)]
    assert (names.count("pay"), names.count("odd"), len(read(db, "run"))) == (200, 200, 200)
    assert 30 < names.count("look") == sum(run["whole"] for run in read(db, "run")) < 70


def test_old_records_rotate_out(db, clock):
    guard = ag.Guard(audit=ag.Audit(db, max_days=7), clock=clock)
    for session in ("old", "kept", "new"):
        with guard.run(session):
            guard.tool(lambda: 1, risk="warning")()
        guard.flush()
        clock.advance(4 * 86_400)
    for kind in ("run", "step", "violation"):
        assert [record["session_id"] for record in read(db, kind)] == ["kept", "new"]


def test_the_file_stays_near_its_size(db, clock):
    guard = ag.Guard(audit=ag.Audit(db, max_mb=1), clock=clock, capture_content=True)
    page = guard.tool(lambda number: "x" * 10_000, effect="read")
    for number in range(300):
        with guard.run(f"s{number}"):
            page(number)
        clock.advance(1)
        assert number % 5 or guard.flush()
    assert read(db, "step", guard)[-1]["session_id"] == "s299"
    assert 2**19 < db.stat().st_size < 1.3 * 2**20


def test_a_locked_file_fails_only_the_call_that_needs_approval(db, either, caplog):
    guard, paid = ag.Guard(audit=ag.Audit(db, queue=10), approver=lambda request: "li"), []
    look = either(guard.tool(name="look", effect="read"))(lambda number: number)
    pay = either(guard.tool(name="pay", risk="critical"))(lambda: paid.append(1))
    with closing(sqlite3.connect(db)) as other, guard.run() as run:
        other.execute("BEGIN EXCLUSIVE")
        assert [look(number) for number in range(30)] == list(range(30))
        with pytest.raises(ag.PolicyError, match=r"must be recorded first.*locked"):
            pay()
        assert not guard.flush(timeout=0.1)
        other.rollback()
        assert not guard.flush(), "it has dropped records"
    assert (paid, seen(run)[-1]) == ([], ("audit.unavailable", "blocked"))
    assert [step["name"] for step in read(db, "step", guard)] == ["look"] * 9 + ["pay"]
    done = agentguard("audit", "stats", "--db", db, "--json")
    assert [loss["records"] for loss in json.loads(done.stdout)["losses"]] == [21]
    assert "21 records were lost: database is locked" in done.stderr
    logged = [record.getMessage() for record in caplog.records if record.levelno == logging.ERROR]
    assert "agentguard.audit_lost records=21" in logged


def test_after_kill_9_the_log_opens_and_shows_the_intent_and_the_gap(db):
    body = """
        @guard.tool(risk="dangerous")
        def refund():
            os.kill(os.getpid(), 9)

        with guard.run("s1"):
            for _ in range(5000):
                look()
            refund()
    """
    assert subprocess.run([sys.executable, "-c", program(db, body)]).returncode == -9
    intent = read(db, "step")[-1]
    assert (intent["name"], intent["outcome"], intent["approved_by"]) == (
        "refund",
        "started",
        "ops",
    )
    done = agentguard("audit", "list", "--db", db)
    assert "unfinished" in done.stdout
    assert "records may be missing" in done.stderr
    with closing(sqlite3.connect(db)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchone() == ("ok",)


@pytest.mark.parametrize("room_again", [True, False])
def test_on_a_full_disk_calls_go_on_and_the_loss_is_reported(db, room_again):
    """The limit on a file's size makes writes fail as a full disk does."""
    body = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        with guard.run():
            print(sum(look() for _ in range(21_000)))
            try:
                guard.tool(lambda: print("paid"), risk="dangerous")()
            except ag.PolicyError as error:
                print(error.violation.rule)
        guard.flush(0.1)
        if {room_again}:
            resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    """
    done = subprocess.run([sys.executable, "-c", program(db, body)], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "21000\naudit.unavailable\n")
    assert f"agentguard.audit_lost records={1001 if room_again else 21_005}" in done.stderr
    assert len(read(db, "step")) == 20_000 * room_again


def test_the_log_can_be_read_on_a_full_disk(db):
    run_python("-c", program(db, "with guard.run('s1'): look()"))
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    command = f"{limit}; from agentguard.cli import main; main()"
    assert "s1" in run_python("-B", "-c", command, "audit", "list", "--db", db)


def test_processes_share_a_file_and_flush_at_exit(db):
    source = program(db, "for _ in range(100):\n    with guard.run(): look(), look()")
    processes = [subprocess.Popen([sys.executable, "-c", source]) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert (len(read(db, "run")), len({step["id"] for step in read(db, "step")})) == (400, 800)
    assert agentguard("audit", "list", "--db", db, "--limit", 400).stderr == ""


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_worker_writes_its_own_records_only(db):
    guard = ag.Guard(audit=db)

    def work(session):
        with guard.run(session):
            guard.tool(lambda: 1)()

    work("parent")
    child = multiprocessing.get_context("fork").Process(target=work, args=["child"])
    child.start()
    child.join()
    assert sorted(step["session_id"] for step in read(db, "step", guard)) == ["child", "parent"]


def test_another_guards_tool_brings_its_log_along(db):
    tools = ag.Guard("tools", audit=db)
    with ag.Guard("agent").run("s1"):
        tools.tool(lambda: 1)()
    assert [(run["guard"], run["outcome"]) for run in read(db, "run", tools)] == [("agent", "ok")]


def test_a_file_that_is_not_this_releases_log_is_left_alone(db, tmp_path):
    db.write_text("my notes, which are long enough to fill the header of a database file " * 3)
    with pytest.raises(ag.ConfigError, match="not an audit log"):
        ag.Guard(audit=db)
    assert db.read_text().startswith("my notes")
    with pytest.raises(ag.ConfigError, match="is a folder"):
        ag.Guard(audit=tmp_path)
    ag.Guard(audit=(later := tmp_path / "later.db"))
    with closing(sqlite3.connect(later)) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(ag.ConfigError, match="has format 2"):
        ag.Guard(audit=later)


def test_a_log_of_format_1_opens_whole(db):
    with closing(sqlite3.connect(db)) as connection:
        connection.executescript(
            (Path(__file__).parents[1] / "data/audit_format_1.sql").read_text("utf-8")
        )
    guard = ag.Guard(audit=ag.Audit(db, max_days=36_500))
    with guard.run("new"):
        pass
    assert [run["session_id"] for run in read(db, "run", guard)] == ["old", "new"]
    assert read(db, "step")[0]["content"]["result"] == "已退款"
    assert read(db, "violation")[0]["rule"] == "approval.granted"


def test_the_intent_of_another_guards_tool_is_in_the_runs_log(db):
    @ag.Guard("tools", approver=lambda request: "li").tool(risk="dangerous")
    def wipe():
        return [step["outcome"] for step in read(db, "step")]

    with ag.Guard("agent", audit=db).run():
        assert wipe() == ["started"]


async def test_an_intent_that_lands_after_its_cancelled_call_does_not_replace_the_outcome(
    db, monkeypatch
):
    guard = ag.Guard(audit=db, approver=lambda request: "li")
    begun, go_on, written = threading.Event(), threading.Event(), threading.Event()
    write_now = writer.Writer.write_now

    def held_back(self, rows):
        begun.set()
        go_on.wait()
        write_now(self, rows)
        written.set()

    monkeypatch.setattr(writer.Writer, "write_now", held_back)

    @guard.tool(risk="dangerous")
    async def wipe(): ...

    with guard.run():
        task = asyncio.create_task(wipe())
        await asyncio.to_thread(begun.wait)
        task.cancel()
        await asyncio.wait([task])
    assert guard.flush()
    go_on.set()
    written.wait()
    assert [step["outcome"] for step in read(db, "step")] == ["interrupted"]
