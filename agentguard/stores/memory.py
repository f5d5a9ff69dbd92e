"""A store for one process."""

from collections import OrderedDict
from collections.abc import Iterator

from agentguard.clock import Clock
from agentguard.options import warn_user
from agentguard.stores.base import Outcome, Store, StoreLock, Transactions
from agentguard.stores.client import StoreClient
from agentguard.stores.table import apply_transaction

MAX_ENTRIES = 100_000


class MemoryStore(Store):
    """Bounded: when it is full, the entry that has gone unused for longest is dropped."""

    shared = False

    def __init__(self, *, chosen: bool = True) -> None:
        self._entries: OrderedDict[str, tuple[str, float]] = OrderedDict()
        self._lock = StoreLock("the memory store")
        self.chosen, self._should_warn = chosen, not chosen
        self._has_overflowed = False
        self._now = 0.0

    def transact(self, transactions: Transactions, now: float) -> list[Outcome]:
        with self._lock:
            self._now = now
            return [apply_transaction(self, operations, now) for operations in transactions]

    def scan(self, prefix: str, now: float) -> Iterator[tuple[str, str]]:
        with self._lock:
            entries = list(self._entries.items())
        return ((k, value) for k, (value, until) in entries if k.startswith(prefix) and until > now)

    def note_lasting_use(self) -> None:
        if self._should_warn:
            self._should_warn = False
            warn_user(
                "This guard keeps approvals, once-only writes, budgets and session state in "
                "memory, where a restart loses them and other workers cannot see them. Pass "
                'store="sqlite:///guard.db" or a redis:// URL; or store="memory" if that is meant.'
            )

    def get(self, key: str, now: float) -> str | None:
        entry = self._entries.get(key)
        if entry is None or entry[1] <= now:
            return None
        self._entries.move_to_end(key)
        return entry[0]

    def put(self, key: str, value: str, until: float) -> None:
        entries = self._entries
        entries[key] = value, until
        entries.move_to_end(key)
        oldest = next(iter(entries))
        expired = entries[oldest][1] <= self._now
        if expired or len(entries) > MAX_ENTRIES:
            del entries[oldest]
            if not (expired or self._has_overflowed):
                import logging

                self._has_overflowed = True
                message = (
                    "The memory store is full, and is forgetting live entries. Use SQLite or Redis."
                )
                logging.getLogger("agentguard").error(message)

    def delete(self, key: str) -> None:
        self._entries.pop(key, None)


def in_memory(clock: Clock) -> StoreClient:
    return StoreClient(MemoryStore(), clock)
