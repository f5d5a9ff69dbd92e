"""Shared state: the one interface that every store implements.

A transaction is a list of operations that all apply or none do. Several travel together, so a call
needs one round trip to claim what it will use and one to settle. Times are the caller's, in
seconds since the epoch.
"""

import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from agentguard.errors import StoreError

FORMAT = 1
RECEIPT_SECONDS = 7_200
"""For how long a store can still say what came of a request whose answer was lost."""
LOCK_SECONDS = 10.0


class Expect(NamedTuple):
    """Holds if the value under ``key`` starts with ``start``; for ``None``, if there is none."""

    key: str
    start: str | None


class Get(NamedTuple):
    """Reads the value under ``key``. It has no condition."""

    key: str


class Put(NamedTuple):
    """Sets ``key`` to ``value``, which expires at ``until``, in seconds since the epoch."""

    key: str
    value: str
    until: float


class Delete(NamedTuple):
    """Removes the value or the whole counter under ``key``, if there is one."""

    key: str


class Add(NamedTuple):
    """Adds ``amount`` to the counter under ``key``. Holds if the sum stays within ``limit``.

    The amount expires at ``until``, in seconds since the epoch, apart from the counter's other
    parts.
    """

    key: str
    amount: int
    until: float
    limit: int | None = None


Operation = Expect | Get | Put | Delete | Add
"""One step of a transaction. If any step's condition does not hold, nothing changes."""
Transactions = Sequence[Sequence[Operation]]


class Outcome(NamedTuple):
    """What came of one transaction."""

    failed: int | None
    """The index of the first operation that did not hold, in which case nothing changed."""
    found: list[str | None]
    """What each operation found before the transaction; for ``Add``, the sum.

    It is ``None`` for ``Put`` and ``Delete``, and for every operation after the one that failed.
    """


FindOut = Callable[[], list[Outcome] | None]
"""Gives a request's outcomes; or ``None``, after which it is certain never to be applied."""


def not_applied() -> None:
    """The ``find_out`` of a request that is known to have changed nothing."""


class StoreFailure(StoreError):
    """A failure after which it can be found out whether the request was applied.

    Args:
        find_out: Called later, perhaps more than once. Gives the request's outcomes if it was
            applied, or ``None`` if it was not and never will be. Pass ``lambda: None`` for a
            request that was never sent, or was rolled back.
        timed_out: The store kept its caller waiting, so later calls fail at once until it answers.
    """

    def __init__(self, message: str, *, find_out: FindOut, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out, self.find_out = timed_out, find_out

    def __reduce__(self) -> tuple[object, ...]:
        return StoreError, self.args


class Store:
    """Where a guard keeps its state. Write ``transact`` and ``scan``; any thread may call them.

    Any exception is taken for an outage. ``agentguard.testing.StoreConformance`` tests a store.
    """

    shared = True
    """Whether other processes see it, and whether using it waits on I/O."""

    def transact(self, transactions: Transactions, now: float) -> list[Outcome]:
        """Apply each transaction in turn, whole or not at all, and return an outcome for each.

        ``now`` is the caller's time, in seconds since the epoch, by which values expire.
        """
        raise NotImplementedError

    def scan(self, prefix: str, now: float) -> Iterator[tuple[str, str]]:
        """Return the keys that start with ``prefix``, and their values, for listings."""
        raise NotImplementedError

    def find(self, prefix: str, starts: tuple[str, ...], now: float) -> Iterator[tuple[str, str]]:
        """As ``scan``, for the values with one of these starts. A store may skip the others."""
        return (entry for entry in self.scan(prefix, now) if entry[1].startswith(starts))

    def counters(self, prefix: str, now: float) -> Iterator[str]:
        """The keys of the counters that start with ``prefix``, and perhaps of values too."""
        return (key for key, _ in self.scan(prefix, now))

    def note_lasting_use(self) -> None:
        """Called before something is kept that should outlive the process. A store may warn."""


class StoreLock:
    """Fails where a plain lock would hang, as for a finaliser that makes a guarded call."""

    def __init__(self, name: str) -> None:
        self._name, self._lock = name, threading.Lock()
        self._holder: int | None = None

    def __enter__(self) -> None:
        thread = threading.get_ident()
        if self._holder == thread:
            message = f"{self._name}: a finaliser interrupted another transaction"
            raise StoreFailure(message, find_out=not_applied)
        if not self._lock.acquire(timeout=LOCK_SECONDS):
            message = f"{self._name}: database is locked"
            raise StoreFailure(message, find_out=not_applied, timed_out=True)
        self._holder = thread

    def __exit__(self, *_: object) -> None:
        self._holder = None
        self._lock.release()


def digest(*parts: object) -> str:
    """A part of a key. JSON keeps ("a:b", "c") apart from ("a", "b:c")."""
    import json

    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
