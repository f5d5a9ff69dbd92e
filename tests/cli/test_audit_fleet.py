"""Bringing hosts' files together, and the same commands on either database."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

import agentguard as ag
from agentguard.audit.connections import event_recorder
from agentguard.cli.app import app
from agentguard.stores.events import new_event

RELEASED = (Path(__file__).parents[1] / "data/audit_format_1.sql").read_text("utf-8")
OLD_TRACE = "aa6f842c4505b118c8e050098f99805f"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*words, code=0, **variables):
    done = CliRunner().invoke(
        app, words, env={"COLUMNS": "300"} | variables, catch_exceptions=False
    )
    assert done.exit_code == code, done.output
    return done


def data(*words, **options):
    return json.loads(command(*words, "--json", **options).stdout)


def change(file, script):
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript(script)


def host(name, tenant, runs=2):
    """The first run's look-up fails, and the others' arguments are repaired."""
    guard = ag.Guard(name, audit=f"{name}.db", capture_content=True)

    @guard.tool(effect="read")
    def look(number: int) -> float:
        return 1 / number

    tools, traces = guard.toolset([look]), []
    for number in range(runs):
        with guard.run(f"{name}{number}", principal=ag.Principal(f"u{number}", tenant)) as run:
            guard.input(lambda text: tools.dispatch("look", {"number": text}))(str(number))
        traces.append(run.trace_id)
    assert guard.flush()
    event = new_event(1e9, name, "denied", "pay", "[b]li\x1b", "太贵", trace_id=traces[0])
    event_recorder(f"{name}.db")([event])
    return traces


def test_a_second_db_is_refused_with_what_to_do():
    host("a", "north"), host("b", "south")
    for words in (["audit", "list"], ["audit", "stats"], ["tune"], ["audit", "import", "a.db"]):
        assert "audit import" in command(*words, "--db", "a.db", "--db", "b.db", code=2).stderr


def test_the_variable_may_have_spaces_and_colons():
    ag.Guard(audit="my logs/a:b.db")
    assert data("audit", "list", AGENTGUARD_AUDIT="my logs/a:b.db") == []


def test_each_command_says_the_same_of_a_file_and_of_its_copy(audit_location):
    failed, repaired, *_ = host("a", "north", runs=25)
    command("audit", "import", "a.db", "--db", audit_location)
    step = data("audit", "show", failed, "--db", "a.db")["steps"][1]["id"]
    for words in (
        "audit list --json",
        "audit list --rule tool.* --tool l??k --outcome ok",
        f"audit show {failed[:8]}",
        f"audit show {step} --json",
        "audit stats --json",
        "audit stats",
        "audit events",
        "audit export",
        f"audit case {repaired}",
        "tune --json",
    ):
        ours, theirs = (
            command(*words.split(), "--db", db).stdout for db in ("a.db", audit_location)
        )
        assert (ours, len(ours) > 60) == (theirs, True), words
    assert (
        data("replay", audit_location)["tool_calls"] == data("replay", "a.db")["tool_calls"] == 25
    )


def test_every_command_that_filters_takes_the_same_filters(audit_location):
    traces = host("a", "north", runs=3) + host("b", "south")
    command("audit", "import", "a.db", "b.db", "--db", audit_location)
    for option, runs, events in (
        ("--tenant north", 3, 1),
        ("--principal u2", 1, 0),
        ("--guard b", 2, 1),
        ("--outcome degraded", 2, 2),
    ):
        words = (*option.split(), "--db", audit_location)
        exported = command("audit", "export", *words).stdout
        assert (exported.count('"type": "run"'), exported.count('"type": "event"')) == (
            runs,
            events,
        )
        assert len(data("audit", "list", *words)) == data("audit", "stats", *words)["runs"] == runs
        assert len(data("audit", "events", *words)) == events
        assert sum(p["samples"] for p in data("tune", *words) if p["option"] == "seconds") == runs
    assert "5 (3 ok, 2 degraded)" in command("audit", "stats", "--db", audit_location).stdout
    shown = command("audit", "show", traces[0], "--db", audit_location).stdout
    assert all(fact in shown for fact in ("degraded in", "denied pay", "[b]li", "太贵"))
    assert "\x1b" not in shown
    assert "raise --limit" in command("audit", "events", "--limit=1", "--db", audit_location).stderr


def test_importing_again_adds_only_what_is_new(audit_location):
    change("old.db", RELEASED + "INSERT INTO losses VALUES (1790000000.0, 7, 'locked');")
    change("old.db", "INSERT INTO writers VALUES ('w', 'gone', 1, 1790000000.0)")
    change("old.db", "UPDATE runs SET outcome = 'unfinished'")
    before, words = (
        Path("old.db").read_bytes(),
        ("audit", "import", "old.db", "--db", audit_location),
    )
    everything = {"runs": 1, "steps": 1, "violations": 1, "losses": 2}
    assert data(*words)[0]["added"] == everything
    assert [data(*words)[0][key] for key in ("added", "present")] == [{}, everything]
    assert Path("old.db").read_bytes() == before
    change("old.db", "UPDATE runs SET outcome = 'ok'; UPDATE violations SET false_alarm = 1")
    assert data(*words)[0]["updated"] == {"runs": 1, "violations": 1}
    listed = command("audit", "list", "--db", audit_location)
    assert " ok " in listed.stdout
    assert all(fact in listed.stderr for fact in ("7 records were lost", "on gone"))
    # A mark that was taken off in the shared log stays off.
    command("audit", "false-alarm", OLD_TRACE, "--undo", "--db", audit_location)
    assert "0 updated, 5 already there" in command(*words).stdout


def test_an_import_tells_of_all_that_it_could_not_bring_whole(postgres_url):
    change("old.db", RELEASED + "UPDATE runs SET tenant = 'a' || char(0) || 'b', started = 1;")
    change("old.db", "INSERT INTO writers VALUES ('w', 'host', 1, strftime('%s') + 0.0)")
    done = command("audit", "import", "typo.db", "old.db", "--db", postgres_url, code=2)
    for fact in ("no audit log at typo.db", "1 records had a NUL", "still writing", "90 days"):
        assert fact in done.stderr
    assert "added runs 1, steps 1, violations 1" in done.stdout
    change("old.db", "UPDATE steps SET name = 'other'")
    assert (
        "same id: steps 1"
        in command("audit", "import", "old.db", "--db", postgres_url, code=1).stderr
    )


def test_an_import_that_cannot_write_says_so(shared_postgres):
    change("old.db", RELEASED)
    done = command("audit", "import", "old.db", "--db", shared_postgres.url("nope"), code=2)
    assert all(fact in done.stderr for fact in ('"nope" does not exist', "after 0 new records"))


def test_a_released_file_is_read_as_it_is_and_its_writers_can_go_on():
    change("audit.db", RELEASED + "UPDATE steps SET outcome = 'failed';")
    before = Path("audit.db").read_bytes()
    assert [run["outcome"] for run in data("audit", "list", "--outcome", "degraded")] == [
        "degraded"
    ]
    assert data("audit", "stats")["outcomes"] == {"degraded": 1}
    assert data("audit", "show", OLD_TRACE)["runs"][0]["outcome"] == "degraded"
    assert command("audit", "events").stdout == "No event matches.\n"
    assert Path("audit.db").read_bytes() == before

    assert command("audit", "false-alarm", OLD_TRACE, "--by", "li").stdout == "Marked: 1\n"
    assert "1 already" in command("audit", "false-alarm", OLD_TRACE).stdout
    assert [event["by"] for event in data("audit", "events")] == ["li"]
    guard = ag.Guard(audit=ag.Audit("audit.db", max_days=36_500))
    with guard.run():
        pass
    assert guard.flush()
    # The released writer names no columns, and refuses any later version.
    inserts = [line for line in RELEASED.splitlines() if line.startswith("INSERT")]
    change(
        "audit.db",
        "".join(inserts).replace("5ff9", "6ff9") + "INSERT INTO losses VALUES (1, 1, '')",
    )
    with closing(sqlite3.connect("audit.db")) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (1,)
        assert connection.execute(
            "SELECT 1 FROM sqlite_master WHERE name = 'steps_not_ok'"
        ).fetchall()
    assert data("audit", "stats")["outcomes"] == {"ok": 2, "degraded": 1}
