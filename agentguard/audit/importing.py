"""Copying one log into another. Doing it again adds only what is new."""

import json
import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from agentguard.audit.connections import TROUBLE, Destination, reading
from agentguard.audit.database import Database, Row
from agentguard.audit.locations import Location, shown
from agentguard.audit.reader import SILENT_SECONDS
from agentguard.audit.schema import (
    OPEN_OUTCOMES,
    TABLES,
    EventRow,
    LossRow,
    RunRow,
    StepRow,
    ViolationRow,
    WriterRow,
    quoted,
)
from agentguard.errors import ConfigError

_AT_ONCE = 500
_LOCK_SECONDS, _ANSWER_SECONDS = 10.0, 120.0


@dataclass
class Imported:
    """Each counter is by table. Every record of the source is in exactly one of the first four."""

    source: str
    added: Counter[str] = field(default_factory=Counter)
    updated: Counter[str] = field(default_factory=Counter)
    """Runs and steps that have finished since, and violations whose mark has changed."""
    present: Counter[str] = field(default_factory=Counter)
    conflicting: Counter[str] = field(default_factory=Counter)
    """The target has another record of the same id, and keeps it."""
    altered: int = 0
    """Records with text that the target cannot hold as it is."""
    is_live: bool = False
    """A process was still writing to the source."""
    oldest: float | None = None


def import_log(source: Location, target: Location) -> Imported:
    """The target is made if it is not there. The source is left as it is."""
    report, destination = Imported(shown(source)), Destination(target)
    with reading(source) as origin:
        origin.require_whole()
        destination.prepare()
        try:
            with destination.opened(_LOCK_SECONDS, _ANSWER_SECONDS) as database:
                database.complete_schema(with_indexes=True)
                _copy(origin, database, report)
        except TROUBLE as error:
            raise ConfigError(
                f"Importing {report.source} into {destination.name} stopped after "
                f"{report.added.total():,} new records: {error}. It is safe to import it again."
            ) from None
    return report


def _copy(origin: Database, target: Database, report: Imported) -> None:
    # Events come before violations, since they say which of two marks is the later.
    kinds: list[Any] = [*[EventRow] * origin.has_events(), RunRow, StepRow, ViolationRow]
    for kind in kinds:
        records = origin.records(
            f"SELECT {quoted(kind._fields)} FROM {TABLES[kind]}", streamed=True
        )
        while rows := [kind(**record) for record in islice(records, _AT_ONCE)]:
            with target.transaction():
                counts = _merge(target, kind, rows, report)
            for name, count in counts.items():
                getattr(report, name)[TABLES[kind]] += count
    report.oldest = origin.rows("SELECT min(started) FROM runs")[0][0]
    # A process that was killed left its row, which is all that tells of what it lost.
    writers = [WriterRow(*row) for row in origin.rows("SELECT * FROM writers")]
    killed = [each for each in writers if time.time() - each.started > SILENT_SECONDS]
    losses = origin.rows("SELECT * FROM losses")
    with target.transaction():
        added = target.insert(LossRow, losses) + target.insert(WriterRow, killed)
    report.added += Counter(losses=added)
    report.present += Counter(losses=len(losses) + len(killed) - added)
    report.is_live = len(killed) < len(writers)


def _merge(target: Database, kind: Any, rows: list[Any], report: Imported) -> Counter[str]:
    query = f"SELECT {quoted(kind._fields)} FROM {TABLES[kind]} WHERE id IN "
    found = target.rows(f"{query}({', '.join('?' * len(rows))})", [row.id for row in rows])
    known = {row[0]: kind(*row) for row in found}
    verdicts: dict[str, list[Row]] = {"added": [], "updated": [], "present": [], "conflicting": []}
    for given in rows:
        row = kind(*target.fitted(kind, given))
        verdict = _verdict(target, row, known[row.id]) if row.id in known else "added"
        verdicts[verdict].append(row)
        report.altered += row != given and verdict in ("added", "updated")
    target.insert(kind, verdicts["added"])
    target.insert(kind, verdicts["updated"], replace=True)
    return Counter({name: len(each) for name, each in verdicts.items() if each})


def _verdict(target: Database, row: Any, kept: Any) -> str:
    if row == kept or getattr(row, "outcome", None) in OPEN_OUTCOMES:
        return "present"
    if getattr(kept, "outcome", None) in OPEN_OUTCOMES:
        return "updated"
    if type(row) is ViolationRow and row._replace(false_alarm=kept.false_alarm) == kept:
        return "updated" if _should_be_marked(target, row) == row.false_alarm else "present"
    return "conflicting"


def _should_be_marked(target: Database, violation: ViolationRow) -> bool:
    """The two logs differ. Release 0.1.0 recorded no event, and there a mark wins."""
    query = "SELECT detail FROM events WHERE trace_id = ? AND action = 'false_alarm'"
    for (text,) in target.rows(f"{query} ORDER BY started DESC", [violation.trace_id]):
        if violation.id in (detail := json.loads(text)).get("violations", ()):
            return bool(detail["marked"])
    return True
