"""The lock that gives a run to one question at a time.

Its lease is short, so that a worker which dies holds no run for long. A thread renews it while the
question is being answered, since a slow sync check would keep a task from doing so.
"""

import asyncio
import os
import threading
import time

from agentguard.engine.config import GuardConfig
from agentguard.errors import StoreError
from agentguard.stores.base import (
    Delete,
    Expect,
    Get,
    Operation,
    Outcome,
    Put,
    StoreFailure,
    Transactions,
)

LEASE_SECONDS = 3.0
WAIT_SECONDS = 10.0
_RENEW_SECONDS = 0.75
_IDLE_SECONDS = 86_400
"""How long a run is kept after its last question."""


class RunLock:
    """On the run whose state is under ``key``, for at most ``longest`` seconds."""

    def __init__(self, config: GuardConfig, key: str, longest: float) -> None:
        self._store, self._clock, self._key = config.store, config.clock, key
        self._is_ours = Expect(f"{key}:lock", os.urandom(8).hex())
        self._longest = longest
        self._state: str | None = None

    async def take(self) -> str | None:
        """Gives the run's state."""
        deadline, pause = time.monotonic() + WAIT_SECONDS, 0.001
        while True:
            taking: list[Operation] = [Expect(self._is_ours.key, None), self._lease()]
            (outcome,) = await self._store.atransact([[*taking, Get(self._key)]], self._unlock)
            if outcome.failed is None:
                self._state, self._taken = outcome.found[2], time.monotonic()
                _RENEWER.add(self)
                return self._state
            if time.monotonic() > deadline:
                raise StoreError("an earlier question about this run is still being answered")
            await asyncio.sleep(pause := min(pause * 1.5, 0.02))

    async def release(self, state: str) -> None:
        _RENEWER.discard(self)
        kept = Put(self._key, state, self._clock.time() + _IDLE_SECONDS)
        usual: list[Operation] = [self._is_ours, kept, Delete(self._is_ours.key)]
        # The lease may have lapsed while the store stalled, with no other question coming between.
        lapsed: list[Operation] = [Expect(self._is_ours.key, None), Expect(kept.key, self._state)]
        lapsed.append(kept)

        def remedy(outcomes: list[Outcome] | None) -> Transactions:
            return () if outcomes and outcomes[0].failed is None else [usual, lapsed]

        try:
            for transaction in (usual, lapsed):
                if (await self._store.atransact([transaction], remedy))[0].failed is None:
                    return
        except StoreFailure:
            return  # it is saved later. A refusal now would waste what the verdict has claimed.
        raise StoreError("the verdict took so long that another question has taken the run")

    def renew(self) -> None:
        if _RENEW_SECONDS / 2 < time.monotonic() - self._taken < self._longest - LEASE_SECONDS:
            self._store.post([[self._is_ours, self._lease()]])

    def _lease(self) -> Put:
        return Put(self._is_ours.key, str(self._is_ours.start), self._clock.time() + LEASE_SECONDS)

    def _unlock(self, outcomes: list[Outcome] | None) -> Transactions:
        return () if outcomes is None else [[self._is_ours, Delete(self._is_ours.key)]]


class _Renewer:
    """Has a thread only while some lock is held."""

    def __init__(self) -> None:
        self._held: set[RunLock] = set()
        self._changing = threading.Lock()
        self._thread: threading.Thread | None = None

    def add(self, lock: RunLock) -> None:
        with self._changing:
            self._held.add(lock)
            if self._thread is None or not self._thread.is_alive():  # none survives a fork
                self._thread = threading.Thread(None, self._serve, "agentguard-locks", daemon=True)
                self._thread.start()

    def discard(self, lock: RunLock) -> None:
        self._held.discard(lock)

    def _serve(self) -> None:
        while True:
            time.sleep(_RENEW_SECONDS)
            with self._changing:
                if not (held := self._held.copy()):
                    self._thread = None
                    return
            for lock in held:
                lock.renew()


_RENEWER = _Renewer()
