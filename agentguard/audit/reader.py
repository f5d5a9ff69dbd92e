"""Finding things in an audit log."""

import heapq
import json
import socket
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from agentguard.audit.schema import is_blank
from agentguard.errors import ConfigError

Record = dict[str, Any]

_FLAGS = ("whole", "enforced", "false_alarm")
_SHORTEST_PREFIX = 6
_SILENT_SECONDS = 60


@dataclass(frozen=True)
class Filter:
    """Which runs. ``rule`` and ``tool`` may be globs."""

    since: float | None = None
    until: float | None = None
    session: str | None = None
    rule: str | None = None
    tool: str | None = None
    real_only: bool = False

    @property
    def sql(self) -> tuple[str, list[Any]]:
        """A condition on ``runs``, and its parameters."""
        tests = {
            "runs.started >= ?": self.since,
            "runs.started < ?": self.until,
            "runs.session_id = ?": self.session,
            "runs.id IN (SELECT run FROM violations WHERE rule GLOB ?)": self.rule,
            "runs.id IN (SELECT run FROM steps WHERE name GLOB ? AND layer = 'tool')": self.tool,
        }
        given = {test: value for test, value in tests.items() if value is not None}
        always = "runs.source IS NULL" if self.real_only else "1"
        return " AND ".join([always, *given]), list(given.values())


class AuditLog:
    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection, self.path = connection, path

    def query(self, statement: str, parameters: Any = ()) -> Iterator[Record]:
        cursor = self._connection.execute(statement, parameters)
        names = [column[0] for column in cursor.description or ()]
        return (_record(dict(zip(names, row, strict=True))) for row in cursor)

    def runs(self, wanted: Filter, limit: int) -> list[Record]:
        """The latest first, each with the tools that it called and the rules that it broke."""
        condition, parameters = wanted.sql
        query = f"SELECT * FROM runs WHERE {condition} ORDER BY started DESC LIMIT ?"
        runs = list(self.query(query, [*parameters, limit]))
        for run in runs:
            for key, source in (
                ("tools", "name FROM steps WHERE +layer = 'tool' AND"),
                ("rules", "rule FROM violations WHERE"),
            ):
                query = f"SELECT DISTINCT {source} trace_id = ? AND run = ?"
                found = self._connection.execute(query, (run["trace_id"], run["id"]))
                run[key] = [name for (name,) in found]
        return runs

    def find(self, identifier: str) -> tuple[str, Record]:
        """``"trace"``, ``"step"`` or ``"violation"``, and the thing. A trace's start will do."""
        for kind in ("step", "violation"):
            for record in self.query(f"SELECT * FROM {kind}s WHERE id = ?", [identifier]):
                if kind == "step":
                    query = "SELECT * FROM violations WHERE trace_id = ? AND step = ?"
                    record["violations"] = list(self.query(query, (record["trace_id"], identifier)))
                return kind, record
        return "trace", self.trace(self._trace_id(identifier))

    def trace(self, trace_id: str) -> Record:
        query = "SELECT * FROM {} WHERE trace_id = ? ORDER BY started, id"
        tables = ("runs", "steps", "violations")
        return {"trace_id": trace_id} | {
            table: list(self.query(query.format(table), [trace_id])) for table in tables
        }

    def traces(self, wanted: Filter) -> Iterator[Record]:
        condition, parameters = wanted.sql
        query = f"SELECT trace_id FROM runs WHERE {condition} GROUP BY 1 ORDER BY min(started)"
        return (self.trace(row["trace_id"]) for row in self.query(query, parameters))

    def everything(self, wanted: Filter) -> Iterator[Record]:
        """Each record of the runs, in order of time, with its ``type``."""
        condition, parameters = wanted.sql
        of_runs = f"run IN (SELECT id FROM runs WHERE {condition})" if parameters else "1"
        conditions = {"run": condition, "step": of_runs, "violation": of_runs}
        streams = [
            self.query(
                f"SELECT '{kind}' AS type, * FROM {kind}s WHERE {test} ORDER BY started", parameters
            )
            for kind, test in conditions.items()
        ]
        return heapq.merge(*streams, key=lambda record: record["started"])

    def mark(self, identifier: str, false_alarm: bool, rule: str | None) -> int:
        """A violation, or those of a step or a trace. Returns how many."""
        kind, record = self.find(identifier)
        column = {"violation": "id", "step": "step", "trace": "trace_id"}[kind]
        return self._connection.execute(
            f"UPDATE violations SET false_alarm = ? WHERE trace_id = ? AND {column} = ? "
            "AND rule GLOB ?",
            (false_alarm, record["trace_id"], record.get("id", record["trace_id"]), rule or "*"),
        ).rowcount

    def losses(self, is_alive: Callable[[int], bool]) -> list[Record]:
        """What is known to be missing. ``records`` is ``None`` where no one could count."""
        losses = list(self.query("SELECT * FROM losses ORDER BY started"))
        for host, process, seen in self._connection.execute(
            "SELECT host, process, started FROM writers"
        ):
            is_gone = host == socket.gethostname() and not is_alive(process)
            if is_gone or time.time() - seen > _SILENT_SECONDS:
                cause = f"process {process} on {host} stopped writing before its queue was empty"
                losses.append(_record({"started": seen, "records": None, "cause": cause}))
        return losses

    def _trace_id(self, identifier: str) -> str:
        start = identifier.strip().lower()
        start = start.split("-")[1] if start.count("-") == 3 else start  # a traceparent
        end = start + "g" * (len(start) >= _SHORTEST_PREFIX)
        query = " UNION ".join(
            [
                "SELECT trace_id FROM runs WHERE id = :start",
                *(
                    f"SELECT trace_id FROM {table} WHERE trace_id BETWEEN :start AND :end"
                    for table in ("runs", "steps")
                ),
            ]
        )
        found = self._connection.execute(
            f"{query} LIMIT 2", {"start": start, "end": end}
        ).fetchall()
        if len(found) != 1:
            how_many = "more than one trace that starts with" if found else "no trace or step"
            raise ConfigError(f"{self.path} has {how_many} {identifier!r:.80}")
        return str(found[0][0])


def _record(row: Record) -> Record:
    for flag in row.keys() & _FLAGS:
        row[flag] = bool(row[flag])
    if isinstance(row.get("content"), str):
        row["content"] = json.loads(row["content"])
    if "started" in row:
        row["started"] = datetime.fromtimestamp(row["started"], UTC).isoformat("T", "microseconds")
    return row


def is_audit_log(path: Path) -> bool:
    try:
        if not path.is_file():  # a pipe can be read only once
            return False
        with path.open("rb") as file:
            return file.read(16) == b"SQLite format 3\x00"
    except OSError:
        return False


@contextmanager
def open_log(path: Path) -> Iterator[AuditLog]:
    if not path.is_file():
        raise ConfigError(f"There is no audit log at {path}. Name one with --db.")
    try:
        with closing(_connect(path)) as connection:
            yield AuditLog(connection, path)
    except (sqlite3.Error, UnicodeError) as error:
        raise ConfigError(f"{path}: {error}") from None


def _connect(path: Path) -> sqlite3.Connection:
    """A full or read-only disk has no room for SQLite's shared memory, so it may do without."""
    uri, problem = path.absolute().as_uri(), sqlite3.OperationalError()
    for options, locking in (
        ("mode=rw", "NORMAL"),
        ("mode=rw", "EXCLUSIVE"),
        ("immutable=1", "NORMAL"),
    ):
        connection = sqlite3.connect(f"{uri}?{options}", uri=True, isolation_level=None)
        try:
            connection.execute(f"PRAGMA locking_mode = {locking}")
            if is_blank(connection, str(path)):
                raise ConfigError(f"{path} is not an audit log: it is empty")
            return connection
        except BaseException as error:
            connection.close()
            if not isinstance(error, sqlite3.OperationalError) or "locked" in str(error):
                raise
            problem = error
    raise problem
