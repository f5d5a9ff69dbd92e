"""The file's format. docs/audit.md describes the columns."""

import sqlite3
from typing import Any, NamedTuple

from agentguard.errors import ConfigError

FORMAT = 1
APPLICATION_ID = 0x61677264  # "agrd"


class RunRow(NamedTuple):
    id: str
    parent: str | None
    trace_id: str
    session_id: str | None
    principal: str | None
    tenant: str | None
    guard: str
    version: str | None
    source: str | None
    started: float
    whole: bool
    """Whether its passing steps were kept."""
    outcome: str = "unfinished"
    error: str | None = None
    duration: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    model_calls: int = 0
    tool_calls: int = 0


class StepRow(NamedTuple):
    id: str
    run: str
    parent: str | None
    trace_id: str
    session_id: str | None
    version: str | None
    layer: str
    name: str
    effect: str | None
    started: float
    outcome: str
    error: str | None
    duration: float | None
    attempts: int
    approved_by: str | None
    model: str | None
    input_tokens: int
    output_tokens: int
    size: int | None
    content: Any


class ViolationRow(NamedTuple):
    id: str
    run: str
    step: str | None
    trace_id: str
    session_id: str | None
    version: str | None
    started: float
    layer: str
    rule: str
    target: str
    kind: str
    action: str
    enforced: bool
    field: str | None
    repair: str | None
    message: str | None
    false_alarm: bool = False


TABLES: dict[Any, str] = {RunRow: "runs", StepRow: "steps", ViolationRow: "violations"}
_INDICES = {
    "runs": ("trace_id", "session_id", "started"),
    "steps": ("trace_id", "started", "name, started"),
    "violations": ("trace_id", "started", "rule, started"),
}
SCHEMA = [
    *(
        f"CREATE TABLE {table} (id TEXT PRIMARY KEY, {', '.join(row._fields[1:])})"
        for row, table in TABLES.items()
    ),
    *(
        f"CREATE INDEX {table}_by_{columns.partition(',')[0]} ON {table} ({columns})"
        for table, indices in _INDICES.items()
        for columns in indices
    ),
    "CREATE TABLE losses (started, records, cause)",
    "CREATE TABLE writers (id TEXT PRIMARY KEY, host, process, started)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
]


def is_blank(connection: sqlite3.Connection, path: str) -> bool:
    """Raises ``ConfigError`` if the file is anything but blank or a log that can be read."""
    query = """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
        FROM pragma_application_id, pragma_user_version"""
    try:
        application, version, tables = connection.execute(query).fetchone()
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
            raise
        application, version, tables = None, 0, 1
    if tables and application != APPLICATION_ID:
        raise ConfigError(f"{path} is not an audit log. The log needs a file of its own.")
    if version > FORMAT:
        raise ConfigError(f"{path} has format {version}, and this release reads up to {FORMAT}")
    return not tables
