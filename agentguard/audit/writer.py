"""A bounded queue, and the thread that empties it into the log.

While the thread can write, a full queue makes callers wait. While it cannot, records are dropped.
It lives only while there is work, and its connection no longer. So an idle guard holds nothing.

A server may commit a batch whose answer never arrives, so writing one twice changes nothing.
"""

import logging
import math
import os
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from agentguard.audit.connections import TROUBLE, Destination
from agentguard.audit.content import Content, stored
from agentguard.audit.database import Database
from agentguard.audit.redaction import redacted
from agentguard.audit.rotation import Rotation
from agentguard.audit.schema import OPEN_OUTCOMES, LossRow, RunRow, StepRow, ViolationRow, WriterRow
from agentguard.audit.settings import Audit
from agentguard.checks import secrets
from agentguard.options import as_tuple
from agentguard.runtime.eventloop import on_event_loop
from agentguard.runtime.workers import start_thread

Log = Callable[..., None]

BUSY_SECONDS = 2.0
ANSWER_SECONDS = 5.0
"""How long a server may be silent on a batch before it counts as down."""
MAX_QUEUED_CHARS = 50_000_000
_PAUSE_SECONDS = 0.1
_IDLE_SECONDS = 5.0
_BATCH = 2_000
_BATCH_CHARS = 500_000
_LONGEST_WAIT = 0.5
_STUCK_SECONDS = 1.0
_OVERFLOW_RECORDS, _OVERFLOW_CHARS = 200_000, 4 * MAX_QUEUED_CHARS
"""The room beyond a full queue, for the callers that could not wait."""


class Writer:
    def __init__(self, settings: Audit, log: Log) -> None:
        self._settings, self._log = settings, log
        self.destination, self._rotation = Destination(settings.path), Rotation(settings)
        self._indexes_due = 0.0
        self._checks: tuple[Any, ...] = (secrets(), *as_tuple(settings.redact))
        self._start_afresh()
        if problem := self.destination.prepare():
            log(logging.ERROR, "agentguard.audit_failed", error=problem)

    def _start_afresh(self) -> None:
        """After a fork too, where the queue is the parent's to write."""
        self._queue: deque[tuple[Any, int]] = deque()
        self._lock = threading.RLock()  # a finaliser may make a guarded call
        self._changed, self._hurry = threading.Condition(self._lock), threading.Event()
        self._is_running = self._lost_since_flush = False
        self._chars = self._dropped = self._queued = self._taken = 0
        self._last_progress = 0.0
        self._trouble: str | None = None
        self._loss: LossRow | None = None
        self._id, self._process = os.urandom(8).hex(), os.getpid()

    @property
    def is_behind(self) -> bool:
        """Whether the queue is full, and waiting for room is of any use."""
        return (
            (len(self._queue) >= self._settings.queue or self._chars >= MAX_QUEUED_CHARS)
            and self._trouble is None
            and time.monotonic() - self._last_progress < _STUCK_SECONDS
        )

    def put(self, row: Any, matters: bool, chars: int) -> None:
        """Waits for room afterwards, unless that would hold up an event loop."""
        if self._process != os.getpid():
            self._start_afresh()
        with self._lock:
            if not self._has_room(matters, chars):
                self._dropped += 1
                self._lost_since_flush = True
                return
            if not self._queue:
                self._last_progress = time.monotonic()
            self._queue.append((row, chars))
            self._chars += chars
            self._queued += 1
            was_running, self._is_running = self._is_running, True
        if not (was_running or start_thread(self._serve, "agentguard-audit")):
            self._serve(lingers=False)
        if self.is_behind and not on_event_loop():
            self.wait_for_room(_LONGEST_WAIT)

    def wait_for_room(self, seconds: float) -> None:
        self._hurry.set()
        with self._changed:
            self._changed.wait_for(lambda: not self.is_behind, seconds)

    async def await_room(self) -> None:
        import asyncio

        while self.is_behind and self._process == os.getpid():
            self._hurry.set()
            await asyncio.sleep(0.01)

    def redact_with(self, check: Any) -> None:
        with self._lock:
            self._checks = (check, *(each for each in self._checks if not check.covers(each)))

    def flush(self, seconds: float) -> bool:
        """Whether every record since the last flush is in the log."""
        if self._process != os.getpid():
            return True
        with self._changed:
            wanted = self._queued
            self._hurry.set()
            if not self._changed.wait_for(lambda: self._taken >= wanted, seconds):
                return False
            has_lost, self._lost_since_flush = self._lost_since_flush, False
        return not has_lost

    def write_now(self, rows: Sequence[Any]) -> str | None:
        """Through to the disk. Returns what went wrong, if anything did."""
        rows = list(map(self._ready, rows))
        try:
            with self.destination.opened(BUSY_SECONDS) as database, database.transaction():
                self._insert(database, rows)
        except TROUBLE as error:
            return str(error)
        return None

    def _has_room(self, matters: bool, chars: int) -> bool:
        """In trouble, what matters has twice the room, so passing steps are the first to go."""
        room = 2 if matters else 1
        most_records, most_chars = self._settings.queue * room, MAX_QUEUED_CHARS * room
        if self._trouble is None:
            most_records += _OVERFLOW_RECORDS
            most_chars += _OVERFLOW_CHARS
        return len(self._queue) < most_records and not (chars and self._chars >= most_chars)

    def _serve(self, *, lingers: bool = True) -> None:
        last_work = time.monotonic()
        while True:
            self._hurry.clear()
            waiting = self._queued
            is_exiting = not (lingers and threading.main_thread().is_alive())
            if self._queue or self._dropped:
                last_work = time.monotonic()
                if not self._write_batch() and is_exiting:
                    return self._give_up()
            elif is_exiting or time.monotonic() - last_work > _IDLE_SECONDS:
                self._sign_off()
                with self._lock:
                    if not self._queue:
                        self._is_running = False
                        return None
            if self._trouble and not is_exiting:
                time.sleep(_PAUSE_SECONDS)
            elif not (is_exiting or self._taken < waiting):  # so that the next batch is worth it
                self._hurry.wait(_PAUSE_SECONDS * (len(self._queue) < _BATCH))

    def _write_batch(self) -> bool:
        """Rows leave the queue only once they are written."""
        with self._lock:
            count, chars = self._batch_size()
            batch = [self._queue[index][0] for index in range(count)]
            if dropped := self._dropped:
                loss = self._loss or LossRow(time.time(), 0, self._trouble or "the queue was full")
                self._loss = loss._replace(records=dropped)
        try:
            self._write([self._ready(row) for row in batch], chars)
        except TROUBLE as error:
            with self._changed:
                is_new, self._trouble = self._trouble is None, str(error)
                self._changed.notify_all()
            if is_new:
                self._log(logging.ERROR, "agentguard.audit_failed", error=str(error))
            return False
        self._loss = None
        if dropped:
            self._log(logging.ERROR, "agentguard.audit_lost", records=dropped)
        with self._changed:
            freed = sum(self._queue.popleft()[1] for _ in batch)
            self._chars -= freed
            self._dropped, self._trouble = self._dropped - dropped, None
            self._taken, self._last_progress = self._taken + count, time.monotonic()
            self._changed.notify_all()
        return True

    def _batch_size(self) -> tuple[int, int]:
        """Small enough that a caller who waits for room soon has some."""
        count = chars = 0
        while count < min(len(self._queue), _BATCH) and chars < _BATCH_CHARS:
            count, chars = count + 1, chars + self._queue[count][1]
        return count, chars

    def _write(self, rows: Sequence[Any], chars: int) -> None:
        with self.destination.for_batch(BUSY_SECONDS, ANSWER_SECONDS) as database:
            self._complete_schema(database)
            if rows:
                now = max(row.started for row in rows)
                self._rotation.before_batch(database, now, len(rows), chars)
            with database.transaction():
                self._insert(database, rows)
                if loss := self._loss:  # in place of an earlier try's, if that was committed
                    earlier = "DELETE FROM losses WHERE started = ? AND cause = ?"
                    database.change(earlier, [loss.started, loss.cause])
                    database.insert(LossRow, [loss])

    def _complete_schema(self, database: Database) -> None:
        """Not when the guard is made, since it takes seconds for a large file of release 0.1.0."""
        if time.monotonic() >= self._indexes_due:
            self._indexes_due = time.monotonic() + 60  # if it fails, records are written without
            database.complete_schema(with_indexes=True)
            self._indexes_due = math.inf

    def _insert(self, database: Database, rows: Sequence[Any]) -> None:
        for kind in (RunRow, StepRow):
            own = [row for row in rows if type(row) is kind]
            ended = {row.id: row for row in own if row.outcome not in OPEN_OUTCOMES}
            database.insert(kind, list(ended.values()), replace=True)
            # A run's first row, or an intent, may come after the outcome and must not replace it.
            database.insert(kind, [row for row in own if row.id not in ended])
        database.insert(ViolationRow, [row for row in rows if type(row) is ViolationRow])
        # It is deleted once the queue is empty, so one that stays marks a process that was killed.
        writer = WriterRow(self._id, socket.gethostname(), self._process, time.time())
        database.insert(WriterRow, [writer], replace=True)

    def _ready(self, row: Any) -> Any:
        if type(row) is ViolationRow:
            return row._replace(message=redacted(row.message, self._checks))
        if type(row) is not StepRow or not isinstance(row.content, Content):
            return row
        try:
            return row._replace(content=stored(row.content, row.layer, self._checks))
        except Exception as error:
            return row._replace(content=f'{{"lost": "{type(error).__name__}"}}')

    def _sign_off(self) -> None:
        # On failure, readers are told that something may be missing, which errs on the safe side.
        with (
            suppress(*TROUBLE),
            self.destination.for_batch(BUSY_SECONDS, ANSWER_SECONDS) as database,
            database.transaction(),
        ):
            database.change("DELETE FROM writers WHERE id = ?", [self._id])
        self.destination.release()

    def _give_up(self) -> None:
        with self._changed:
            lost = len(self._queue) + self._dropped
            self._queue.clear()
            self._chars, self._dropped, self._is_running = 0, 0, False
            self._loss = None
            self._taken, self._lost_since_flush = self._queued, True
            self._changed.notify_all()
        self._log(logging.ERROR, "agentguard.audit_lost", records=lost, error=self._trouble)
