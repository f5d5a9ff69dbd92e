"""What people did to an agent, as rows of the log."""

import json
from collections.abc import Sequence

from agentguard.audit.database import Database, Record, Row
from agentguard.audit.schema import EventRow
from agentguard.stores.events import Event

_SEARCHED = ("trace_id", "session_id", "principal", "tenant")


def row_of(event: Event) -> EventRow:
    searched = (event.detail.get(key) for key in _SEARCHED)
    copies = (value if isinstance(value, str) else None for value in searched)
    return EventRow._make((*event[:-1], json.dumps(event.detail, default=str), *copies))


def write_events(database: Database, events: Sequence[Event]) -> None:
    """An event that is there already is left as it is."""
    database.complete_schema(with_indexes=False)
    with database.transaction():
        database.insert(EventRow, [row_of(event) for event in events])


def concerns(event: Record, run: Record, trace: Record, askers: list[Row]) -> bool:
    """Whether an answer that was given in the run's session bears on the run.

    It does if the run waited for that request. It also does if the run later had the same tool
    approved by the same person, or denied: a step does not say which request it used.
    ``askers`` are the tenants and principals of the trace that made the request.
    """
    own = [each for each in trace["violations"] if each["run"] == run["id"]]
    request = event["detail"].get("request")
    if request and any(str(request) in (each["message"] or "") for each in own):
        return True
    if (run["tenant"], run["principal"]) not in askers:  # two tenants may use one session id
        return False
    approvers = {step["id"]: step["approved_by"] for step in trace["steps"]}
    rule = {"approved": "approval.granted", "denied": "approval.denied"}.get(event["action"])
    return any(
        (each["rule"], each["target"]) == (rule, event["target"])
        and each["started"] >= event["started"]
        and approvers.get(each["step"]) in (None, event["by"])
        for each in own
    )
