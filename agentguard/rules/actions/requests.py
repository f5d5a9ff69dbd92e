"""Approval requests in a store: filing, listing and answering them.

An entry is ``state:JSON``. Its key is what the approval is bound to, and a request's id is that key
plus a nonce, so an old id can never answer a later request for the same call.

Earlier releases reject an entry with a field that they do not know. So where a request came from
and how it was answered are in a note beside it, which also outlasts it.
"""

import json
from dataclasses import asdict, dataclass, fields
from datetime import UTC, datetime
from typing import Any

from agentguard.approval_request import ApprovalRequest, ApprovedCall, FiledRequest
from agentguard.errors import AlreadyDone, ConfigError
from agentguard.principal import Principal
from agentguard.rules.actions.outbox import REMEMBERED_SECONDS, Outbox, read_each, require_author
from agentguard.stores.base import Expect, Get, Operation, Put, Transactions, digest
from agentguard.stores.client import StoreClient
from agentguard.stores.events import Event, EventAction, new_event
from agentguard.values.canonical import comparable

PREFIX = "approval:"
_NOTE = "request:"


@dataclass(frozen=True)
class Filed:
    state: str
    """``pending``, ``approved`` or ``denied``."""
    request: ApprovalRequest
    by: str | None = None

    @classmethod
    def read(cls, entry: str) -> "Filed":
        state, _, text = entry.partition(":")
        data = json.loads(text)
        by, who = data.pop("by"), data.pop("principal")
        data["expires_at"] = datetime.fromtimestamp(data["expires_at"], UTC)
        return cls(state, ApprovalRequest(**data, principal=who and Principal(**who)), by)

    def put(self) -> Put:
        until = self.request.expires_at.timestamp()
        data = asdict(self.request) | {"expires_at": until, "by": self.by}
        return Put(key_of(self.request.id), f"{self.state}:{json.dumps(data)}", until)


def refile(entry: str) -> Transactions:
    """Puts back an entry that a call took and did not use, unless someone has answered since."""
    put = Filed.read(entry).put()
    return [[Expect(put.key, found), put] for found in (None, "pending:")]


def key_of(request_id: str) -> str:
    return PREFIX + request_id.partition("-")[0]


def still_approved(request_id: str) -> Expect:
    """Holds for this very request, and for no later one for the same call."""
    return Expect(key_of(request_id), f"approved:{json.dumps({'id': request_id})[:-1]}")


def binding(guard: str, tool: str, session: str, arguments: dict[str, Any], covers: Any) -> str:
    """What an approval is bound to, which is the first part of its request's id."""
    return digest(guard, tool, session, comparable(arguments), covers)


def is_bound_to(request: ApprovalRequest, guard: str) -> bool:
    """Tells whose request it is even if an earlier release filed it, with no guard's name."""
    who = request.principal
    session = digest(who and who.tenant, who and who.id, request.session_id)
    bound_to = binding(guard, request.tool, session, request.arguments, request.covers)
    return request.id.startswith(bound_to)


def note_on(request: ApprovalRequest, **facts: Any) -> Put:
    until = request.expires_at.timestamp() + (REMEMBERED_SECONDS if "answer" in facts else 0)
    return Put(_NOTE + request.id, json.dumps(facts), until)


def pending_requests(store: StoreClient) -> list[ApprovalRequest]:
    return [filed.request for filed in _in_state(store, "pending")]


def waiting_requests(store: StoreClient, guard: str | None) -> list[FiledRequest]:
    """Those of ``guard``, or of every guard, and those whose guard is not known."""
    return [FiledRequest(**facts) for _, _, facts in _described(store, "pending", guard)]


def approved_calls(store: StoreClient, guard: str | None) -> list[ApprovedCall]:
    """As ``waiting_requests``."""
    return [
        ApprovedCall(**facts, approved_by=filed.by or "", approved_at=_moment(note.get("at")))
        for filed, note, facts in _described(store, "approved", guard)
    ]


def answer(
    outbox: Outbox,
    ids: tuple[str, ...],
    state: EventAction,
    by: str,
    reason: str | None,
    guard: str | None,
    *,
    any_guard: bool = False,
) -> list[str]:
    """Answer all of ``ids`` or none. A denial may still overrule an approval that is unused.

    Returns a sentence for each request that had this answer already.
    """
    require_author(by, reason, "the answerer's name")
    if not ids:
        raise ConfigError("Give the id of at least one request")
    ids = tuple(dict.fromkeys(ids))
    reads = [Get(key) for each in ids for key in (key_of(each), _NOTE + each)]
    while True:
        found, now = outbox.client.transact([reads])[0].found, outbox.clock.time()
        operations: list[Operation] = []
        events: list[Event] = []
        repeats = []
        for request_id, entry, text in zip(ids, found[::2], found[1::2], strict=True):
            filed, note = Filed.read(entry) if entry else None, json.loads(text or "{}")
            if not any_guard and guard and note.get("guard") not in (None, guard):
                raise ConfigError(f"The request {request_id} is {note['guard']}'s, not {guard}'s")
            if filed is None or filed.request.id != request_id:
                raise _gone(request_id, note, now)
            if filed.state in (state, "denied"):
                repeats.append(f"The request {request_id} was already {filed.state} by {filed.by}")
                if filed.state != state:
                    raise AlreadyDone(repeats[-1])
                continue
            request = filed.request
            note |= {"answer": state, "by": by, "at": now, "until": request.expires_at.timestamp()}
            note["guard"] = _guard_of(request, note, guard)
            operations += [
                Expect(key_of(request_id), entry),
                Filed(state, request, by).put(),
                note_on(request, **note),
            ]
            detail = detail_of(request, note.get("trace_id"))
            events.append(new_event(now, note["guard"], state, request.tool, by, reason, **detail))
        if outbox.commit(operations, events):
            return repeats


def detail_of(request: ApprovalRequest, trace_id: str | None) -> dict[str, Any]:
    """For the event that records an answer."""
    detail = {"request": request.id, "session_id": request.session_id, "trace_id": trace_id}
    return {name: value for name, value in detail.items() if value is not None}


def _gone(request_id: str, note: dict[str, Any], now: float) -> ConfigError:
    if "answer" not in note:
        return ConfigError(
            f"There is no approval request {request_id!r:.80}. It may have expired, or been used."
        )
    is_used = note["answer"] == "approved" and now < note["until"]
    return AlreadyDone(
        f"There is no approval request {request_id} any more: it was already {note['answer']} by "
        f"{note['by']}, and {'has been used' if is_used else 'is no longer open'}"
    )


def _in_state(store: StoreClient, state: str) -> list[Filed]:
    found = (Filed.read(entry) for _, entry in store.find(PREFIX, (f"{state}:",)))
    return sorted(found, key=lambda filed: filed.request.expires_at)


def _described(
    store: StoreClient, state: str, guard: str | None
) -> list[tuple[Filed, dict[str, Any], dict[str, Any]]]:
    """Each entry with its note, and the fields of its ``FiledRequest``."""
    entries, described = _in_state(store, state), []
    notes = read_each(store, [Get(_NOTE + filed.request.id) for filed in entries])
    for filed, text in zip(entries, notes, strict=True):
        request, note = filed.request, json.loads(text or "{}")
        facts = {each.name: getattr(request, each.name) for each in fields(request)} | {
            "guard": _guard_of(request, note, guard),
            "filed_at": _moment(note.get("filed_at")),
            "trace_id": note.get("trace_id"),
            "in_transaction": note.get("in_transaction", False),
        }
        if guard is None or facts["guard"] in (None, guard):
            described.append((filed, note, facts))
    return described


def _guard_of(request: ApprovalRequest, note: dict[str, Any], likely: str | None) -> str | None:
    return note.get("guard") or (likely if likely and is_bound_to(request, likely) else None)


def _moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
