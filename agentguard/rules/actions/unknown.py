"""Writes whose outcome is unknown, and saying what became of them."""

import json
import math
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from agentguard.clock import Clock
from agentguard.errors import AlreadyDone, ConfigError
from agentguard.options import require_type
from agentguard.principal import Principal
from agentguard.rules.actions.once import PREFIX, entry, is_overdue, read_entry
from agentguard.rules.actions.outbox import REMEMBERED_SECONDS, Outbox, require_author
from agentguard.stores.base import Delete, Expect, Get, Operation, Put
from agentguard.stores.client import StoreClient
from agentguard.stores.events import new_event
from agentguard.values.canonical import NotData, canonical

_NOTE = "resolved:"


@dataclass(frozen=True, slots=True)
class UnknownWrite:
    """A write that may or may not have happened. Until it is resolved, a repeat is refused."""

    id: str
    """What ``guard.resolve`` takes. The other service may know it as the idempotency key."""
    tool: str
    """The tool's name."""
    arguments: dict[str, Any]
    """The call's arguments."""
    session_id: str
    """The session in which the call was made."""
    principal: Principal | None
    """Whom the run acted for."""
    started_at: datetime
    """When the call began."""


@dataclass(frozen=True, slots=True, kw_only=True)
class UnknownAttempt(UnknownWrite):
    """Its ``id`` names this attempt alone, so that an old answer cannot settle a later attempt."""

    idempotency_key: str
    guard: str | None
    trace_id: str | None


def unknown_writes(store: StoreClient, clock: Clock) -> list[UnknownWrite]:
    return [UnknownWrite(key, *_facts(record)) for key, record in _records(store, clock)]


def unknown_attempts(store: StoreClient, clock: Clock, guard: str | None) -> list[UnknownAttempt]:
    """Those of ``guard``, or of every guard, and those whose guard is not known."""
    return [
        UnknownAttempt(
            f"{key}-{record['nonce']}",
            *_facts(record),
            idempotency_key=key,
            guard=record.get("guard"),
            trace_id=record.get("trace_id"),
        )
        for key, record in _records(store, clock)
        if guard is None or record.get("guard") in (None, guard)
    ]


def resolve_write(
    store: StoreClient, clock: Clock, write_id: str, happened: bool, result: Any
) -> None:
    """For an outcome that a program reports, which is no person's decision."""
    key = PREFIX + write_id
    (text,) = store.transact([[Get(key)]])[0].found
    if text is not None and (record := _if_unknown(text, clock)) is not None:
        change = _settled(key, record, happened, result, clock)
        if store.transact([[Expect(key, text), change]])[0].failed is None:
            return
    raise _no_such_write(write_id)


def resolve_by_person(
    outbox: Outbox,
    write_id: str,
    happened: bool,
    result: Any,
    by: str,
    reason: str | None,
    only_of: str | None = None,
) -> None:
    """``write_id`` is a write's, or one attempt's. ``only_of`` is the guard that it must be of."""
    require_type("id", write_id, str, "the id of an unknown write")
    require_type("happened", happened, bool, "True or False")
    require_author(by, reason)
    action, _, nonce = write_id.partition("-")
    key, clock = PREFIX + action, outbox.clock
    while True:
        text, noted = outbox.client.transact([[Get(key), Get(_NOTE + action)]])[0].found
        record = None if text is None else _if_unknown(text, clock)
        if record is None or nonce not in ("", record["nonce"]):
            raise (
                _already_resolved(write_id, json.loads(noted))
                if noted
                else _no_such_write(write_id)
            )
        guard, tool, now = record.get("guard"), record["tool"], clock.time()
        if only_of and guard not in (None, only_of):
            raise ConfigError(f"The write {action} is {guard}'s, not {only_of}'s")
        note = {"nonce": record["nonce"], "tool": tool, "happened": happened, "by": by}
        operations = [
            Expect(key, text),
            _settled(key, record, happened, result, clock),
            Put(_NOTE + action, json.dumps(note), now + REMEMBERED_SECONDS),
        ]
        detail = {"write": action, "happened": happened} | {
            name: record[name] for name in ("request", "session_id", "trace_id") if name in record
        }
        event = new_event(now, guard, "resolved", tool, by, reason, **detail)
        if outbox.commit(operations, [event]):
            return


def _settled(
    key: str, record: dict[str, Any], happened: bool, result: Any, clock: Clock
) -> Operation:
    if result is not ...:
        try:
            record["result"] = {"data": canonical(result), "exact": True}
        except NotData as error:
            raise ConfigError(f"result must be data, not {error}") from None
    until = min(record["until"], clock.time() + record.get("result_ttl", math.inf))
    return Put(key, entry("done", record), until) if happened else Delete(key)


def _no_such_write(write_id: str) -> ConfigError:
    return ConfigError(f"There is no write {write_id!r:.80} whose outcome is unknown")


def _already_resolved(write_id: str, note: dict[str, Any]) -> AlreadyDone:
    lead = f"There is no write {write_id!r:.80} whose outcome is unknown"
    if write_id.partition("-")[2] not in ("", note["nonce"]):
        return AlreadyDone(f"{lead}: that attempt at {note['tool']} was already settled")
    verdict = "happened" if note["happened"] else "did not happen"
    return AlreadyDone(f"{lead}: {note['by']} has already said that this {note['tool']} {verdict}")


def _records(store: StoreClient, clock: Clock) -> list[tuple[str, dict[str, Any]]]:
    records = [
        (key.removeprefix(PREFIX), record)
        for key, text in store.find(PREFIX, ("unknown:", "running:"))
        if (record := _if_unknown(text, clock)) is not None
    ]
    return sorted(records, key=lambda each: each[1]["started"])


def _facts(record: dict[str, Any]) -> tuple[str, dict[str, Any], str, Principal | None, datetime]:
    who, started = record["principal"], datetime.fromtimestamp(record["started"], UTC)
    principal = Principal(**who) if who else None
    return record["tool"], record["arguments"], record["session_id"], principal, started


def _if_unknown(text: str, clock: Clock) -> dict[str, Any] | None:
    state, record = read_entry(text)
    unknown = state == "unknown" or (state == "running" and is_overdue(record, clock.time()))
    return record if unknown else None
