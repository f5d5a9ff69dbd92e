"""Shared state: the one interface that memory, SQLite and Redis implement.

A transaction is a list of operations that all apply or none do. Several travel together, so a call
needs one round trip to claim what it will use and one to settle. Times are the caller's, in
seconds since the epoch.
"""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

R = TypeVar("R")

FORMAT = 1
_THREADS = 16


class Expect(NamedTuple):
    """Holds if the value starts with ``start``; or, for ``None``, if there is no value."""

    key: str
    start: str | None


class Get(NamedTuple):
    key: str


class Put(NamedTuple):
    key: str
    value: str
    until: float


class Delete(NamedTuple):
    key: str


class Add(NamedTuple):
    """Add to a counter whose parts expire one by one. Holds if the sum stays within ``limit``."""

    key: str
    amount: int
    until: float
    limit: int | None = None


Operation = Expect | Get | Put | Delete | Add


class Outcome(NamedTuple):
    failed: int | None
    """The index of the first operation that did not hold, in which case nothing changed."""
    found: list[str | None]
    """What each operation found before the transaction; for ``Add``, the sum."""


class Store:
    shared = True
    """Whether other processes see it, and whether using it waits on I/O."""
    in_use = True
    """False while it is certain to hold nothing that an ordinary tool call must look at."""
    skip_until = 0.0
    """After a failure, until when the callers that can do without it do not try."""

    _threads: tuple[int, Any] | None = None

    def transact(self, transactions: Sequence[Sequence[Operation]], now: float) -> list[Outcome]:
        raise NotImplementedError

    def scan(self, prefix: str, now: float) -> Iterator[tuple[str, str]]:
        """The keys that start with ``prefix``, and their values. For tools, not for calls."""
        raise NotImplementedError

    def note_lasting_use(self) -> None:
        """Something is about to be kept that should outlive the process."""

    async def off_loop(self, work: Callable[[], R]) -> R:
        """Run ``work`` in a thread. Cancellation waits for it, since it cannot be called back."""
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        if self._threads is None or self._threads[0] != os.getpid():
            self._threads = os.getpid(), ThreadPoolExecutor(_THREADS, "agentguard-store")
        future: asyncio.Future[R] = asyncio.wrap_future(self._threads[1].submit(work))
        cancellation = None
        while True:  # from 3.14 it may be done already; the loop gets its turn all the same
            try:
                await asyncio.wait([future])
            except asyncio.CancelledError as error:
                cancellation = error
            if future.done():
                break
        if cancellation is not None:
            future.exception()  # seen, so that it is not logged as lost
            raise cancellation
        return future.result()


def digest(*parts: object) -> str:
    """A part of a key. JSON keeps ("a:b", "c") apart from ("a", "b:c")."""
    import json

    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
