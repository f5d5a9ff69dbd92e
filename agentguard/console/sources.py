"""The store and the audit log. Either may be missing or down, and a page shows what it can."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from agentguard.audit.connections import event_recorder
from agentguard.audit.reader import AuditLog, open_log
from agentguard.clock import Clock
from agentguard.controls.controls import Controls
from agentguard.errors import ConfigError, StoreError
from agentguard.policy.revisions import Revisions
from agentguard.stores.base import Store
from agentguard.stores.events import Event, RecordEvents

T = TypeVar("T")


@dataclass(frozen=True)
class Problem:
    title: str
    advice: str
    cause: str | None = None

    @property
    def is_down(self) -> bool:
        return self.cause is not None


@dataclass(frozen=True)
class Reading(Generic[T]):
    value: T | None = None
    problem: Problem | None = None

    @property
    def status(self) -> int:
        """For a page that has nothing else to show."""
        return 503 if self.problem is not None and self.problem.is_down else 200


_NO_STORE = Problem(
    "No store is connected.", "To see approvals and controls, start the console with --store."
)
_NO_LOG = Problem("No audit log is connected.", "To see runs, start the console with --db.")


class Sources:
    def __init__(
        self,
        store: Store | None,
        db: str | None,
        guard: str | None = None,
        *,
        clock: Clock | None = None,
        is_demo: bool = False,
    ) -> None:
        if store is not None and not store.shared:
            raise ConfigError("A memory store cannot be reached from another process")
        self.guard, self.clock, self.is_demo = guard, clock or Clock(), is_demo
        self._db, self._store_file = db, getattr(store, "path", None)
        self._record = _recorder(db) if db else None
        self._controls = None if store is None else Controls(store, self.clock, guard, self._record)

    @property
    def controls(self) -> Controls:
        if self._controls is None:
            raise ConfigError(_NO_STORE.title)
        # Using a mistyped path would make an empty store, and show that nothing waits.
        if self._store_file and not os.path.isfile(self._store_file):
            raise ConfigError(f"There is no store at {self._store_file}")
        return self._controls

    def revisions(self, guard: str) -> Revisions:
        if self.guard not in (None, guard):
            raise ConfigError(f"This console is for {self.guard} only")
        return Revisions(self.controls.client, self.clock, guard, self._record)

    @contextmanager
    def log(self) -> Iterator[AuditLog]:
        if not self._db:
            raise ConfigError(_NO_LOG.title)
        with open_log(self._db) as log:
            yield log

    def from_store(self, read: Callable[[Controls], T]) -> Reading[T]:
        if self._controls is None:
            return Reading(problem=_NO_STORE)
        try:
            return Reading(read(self.controls))
        except (StoreError, ConfigError) as error:
            advice = "Approvals and controls cannot be shown or changed until it is back."
            return Reading(problem=Problem("The store cannot be reached.", advice, str(error)))

    def from_log(self, read: Callable[[AuditLog], T]) -> Reading[T]:
        if not self._db:
            return Reading(problem=_NO_LOG)
        try:
            with self.log() as log:
                return Reading(read(log))
        except ConfigError as error:
            advice = "Runs and past decisions cannot be shown until it is back."
            return Reading(problem=Problem("The audit log cannot be read.", advice, str(error)))


def _recorder(db: str) -> RecordEvents:
    write = event_recorder(db)

    def record(events: Sequence[Event]) -> None:
        # Writing would make a log at a mistyped place, and the real one would never get the events.
        with open_log(db):
            pass
        write(events)

    return record
