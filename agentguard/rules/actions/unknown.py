"""Writes whose outcome is unknown, and saying what became of them."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from agentguard.clock import Clock
from agentguard.errors import ConfigError
from agentguard.options import require_type
from agentguard.principal import Principal
from agentguard.rules.actions.once import PREFIX, entry, is_overdue, read_entry
from agentguard.stores.base import Delete, Expect, Get, Put
from agentguard.stores.client import StoreClient
from agentguard.values.canonical import NotData, canonical


@dataclass(frozen=True, slots=True)
class UnknownWrite:
    """A write that may or may not have happened. Until it is resolved, a repeat is refused."""

    id: str
    """Also its ``idempotency_key``, by which the other service may know it."""
    tool: str
    arguments: dict[str, Any]
    session_id: str
    principal: Principal | None
    started_at: datetime


def unknown_writes(store: StoreClient, clock: Clock) -> list[UnknownWrite]:
    writes = []
    for key, text in store.find(PREFIX, ("unknown:", "running:")):
        if (record := _if_unknown(text, clock)) is not None:
            who, started = record["principal"], datetime.fromtimestamp(record["started"], UTC)
            facts = record["tool"], record["arguments"], record["session_id"]
            writes.append(
                UnknownWrite(key.removeprefix(PREFIX), *facts, who and Principal(**who), started)
            )
    return sorted(writes, key=lambda write: write.started_at)


def resolve_write(
    store: StoreClient, clock: Clock, write_id: str, happened: bool, result: Any
) -> None:
    require_type("id", write_id, str, "the id of an unknown write")
    require_type("happened", happened, bool, "True or False")
    key = PREFIX + write_id
    (text,) = store.transact([[Get(key)]])[0].found
    if text is not None and (record := _if_unknown(text, clock)) is not None:
        if result is not ...:
            try:
                record["result"] = {"data": canonical(result), "exact": True}
            except NotData as error:
                raise ConfigError(f"result must be data, not {error}") from None
        change = Put(key, entry("done", record), record["until"]) if happened else Delete(key)
        if store.transact([[Expect(key, text), change]])[0].failed is None:
            return
    raise ConfigError(f"There is no write {write_id!r:.80} whose outcome is unknown")


def _if_unknown(text: str, clock: Clock) -> dict[str, Any] | None:
    state, record = read_entry(text)
    unknown = state == "unknown" or (state == "running" and is_overdue(record, clock.time()))
    return record if unknown else None
