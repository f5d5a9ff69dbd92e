"""What a person does for an agent: answering requests, and settling unknown outcomes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from agentguard.approval_request import ApprovalRequest, ApprovedCall
from agentguard.clock import Clock
from agentguard.rules.actions.approvers import current_user
from agentguard.rules.actions.outbox import Outbox
from agentguard.rules.actions.requests import answer, approved_calls, pending_requests
from agentguard.rules.actions.unknown import UnknownWrite, resolve_by_person, unknown_writes
from agentguard.runtime.workers import Workers
from agentguard.stores.base import Store
from agentguard.stores.client import StoreClient
from agentguard.stores.events import RecordEvents


class Approvals:
    """Works from any process that has the same store. Raises ``StoreError`` if that is down."""

    def __init__(
        self,
        store: Store,
        clock: Clock,
        guard: str | None = None,
        record: RecordEvents | None = None,
    ) -> None:
        self._store, self._clock, self._guard_name = store, clock, guard
        self._client = StoreClient(store, clock)
        self._outbox = Outbox(self._client, clock, record)
        self._answerers = Workers()

    def pending_approvals(self) -> list[ApprovalRequest]:
        """List the requests that wait for an answer, soonest to expire first.

        Like the other methods for approvals and writes, it works from any process that has the same
        store, and raises ``StoreError`` if that is down.
        """
        return pending_requests(self._client)

    def approved_calls(self) -> list[ApprovedCall]:
        """This guard's calls that are approved and have not run, soonest to expire first.

        ``toolset.run_approved()`` carries them out.
        """
        name = self._guard_name
        return [each for each in approved_calls(self._client, name) if name in (None, each.guard)]

    def approve(self, *ids: str, by: str, reason: str | None = None) -> None:
        """Let each request's call pass once. ``by`` and ``reason`` go into the audit log.

        Raises:
            ConfigError: An id is not that of an open request, so none is approved.
        """
        answer(self._outbox, ids, "approved", by, reason, self._guard_name, any_guard=True)

    def deny(self, *ids: str, by: str, reason: str | None = None) -> None:
        """Refuse each request's call, until the request would have expired.

        ``by`` and ``reason`` go into the audit log. The model is told neither.
        """
        answer(self._outbox, ids, "denied", by, reason, self._guard_name, any_guard=True)

    async def aapprove(self, *ids: str, by: str, reason: str | None = None) -> None:
        """As ``approve``, without blocking the event loop."""
        await self._off_loop(partial(self.approve, *ids, by=by, reason=reason))

    async def adeny(self, *ids: str, by: str, reason: str | None = None) -> None:
        """As ``deny``, without blocking the event loop."""
        await self._off_loop(partial(self.deny, *ids, by=by, reason=reason))

    def unknown_writes(self) -> list[UnknownWrite]:
        """List the writes that may or may not have happened, oldest first, for ``resolve``."""
        return unknown_writes(self._client, self._clock)

    def resolve(
        self,
        id: str,
        *,
        happened: bool,
        result: Any = ...,
        by: str | None = None,
        reason: str | None = None,
    ) -> None:
        """Say what became of a write whose outcome is unknown.

        Args:
            id: The write's id, from ``unknown_writes``.
            happened: If false, the write may be tried again.
            result: What a repeat of a write that happened gets. With none, the repeat is told that
                it is already done.
            by: Who says so, for the audit log; by default, the user who is logged in.
            reason: Why, for the audit log.
        """
        by = current_user() if by is None else by
        resolve_by_person(self._outbox, id, happened, result, by, reason)

    async def _off_loop(self, work: Callable[[], None]) -> None:
        if self._outbox.record is None:
            await self._client.off_loop(work)
        else:  # the log blocks even if the store does not, and must not hold the store's threads
            await self._answerers.arun(work)
