"""What a person does for an agent: answering requests, and settling unknown outcomes."""

from __future__ import annotations

from functools import partial
from typing import Any

from agentguard.approval_request import ApprovalRequest
from agentguard.clock import Clock
from agentguard.rules.actions.requests import answer, pending_requests
from agentguard.rules.actions.unknown import UnknownWrite, resolve_write, unknown_writes
from agentguard.stores.base import Store
from agentguard.stores.client import StoreClient


class Approvals:
    """Works from any process that has the same store. Raises ``StoreError`` if that is down."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self._store, self._clock = store, clock
        self._client = StoreClient(store, clock)

    def pending_approvals(self) -> list[ApprovalRequest]:
        """The requests in the store that wait for an answer, soonest to expire first."""
        return pending_requests(self._client)

    def approve(self, *ids: str, by: str) -> None:
        """Let each request's call pass once. If any id is not open, none is approved."""
        self._answer(ids, "approved", by)

    def deny(self, *ids: str, by: str) -> None:
        """Refuse each request's call, until the request would have expired."""
        self._answer(ids, "denied", by)

    async def aapprove(self, *ids: str, by: str) -> None:
        await self._client.off_loop(partial(self.approve, *ids, by=by))

    async def adeny(self, *ids: str, by: str) -> None:
        await self._client.off_loop(partial(self.deny, *ids, by=by))

    def unknown_writes(self) -> list[UnknownWrite]:
        """The ``once`` or checkpointed writes that may or may not have happened, oldest first."""
        return unknown_writes(self._client, self._clock)

    def resolve(self, id: str, *, happened: bool, result: Any = ...) -> None:
        """Say what became of an unknown write. If it did not happen, it may be tried again.

        If it did, a repeat gets ``result``; with none given, it is told that it is already done.
        """
        resolve_write(self._client, self._clock, id, happened, result)

    def _answer(self, ids: tuple[str, ...], state: str, by: str) -> None:
        answer(self._client, ids, state, by)
