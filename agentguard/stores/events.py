"""What people do to an agent, on its way to the audit log.

An event goes into the store in the same transaction as the change that it tells of, so neither
exists without the other. Whoever has the audit log then moves it there: the person's own process if
it can, or else a worker. This is the outbox pattern.
"""

import json
import os
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from agentguard.stores.base import Delete, Operation, Put
from agentguard.stores.client import StoreClient

LATEST = "events:latest"
"""Changes with each event, so that a worker need not search the store to learn of one."""
_PREFIX = "event:"
_KEPT_SECONDS = 90 * 86_400

EventAction = Literal[
    "approved",
    "denied",
    "resolved",
    "breaker_reset",
    "budget_reset",
    "policy_applied",
    "policy_rolled_back",
    "tool_disabled",
    "tool_enabled",
    "false_alarm",
]


class Event(NamedTuple):
    id: str
    started: float
    guard: str | None
    action: EventAction
    target: str
    """The tool, breaker or budget; for a policy, its version."""
    by: str
    reason: str | None
    detail: dict[str, Any]
    """Ids and numbers, as JSON data. Never a call's arguments."""

    def operations(self) -> list[Operation]:
        until = self.started + _KEPT_SECONDS
        return [Put(key_of(self.id), json.dumps(self), until), Put(LATEST, self.id, until)]


RecordEvents = Callable[[Sequence[Event]], None]
"""Writes through to an audit log, or raises. An event that is there already is left as it is."""


def new_event(
    now: float,
    guard: str | None,
    action: EventAction,
    target: str,
    by: str,
    reason: str | None = None,
    **detail: Any,
) -> Event:
    return Event(os.urandom(8).hex(), now, guard, action, target, by, reason, detail)


def key_of(event_id: str) -> str:
    return _PREFIX + event_id


def undelivered(store: StoreClient) -> list[Event]:
    events = (Event(*json.loads(entry)) for _, entry in store.find(_PREFIX, ("[",)))
    return sorted(events, key=lambda event: event.started)


def deliver(store: StoreClient, events: Sequence[Event], record: RecordEvents) -> None:
    """If ``record`` raises, the events stay in the store for the next try."""
    if events:
        record(events)
        store.transact([[Delete(key_of(event.id)) for event in events]])
