"""Approval requests in a store: filing, listing and answering them.

An entry is ``state:JSON``. Its key is what the approval is bound to, and a request's id is that key
plus a nonce, so an old id can never answer a later request for the same call.
"""

import json
from dataclasses import asdict, dataclass
from datetime import UTC, datetime

from agentguard.approval_request import ApprovalRequest
from agentguard.errors import ConfigError
from agentguard.options import require_type
from agentguard.principal import Principal
from agentguard.stores.base import Expect, Get, Operation, Put, Transactions
from agentguard.stores.client import StoreClient

PREFIX = "approval:"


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


def pending_requests(store: StoreClient) -> list[ApprovalRequest]:
    waiting = (Filed.read(entry).request for _, entry in store.find(PREFIX, ("pending:",)))
    return sorted(waiting, key=lambda request: request.expires_at)


def answer(store: StoreClient, ids: tuple[str, ...], state: str, by: str) -> list[ApprovalRequest]:
    """Answer all of ``ids`` or none. A denial may still overrule an approval that is unused."""
    require_type(
        "by", by.strip() or None if isinstance(by, str) else by, str, "the answerer's name"
    )
    if not ids:
        raise ConfigError("Give the id of at least one request")
    while True:
        found = store.transact([[Get(key_of(each)) for each in ids]])[0].found
        operations: list[Operation] = []
        requests = []
        for request_id, entry in zip(ids, found, strict=True):
            filed = Filed.read(entry) if entry else None
            if filed is None or filed.request.id != request_id:
                raise ConfigError(
                    f"There is no approval request {request_id!r:.80}. It may have expired, or "
                    "been used."
                )
            if filed.state == "denied" and state == "approved":
                raise ConfigError(f"The request {request_id} was already denied by {filed.by}")
            requests.append(filed.request)
            if filed.state != state:
                operations += [
                    Expect(key_of(request_id), entry),
                    Filed(state, filed.request, by).put(),
                ]
        if store.transact([operations])[0].failed is None:
            return requests
