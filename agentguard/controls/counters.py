"""Finding and resetting the counters of breakers and budgets.

An item's id is its key's digest plus the token of its latest reset. A reset changes the token, so
the same id cannot wipe what has been counted since.
"""

import json
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from agentguard.errors import AlreadyDone, ConfigError
from agentguard.options import require_type
from agentguard.rules.actions.outbox import REMEMBERED_SECONDS, Outbox, read_each, require_author
from agentguard.rules.labels import LABEL, RESET, not_reset_since
from agentguard.stores.base import Add, Delete, Get, Operation, Put
from agentguard.stores.client import StoreClient
from agentguard.stores.events import EventAction, new_event

_NEVER_RESET = "0"
_DETAIL = ("tenant", "principal", "session_id")


class Counter(NamedTuple):
    id: str
    key: str
    total: int
    label: dict[str, Any]
    """Empty if only an earlier release has used it."""


def counters(client: StoreClient, kind: str, guard: str | None) -> list[Counter]:
    """Those of ``guard``, or of every guard, and those that have no label."""
    prefix = f"{kind}:"
    labels = {
        key.removeprefix(LABEL): json.loads(text)
        for key, text in client.find(LABEL + prefix, ("{",))
    }
    unlabelled = {key for key in client.counters(prefix) if key.count(":") == 1} - {*labels}
    keys = [key for key, label in labels.items() if guard in (None, label["guard"])]
    keys += sorted(unlabelled)
    found = read_each(client, [read for key in keys for read in (Add(key, 0, 0), Get(RESET + key))])
    return [
        Counter(f"{key.removeprefix(prefix)}-{_token(note)}", key, total, labels.get(key, {}))
        for key, text, note in zip(keys, found[::2], found[1::2], strict=True)
        if (total := int(text or 0)) or key in labels
    ]


def reset(
    outbox: Outbox,
    kind: str,
    item_id: str,
    by: str,
    reason: str | None,
    guard: str | None,
    suffixes: Sequence[str] = (),
) -> None:
    """Remove the counter, and the keys that are its own plus one of ``suffixes``."""
    require_type("id", item_id, str, f"the id of a {kind}")
    require_author(by, reason)
    digest, _, token = item_id.partition("-")
    key = f"{kind}:{digest}"
    action: EventAction = "breaker_reset" if kind == "breaker" else "budget_reset"
    missing = ConfigError(f"There is no {kind} {item_id!r:.80}. It may have expired.")
    if not (token and digest.isalnum()):
        raise missing
    while True:
        reads: list[Operation] = [Add(key, 0, 0), Get(RESET + key), Get(LABEL + key)]
        total, note, text = outbox.client.transact([reads])[0].found
        label, now = json.loads(text or "{}"), outbox.clock.time()
        name = label.get("name", digest)
        if guard is not None and label.get("guard", guard) != guard:
            raise ConfigError(f"The {kind} {item_id} is {label['guard']}'s, not {guard}'s")
        if token != _token(note):
            if note is None:
                raise missing
            raise AlreadyDone(f"The {kind} of {name} was already reset by {json.loads(note)['by']}")
        if not int(total or 0):
            if not (label or note):
                raise missing
            since = f" since {json.loads(note)['by']} reset it" if note else ""
            raise AlreadyDone(f"The {kind} of {name} has counted nothing{since}")
        new_note = json.dumps({"token": os.urandom(4).hex(), "by": by})
        operations: list[Operation] = [
            not_reset_since(key, note),
            Put(RESET + key, new_note, now + REMEMBERED_SECONDS),
            *(Delete(key + suffix) for suffix in ("", *suffixes)),
        ]
        detail = {kind: digest} | {each: label[each] for each in _DETAIL if label.get(each)}
        if kind == "breaker":
            detail["failures"] = int(total or 0)
        elif label:
            detail |= {"spent": int(total or 0) / label["unit"], "limit": label["limit"]}
            detail["measure"] = label["measure"]
        event = new_event(now, label.get("guard"), action, name, by, reason, **detail)
        if outbox.commit(operations, [event]):
            return


def _token(note: str | None) -> str:
    return _NEVER_RESET if note is None else str(json.loads(note)["token"])
