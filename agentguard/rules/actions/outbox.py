"""Making a person's change in the store, together with the event that records it."""

from collections.abc import Sequence

from agentguard.clock import Clock
from agentguard.options import require_type
from agentguard.stores.base import Operation
from agentguard.stores.client import StoreClient
from agentguard.stores.events import Event, RecordEvents, deliver, undelivered

REMEMBERED_SECONDS = 30 * 86_400
"""For how long the store can tell someone who repeats an action who took it first."""
_KEYS_PER_READ = 500


class Outbox:
    def __init__(self, client: StoreClient, clock: Clock, record: RecordEvents | None) -> None:
        self.client, self.clock, self.record = client, clock, record
        self._has_leftovers = False

    def commit(self, operations: Sequence[Operation], events: Sequence[Event]) -> bool:
        """Returns False if a condition did not hold, in which case nothing has changed."""
        if self.record is None and not self.client.shared:
            events = ()  # no other process could come for them
        sent = [*operations, *(each for event in events for each in event.operations())]
        if self.client.transact([sent])[0].failed is not None:
            return False
        if events and self.record is not None:
            try:
                waiting = undelivered(self.client) if self._has_leftovers else events
                deliver(self.client, waiting, self.record)
                self._has_leftovers = False
            except Exception as error:  # the change is made, and its event is safe in the store
                self._has_leftovers = True
                log_delay(error)
        return True


def log_delay(error: Exception) -> None:
    import logging

    logging.getLogger("agentguard").warning(
        "agentguard.event_delayed: the audit log could not be written (%s), so the event waits in "
        "the store",
        type(error).__name__,
    )


def require_author(by: object, reason: object, role: str = "the name of who does it") -> None:
    require_type("by", by.strip() or None if isinstance(by, str) else by, str, role)
    require_type("reason", reason, str | None, "text")


def read_each(client: StoreClient, operations: Sequence[Operation]) -> list[str | None]:
    """What each finds. A long list goes in parts, so that calls get their turn in between."""
    found: list[str | None] = []
    for start in range(0, len(operations), _KEYS_PER_READ):
        found += client.transact([operations[start : start + _KEYS_PER_READ]])[0].found
    return found
