"""What is particular to a log on a server: outages, forks, passwords and column types."""

import logging
import multiprocessing
import random
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from helpers import eventually, free_port, run_python, seen
from postgres import PASSWORD, execute
from typer.testing import CliRunner

import agentguard as ag
from agentguard.audit import connections, rotation, writer
from agentguard.audit.reader import Filter, open_log
from agentguard.cli.app import app
from agentguard.stores.events import new_event

psycopg = pytest.importorskip("psycopg")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(writer, "BUSY_SECONDS", 0.3)
    monkeypatch.setattr(writer, "ANSWER_SECONDS", 0.4)
    monkeypatch.setattr(connections, "EVENT_SECONDS", 0.3)


def column(url, name, table):
    return [value for (value,) in execute(url, f"SELECT {name} FROM agentguard.{table}")]


def failures(caplog):
    return [each.getMessage() for each in caplog.records if "audit_failed" in each.getMessage()]


@contextmanager
def locked(url):
    with psycopg.connect(url) as other:
        other.execute("LOCK agentguard.steps, agentguard.events")
        yield


@pytest.mark.parametrize("outage", ["stopped", "paused", "locked"])
def test_an_outage_fails_only_the_call_that_needs_approval(
    shared_postgres, postgres_url, outage, caplog, request
):
    guard, paid = ag.Guard(audit=ag.Audit(postgres_url, queue=10), approver=lambda _: "li"), []
    look = guard.tool(lambda number: number, name="look", effect="read")
    pay = guard.tool(lambda: paid.append(1), name="pay", risk="critical")
    record = connections.event_recorder(postgres_url)
    request.getfixturevalue("impatient")
    with guard.run() as run:
        guard.input(lambda question: "ok")("hi")
        assert guard.flush()  # so that the outage meets an open connection
        caplog.clear()
        with locked(postgres_url) if outage == "locked" else getattr(shared_postgres, outage)():
            look(0)
            eventually(lambda: failures(caplog))
            assert [look(number) for number in range(1, 30)] == list(range(1, 30))
            with pytest.raises(ag.PolicyError, match="must be recorded first"):
                pay()
            with pytest.raises(ag.StoreError, match="cannot be written"):
                record([new_event(1.0, None, "approved", "pay", "li")])
            assert not guard.flush(timeout=0.1)
        assert not guard.flush(), "it has dropped records"
        assert (paid, seen(run)[-1]) == ([], ("audit.unavailable", "blocked"))
    assert guard.flush()
    assert sorted(column(postgres_url, "name", "steps")) == ["lambda", *["look"] * 10, "pay"]
    assert column(postgres_url, "records", "losses") == [20]
    assert "agentguard.audit_lost records=20" in caplog.text
    assert PASSWORD not in caplog.text + str(column(postgres_url, "cause", "losses"))


def test_a_killed_connection_loses_nothing(postgres_url):
    guard = ag.Guard(audit=postgres_url)
    kill = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE application_name = 'agentguard' AND datname = current_database()"""
    for session in "abc":
        with guard.run(session):
            pass
        assert guard.flush()
        assert (True,) in execute(postgres_url, kill)
    assert sorted(column(postgres_url, "session_id", "runs")) == list("abc")


def test_a_batch_whose_answer_was_lost_is_there_once(postgres_url, request, caplog):
    guard = ag.Guard(audit=ag.Audit(postgres_url, queue=3))
    request.getfixturevalue("impatient")
    look = guard.tool(lambda number: number, name="look", effect="read", risk="warning")
    # The first commit that carries the count of losses succeeds after the writer has left.
    execute(
        postgres_url,
        """CREATE TABLE commits (at timestamptz);
        CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN INSERT INTO public.commits VALUES (now());
            PERFORM pg_sleep(1) FROM public.commits HAVING count(*) = 1; RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON agentguard.losses INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION dawdle()""",
    )
    with locked(postgres_url), guard.run():
        look(0)
        eventually(lambda: failures(caplog))
        for number in range(1, 5):
            look(number)
    assert [guard.flush(), guard.flush()] == [False, True]
    assert len(execute(postgres_url, "SELECT * FROM commits")) >= 2, "it was not sent again"
    kept = sum(len(column(postgres_url, "id", table)) for table in ("runs", "steps", "violations"))
    assert (kept, column(postgres_url, "records", "losses")) == (6, [6])


def test_a_guard_starts_while_the_server_is_down_and_writes_later(
    shared_postgres, postgres_url, caplog
):
    with shared_postgres.stopped():
        guard = ag.Guard(audit=postgres_url)
        assert "refused" in failures(caplog)[0]
        with guard.run("early"):
            pass
    assert guard.flush()
    assert column(postgres_url, "session_id", "runs") == ["early"]


def test_a_process_ends_though_the_server_is_frozen_and_says_what_was_lost(
    shared_postgres, postgres_url
):
    program = f"""if True:
        import logging, sys, agentguard as ag
        from agentguard.audit import connections, writer
        logging.basicConfig(stream=sys.stdout)
        writer.BUSY_SECONDS = connections.EVENT_SECONDS = 0.2
        ag.Guard(audit={postgres_url!r}).input(lambda question: "ok")("hi")
    """
    with shared_postgres.paused():
        assert "agentguard.audit_lost records=3" in run_python("-c", program)


def test_an_intent_and_a_call_at_exit_are_written(postgres_url):
    program = f"""if True:
        import atexit, agentguard as ag
        guard = ag.Guard(audit={postgres_url!r}, approver=lambda request: "li")
        pay = guard.tool(lambda: print("paid"), name="pay", risk="dangerous")
        atexit.register(guard.input(lambda question: pay()), "hi")
    """
    assert run_python("-W", "error", "-c", program).splitlines()[-1] == "paid"
    assert column(postgres_url, "outcome", "steps") == ["ok", "ok"]
    assert column(postgres_url, "id", "writers") == []


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_worker_leaves_its_parents_connection_alone(postgres_url, caplog):
    guard = ag.Guard(audit=postgres_url)

    def work(session):
        with guard.run(session):
            guard.tool(lambda: 1)()
        assert guard.flush()

    work("before")
    child = multiprocessing.get_context("fork").Process(target=work, args=["child"])
    child.start()
    child.join()
    work("after")
    assert sorted(column(postgres_url, "session_id", "steps")) == ["after", "before", "child"]
    assert (child.exitcode, failures(caplog)) == (0, [])


def test_workers_that_start_together_make_one_schema(postgres_url, caplog, monkeypatch):
    monkeypatch.setattr(connections, "EVENT_SECONDS", 30)
    together = threading.Barrier(6)

    def start(number):
        together.wait()
        guard = ag.Guard(audit=postgres_url)
        with guard.run(f"s{number}"):
            pass
        return guard.flush()

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(start, range(6)))
    assert (len(column(postgres_url, "id", "runs")), failures(caplog)) == (6, [])


def test_no_value_costs_a_batch(postgres_url):
    guard = ag.Guard(audit=postgres_url, capture_content=True)
    tools = guard.toolset([guard.tool(lambda text: text, name="echo", effect="read")])
    long = "".join(f"{number * 7919:x}名" for number in range(3000))
    for tenant in ("a\0b", "c\ud800d", long + "1", long + "2"):
        with guard.run(principal=ag.Principal("u", tenant)) as run:
            tools.dispatch("echo", {"text": "x\0y\udfff"})
            tools.dispatch(tenant, {})
            run.add_usage(2**70, 0)
    assert guard.flush()
    assert len(column(postgres_url, "id", "steps")) == 8
    with open_log(postgres_url) as log:
        for tenant in ("a\0b", "c\ud800d", long + "1", long + "2"):
            (run,) = log.runs(Filter(tenant=tenant), 5)
        assert run["input_tokens"] == 2**63 - 1
        assert log.trace(run["trace_id"])["steps"][0]["content"]["result"] == "x\0y?"


def test_old_records_and_events_rotate_out(audit_location, clock):
    guard = ag.Guard(audit=ag.Audit(audit_location, max_days=7), clock=clock)
    for session in ("old", "kept", "new"):
        guard._config.audit.record_events([new_event(clock.time(), None, "denied", session, "li")])
        with guard.run(session):
            guard.tool(lambda: 1, risk="warning")()
        assert guard.flush()
        clock.advance(4 * 86_400)
    with open_log(audit_location) as log:
        records = list(log.everything(Filter()))
    for kind in ("run", "step", "violation", "event"):
        names = [r["session_id"] or r["target"] for r in records if r["type"] == kind]
        assert names == ["kept", "new"]


def test_the_log_stays_near_its_size_though_its_files_do_not_shrink(
    postgres_url, clock, monkeypatch
):
    monkeypatch.setattr(rotation, "_MOST_AT_ONCE", 7)
    guard = ag.Guard(audit=ag.Audit(postgres_url, max_mb=0.5), clock=clock, capture_content=True)
    page = guard.tool(lambda n: random.Random(n).randbytes(2500).hex(" ", 2), effect="read")
    for number in range(150):
        with guard.run(f"s{number}"):
            page(number)
        clock.advance(1)
        assert number % 5 != 4 or guard.flush()
    kept = sorted(int(each[1:]) for each in column(postgres_url, "session_id", "steps"))
    assert kept == list(range(kept[0], 150))
    assert 2**18 < sum(column(postgres_url, "pg_column_size(content)", "steps")) < 1.2 * 2**19


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://guard:hunter2@127.0.0.1:{port}/db",
        "postgres://guard@127.0.0.1:{port}/db?password=hunter2",
        "postgresql://guard@127.0.0.1:{port}/db?password=hun@hunter2",
        "postgresql://127.0.0.1:{port}?password=a@hunter2:x",
        "postgresql://guard:hunter2%zz@127.0.0.1:{port}/db",
        "postgresql://guard:a@hunter2@127.0.0.1:{port}/db",
        "postgresql://guard:hunter2/a@127.0.0.1:{port}/db",
        "postgresql://guard:hunter2?a@127.0.0.1:{port}/db",
        "postgresql://guard:hunter2@127.0.0.1:{port}/db?no_such=1",
        "postgresql+psycopg://guard:hunter2@127.0.0.1:{port}/db",
        "postgresql:/guard:hunter2@127.0.0.1:{port}/db",
        "mysql://guard:hunter2@127.0.0.1:{port}/db",
        "host=127.0.0.1 port={port} password=hunter2",
    ],
)
def test_no_message_shows_the_password(url, caplog, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url = url.format(port=free_port())
    try:
        said = [repr(ag.Audit(url)), repr(ag.Audit(Path(url))), repr(ag.Guard(audit=url))]
        assert failures(caplog)
    except ag.ConfigError as error:
        said = [repr(error), repr(error.__cause__)]
    for words in (["audit", "list", "--db", url], ["audit", "import", url], ["replay", url]):
        done = CliRunner().invoke(app, words)
        assert done.exit_code == 2
        said.append(done.output)
    assert "hunter2" not in str(said) + caplog.text
    assert list(tmp_path.iterdir()) == []


def test_a_wrong_password_is_reported_as_such(postgres_url, caplog):
    wrong = postgres_url.replace(PASSWORD, "hunter2")
    ag.Guard(audit=wrong)
    assert [each.levelno for each in caplog.records] == [logging.ERROR]
    with pytest.raises(ag.ConfigError, match="password authentication failed"), open_log(wrong):
        pass


def test_a_database_that_cannot_hold_the_log_is_refused(shared_postgres, postgres_url):
    with pytest.raises(ag.ConfigError, match="no guard has written"), open_log(postgres_url):
        pass
    with pytest.raises(ag.ConfigError, match="needs UTF8"):
        ag.Guard(audit=shared_postgres.new_database("ENCODING LATIN1 TEMPLATE template0"))
    ag.Guard(audit=postgres_url)
    execute(postgres_url, "UPDATE agentguard.format SET version = 2")
    with pytest.raises(ag.ConfigError, match="has format 2"):
        ag.Guard(audit=postgres_url)
    execute(postgres_url, "DROP TABLE agentguard.format")
    with pytest.raises(ag.ConfigError, match="other tables"):
        ag.Guard(audit=postgres_url)


def test_a_role_needs_only_its_schema_and_a_reader_only_to_select(postgres_url):
    name = postgres_url.rpartition("/")[2]
    execute(
        postgres_url,
        f"""CREATE ROLE w_{name} LOGIN PASSWORD '{PASSWORD}';
        CREATE ROLE r_{name} LOGIN PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data;
        CREATE SCHEMA agentguard AUTHORIZATION w_{name}; CREATE TABLE public.runs (mine int)""",
    )
    guard = ag.Guard(audit=postgres_url.replace("guard:", f"w_{name}:"))
    with guard.run() as run:
        guard.tool(lambda: 1, risk="warning")()
    assert guard.flush()
    reader = ["--db", postgres_url.replace("guard:", f"r_{name}:")]
    assert run.trace_id in CliRunner().invoke(app, ["audit", "export", *reader]).stdout
    done = CliRunner().invoke(app, ["audit", "false-alarm", run.trace_id, *reader])
    assert (done.exit_code, "permission denied" in done.stderr) == (2, True)


def test_without_psycopg_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "agentguard.audit.postgres.connection", raising=False)
    with pytest.raises(ag.ConfigError, match="'postgres' extra"):
        ag.Guard(audit=f"postgresql://127.0.0.1:{free_port()}/db")


def test_a_glob_means_the_same_as_in_sqlite(postgres_url):
    from agentguard.audit.postgres.values import regex_of

    names = ["a.b", "axb", "ab", "a*", "a]", "a-", "a\nb", "查询", "a\\d", "A.B", "a[", "a^", "a1"]
    globs = ["a.*", "a?b", "a[*]", "a[]]", "a[^b]", "a[a-c]", "a[c-a]", "a[b-]", "a[", "??", "*"]
    globs += ["a\\d*", "查*", "(a|b)*", "a[^]", "a[]", "a[0-9^]"]
    with closing(sqlite3.connect(":memory:")) as lite, psycopg.connect(postgres_url) as server:
        for glob in globs:
            for name in names:
                expected = lite.execute("SELECT ? GLOB ?", [name, glob]).fetchone()
                got = server.execute("SELECT %s::text ~ %s", [name, regex_of(glob)]).fetchone()
                assert got == expected, (name, glob)
