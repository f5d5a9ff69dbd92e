"""Finding things in an audit log."""

import heapq
import json
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from agentguard.audit.connections import reading
from agentguard.audit.database import Database, Record
from agentguard.audit.events import concerns, row_of, write_events
from agentguard.audit.filters import (
    Filter,
    Sql,
    all_of,
    events_matching,
    faults_since,
    runs_matching,
    sql,
    trace_range,
)
from agentguard.audit.locations import Location, is_postgres, shown
from agentguard.audit.outcomes import shown_outcome, with_faults
from agentguard.audit.schema import EventRow, RunRow
from agentguard.errors import ConfigError
from agentguard.stores.events import Event, new_event

__all__ = ["AuditLog", "Filter", "Record", "is_audit_log", "open_log"]

_FLAGS = ("whole", "enforced", "false_alarm")
SILENT_SECONDS = 60
"""A writer that has not signed off after this long is taken for killed."""
_IDS_AT_ONCE = 400  # an old SQLite takes 999 parameters


class AuditLog:
    """A run's ``outcome`` is ``degraded`` in every record that these methods give."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.name = database.name
        """The path, or the URL without its password."""

    def query(
        self, statement: str, parameters: Sequence[Any] = (), *, streamed: bool = False
    ) -> Iterator[Record]:
        return map(_record, self.database.records(statement, parameters, streamed=streamed))

    def matching(self, wanted: Filter) -> Sql:
        """A condition on ``runs``, and its parameters."""
        return runs_matching(self.database, wanted)

    def runs(self, wanted: Filter, limit: int, before: Record | str | None = None) -> list[Record]:
        """The latest first, each with the ``tools`` that it called and the ``rules`` that it broke.

        For the next page, ``before`` is the last run of this one, or its ``id``.
        """
        condition, parameters = all_of(self.matching(wanted), *self._older("runs", before))
        query = f"SELECT * FROM runs WHERE {condition} ORDER BY started DESC, id DESC LIMIT ?"
        runs = list(self.query(query, [*parameters, limit]))
        for start in range(0, len(runs), _IDS_AT_ONCE):
            self._describe(runs[start : start + _IDS_AT_ONCE])
        return runs

    def events(
        self, wanted: Filter, limit: int, before: Record | str | None = None
    ) -> list[Record]:
        """What people did, the latest first. ``before`` is as for ``runs``."""
        if not self.database.has_events():
            return []
        condition, parameters = all_of(
            events_matching(self.database, wanted), *self._older("events", before)
        )
        query = f"SELECT * FROM events WHERE {condition} ORDER BY started DESC, id DESC LIMIT ?"
        return list(self.query(query, [*parameters, limit]))

    def record_events(self, events: Sequence[Event]) -> None:
        write_events(self.database, events)

    def find(self, identifier: str) -> tuple[str, Record]:
        """``"trace"``, ``"step"`` or ``"violation"``, and the thing. A trace's start will do."""
        for kind in ("step", "violation"):
            for record in list(self.query(f"SELECT * FROM {kind}s WHERE id = ?", [identifier])):
                if kind == "step":
                    query = "SELECT * FROM violations WHERE trace_id = ? AND step = ? ORDER BY id"
                    record["violations"] = list(self.query(query, (record["trace_id"], identifier)))
                return kind, record
        return "trace", self.trace(self._trace_id(identifier))

    def trace(self, trace_id: str) -> Record:
        """Its ``runs``, ``steps``, ``violations`` and ``events``, each in order of time."""
        query = "SELECT * FROM {} WHERE trace_id = ? ORDER BY started, id"
        trace: Record = {"trace_id": trace_id} | {
            table: list(self.query(query.format(table), [trace_id]))
            for table in ("runs", "steps", "violations")
        }
        if any(step["outcome"] != "ok" for step in trace["steps"]):
            self._mark_degraded(trace["runs"], sql("fault.trace_id = ?", trace_id))
        return trace | {"events": self._events_of(trace)}

    def traces(self, wanted: Filter) -> Iterator[Record]:
        condition, parameters = self.matching(wanted)
        query = f"SELECT trace_id FROM runs WHERE {condition} GROUP BY 1 ORDER BY min(started), 1"
        return (self.trace(row["trace_id"]) for row in self.query(query, parameters, streamed=True))

    def everything(self, wanted: Filter) -> Iterator[Record]:
        """Each record of the runs, and each event, in order of time and with its ``type``."""
        runs, faults = self.matching(wanted), faults_since(wanted)
        of_runs = Sql(f"run IN (SELECT id FROM runs WHERE {runs.text})", runs.parameters)
        if wanted == Filter():  # also those whose run was rotated out
            of_runs = all_of()
        outcome = f"{shown_outcome(faults.text)} AS outcome"
        columns = ", ".join(outcome if name == "outcome" else name for name in RunRow._fields)
        sources = [
            ("run", Sql(columns, faults.parameters), runs),
            ("step", sql("*"), of_runs),
            ("violation", sql("*"), of_runs),
        ]
        if self.database.has_events():
            sources.append(("event", sql("*"), events_matching(self.database, wanted)))
        streams = [
            self.query(
                f"SELECT '{kind}' AS type, {selected.text} FROM {kind}s WHERE {test.text} "
                "ORDER BY started, id",
                [*selected.parameters, *test.parameters],
                streamed=True,
            )
            for kind, selected, test in sources
        ]
        return heapq.merge(*streams, key=lambda record: record["started"])

    def violations(self, identifier: str, rule: str | None = None) -> list[Record]:
        """A violation, or those of a step or a trace. ``rule`` may be a glob."""
        kind, record = self.find(identifier)
        column = {"violation": "id", "step": "step", "trace": "trace_id"}[kind]
        test, pattern = self.database.matches("rule", rule or "*")
        query = f"SELECT * FROM violations WHERE trace_id = ? AND {column} = ? AND {test}"
        whose = record["trace_id"], record.get("id", record["trace_id"])
        return list(self.query(f"{query} ORDER BY started, id", [*whose, pattern]))

    def mark(
        self, identifier: str, false_alarm: bool, rule: str | None, by: str | None = None
    ) -> int:
        """Mark ``violations(identifier, rule)``, and record who did.

        Returns how many changed, so of two people who do the same at once, one is told 0.
        """
        found, database = self.violations(identifier, rule), self.database
        database.complete_schema(with_indexes=False)
        update = "UPDATE violations SET false_alarm = ? WHERE id = ? AND false_alarm <> ?"
        with database.transaction():
            changed = [
                v for v in found if database.change(update, (false_alarm, v["id"], false_alarm))
            ]
            if changed:
                database.insert(EventRow, [row_of(self._marking(changed, false_alarm, by))])
        return len(changed)

    def losses(self, is_alive: Callable[[int], bool]) -> list[Record]:
        """What is known to be missing. ``records`` is ``None`` where no one could count."""
        losses = list(self.query("SELECT * FROM losses ORDER BY started"))
        for host, process, seen in self.database.rows("SELECT host, process, started FROM writers"):
            is_gone = host == socket.gethostname() and not is_alive(process)
            if is_gone or time.time() - seen > SILENT_SECONDS:
                cause = f"process {process} on {host} stopped writing before its queue was empty"
                losses.append(_record({"started": seen, "records": None, "cause": cause}))
        return losses

    def _older(self, table: str, before: Record | str | None) -> list[Sql]:
        """A record's time is rounded, so the log is asked for it."""
        if before is None:
            return []
        last = before if isinstance(before, str) else before["id"]
        for (started,) in self.database.rows(f"SELECT started FROM {table} WHERE id = ?", [last]):
            test = f"{table}.started <= ? AND ({table}.started < ? OR {table}.id < ?)"
            return [sql(test, started, started, last)]
        return [sql("1 = 0")]  # it was rotated out, and so was everything older

    def _describe(self, runs: list[Record]) -> None:
        traces = list({run["trace_id"] for run in runs})
        among = f"trace_id IN ({', '.join('?' * len(traces))})"
        layer = self.database.unindexed("layer")
        self._mark_degraded(runs, sql(f"fault.{among}", *traces))
        for key, query in (
            ("tools", f"SELECT run, name FROM steps WHERE {among} AND {layer} = 'tool'"),
            ("rules", f"SELECT run, rule FROM violations WHERE {among}"),
        ):
            names: dict[str, list[str]] = {run["id"]: run.setdefault(key, []) for run in runs}
            order = "GROUP BY 1, 2 ORDER BY min(started), min(id)"
            for run_id, name in self.database.rows(f"{query} {order}", traces):
                names.get(run_id, []).append(name)

    def _mark_degraded(self, runs: list[Record], steps: Sql) -> None:
        faulty = {each for (each,) in self.database.rows(with_faults(steps.text), steps.parameters)}
        for run in runs:
            if run["outcome"] == "ok" and run["id"] in faulty:
                run["outcome"] = "degraded"

    def _events_of(self, trace: Record) -> list[Record]:
        if not self.database.has_events():
            return []
        query = "SELECT * FROM events WHERE trace_id = ?"
        found = {event["id"]: event for event in self.query(query, [trace["trace_id"]])}
        # A person answers between two turns, so a decision may belong to other traces too.
        asked = {
            each["run"] for each in trace["violations"] if each["rule"].startswith("approval.")
        }
        for run in (each for each in trace["runs"] if each["id"] in asked and each["session_id"]):
            for event in self.query(
                "SELECT * FROM events WHERE session_id = ?", [run["session_id"]]
            ):
                if concerns(event, run, trace, self._asker(event)):
                    found[event["id"]] = event
        return sorted(found.values(), key=lambda event: (event["started"], event["id"]))

    def _asker(self, event: Record) -> list[tuple[Any, ...]]:
        query = "SELECT DISTINCT tenant, principal FROM runs WHERE trace_id = ?"
        return self.database.rows(query, [event["trace_id"]])

    def _marking(self, changed: list[Record], false_alarm: bool, by: str | None) -> Event:
        first = changed[0]
        query = "SELECT guard, principal, tenant FROM runs WHERE id = ?"
        guard, principal, tenant = (self.database.rows(query, [first["run"]]) or [(None,) * 3])[0]
        return new_event(
            time.time(),
            guard,
            "false_alarm",
            ", ".join(sorted({each["rule"] for each in changed})),
            by or "unknown",
            marked=false_alarm,
            violations=[each["id"] for each in changed],
            trace_id=first["trace_id"],
            session_id=first["session_id"],
            principal=principal,
            tenant=tenant,
        )

    def _trace_id(self, identifier: str) -> str:
        start, end = trace_range(identifier)
        query = """SELECT trace_id FROM runs WHERE id = ?
            UNION SELECT trace_id FROM runs WHERE trace_id BETWEEN ? AND ?
            UNION SELECT trace_id FROM steps WHERE trace_id BETWEEN ? AND ? LIMIT 2"""
        found = self.database.rows(query, [start, start, end, start, end])
        if len(found) != 1:
            how_many = "more than one trace that starts with" if found else "no trace or step"
            raise ConfigError(f"{self.name} has {how_many} {shown(identifier)!r:.80}")
        return str(found[0][0])


def _record(row: Record) -> Record:
    for flag in row.keys() & _FLAGS:
        row[flag] = bool(row[flag])
    for column in ("content", "detail"):
        if isinstance(row.get(column), str):
            row[column] = json.loads(row[column])
    if "started" in row:
        row["started"] = datetime.fromtimestamp(row["started"], UTC).isoformat("T", "microseconds")
    return row


def is_audit_log(location: Location) -> bool:
    if is_postgres(location):
        return True
    try:
        if not (path := Path(location)).is_file():  # a pipe can be read only once
            return False
        with path.open("rb") as file:
            return file.read(16) == b"SQLite format 3\x00"
    except OSError:
        return False


@contextmanager
def open_log(location: Location) -> Iterator[AuditLog]:
    """A file, or a PostgreSQL URL. What goes wrong is a ``ConfigError`` that names the cause."""
    with reading(location) as database:
        yield AuditLog(database)
