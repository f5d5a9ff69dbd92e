"""The log's format. docs/reference/audit-log.md describes the columns."""

from typing import Any, NamedTuple

FORMAT = 1
"""Tables and indexes may be added within a format, since earlier releases can still write to it."""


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


class EventRow(NamedTuple):
    id: str
    started: float
    guard: str | None
    action: str
    target: str
    by: str
    reason: str | None
    detail: Any
    # Copies from the detail, to search by.
    trace_id: str | None
    session_id: str | None
    principal: str | None
    tenant: str | None


class LossRow(NamedTuple):
    started: float
    records: int
    cause: str


class WriterRow(NamedTuple):
    id: str
    host: str
    process: int
    started: float


TABLES: dict[Any, str] = {
    RunRow: "runs",
    StepRow: "steps",
    ViolationRow: "violations",
    EventRow: "events",
    LossRow: "losses",
    WriterRow: "writers",
}
OPEN_OUTCOMES = ("unfinished", "started")
"""Of a run's first row and of an intent, which a later row replaces."""

INDEXES = {
    "runs_by_trace_id": "runs (trace_id)",
    "runs_by_session_id": "runs (session_id)",
    "runs_by_started": "runs (started)",
    "steps_by_trace_id": "steps (trace_id)",
    "steps_by_started": "steps (started)",
    "steps_by_name": "steps (name, started)",
    "violations_by_trace_id": "violations (trace_id)",
    "violations_by_started": "violations (started)",
    "violations_by_rule": "violations (rule, started)",
    # Release 0.1.0 made only those above. Every query gives the same answer without the rest.
    "runs_by_guard": "runs (guard, started)",
    "runs_with_parent": "runs (id, parent) WHERE parent IS NOT NULL",
    "steps_of_tools": "steps (run, name, layer, trace_id) WHERE layer = 'tool'",
    "steps_not_ok": (
        "steps (started, id, outcome, error, run, parent, layer, name, trace_id) "
        "WHERE outcome <> 'ok'"
    ),
    "steps_retried": "steps (id, attempts, outcome) WHERE attempts > 1",
    "events_by_started": "events (started)",
    "events_by_trace_id": "events (trace_id)",
    "events_by_session_id": "events (session_id)",
}


def quoted(columns: tuple[str, ...]) -> str:
    return ", ".join(f'"{column}"' for column in columns)
