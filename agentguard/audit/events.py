"""What people did to an agent, as rows of the log."""

import json
from collections.abc import Sequence

from agentguard.audit.database import Database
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
