"""A guard's way to its store: off the event loop, failing fast, and making up for lost answers.

A caller may not get the answer to its request, because the store timed out or because it was
cancelled. It then leaves a ``Remedy`` in the backlog, which is sent ahead of the next request or by
a thread. After a time-out only that thread waits for the store, and callers fail at once.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from agentguard.clock import Clock
from agentguard.errors import StoreError
from agentguard.runtime.finalizers import when_safe
from agentguard.runtime.workers import Workers, start_thread
from agentguard.stores.base import (
    RECEIPT_SECONDS,
    FindOut,
    Get,
    Outcome,
    Store,
    StoreFailure,
    StoreLock,
    Transactions,
    not_applied,
)
from agentguard.stores.updates import Update

R = TypeVar("R")

Remedy = Callable[[list[Outcome] | None], Transactions]
"""From what came of an unanswered request, ``None`` if it was not applied, to what to send next."""

MAX_BACKLOG = 10_000
_MOST_UPDATES = 1_000
"""Each takes round trips of its own, and must leave room for what gives claims back."""
_BATCH = 200
_THREADS = 16
_SKIP_SECONDS = 2.0
_GIVE_UP_SECONDS = RECEIPT_SECONDS / 2


def resend(transactions: Transactions) -> Remedy:
    return lambda outcomes: transactions if outcomes is None else ()


class _Owed(NamedTuple):
    find_out: FindOut
    remedy: Remedy


class StoreClient:
    def __init__(self, store: Store, clock: Clock) -> None:
        self.shared = store.shared
        self.chosen: bool = getattr(store, "chosen", True)
        """False for the store of a guard that was given none."""
        self.in_use = store.shared
        """False while it is certain to hold nothing that an ordinary tool call must look at."""
        self.note_lasting_use = store.note_lasting_use
        self._store, self._clock = store, clock
        self._workers = Workers("agentguard-store", _THREADS)
        self._skip_until = 0.0
        self._start_afresh()

    def _start_afresh(self) -> None:
        """After a fork too, where the backlog is the parent's to send."""
        self._process = os.getpid()
        self._backlog: deque[_Owed] = deque()
        self._sending_backlog, self._has_thread = StoreLock("the store"), threading.Lock()
        self._stall: str | None = None
        """The time-out after which the store has not answered."""

    @property
    def failed_recently(self) -> bool:
        """While this holds, the callers that can do without the store do not try it."""
        return self._clock.now() < self._skip_until

    def transact(
        self, transactions: Transactions, remedy: Remedy | None = None, *, if_down: bool = True
    ) -> list[Outcome]:
        """Without ``if_down``, the remedy is only for a store that is slow, not one that fails."""
        request = _Request(self, transactions)
        try:
            return request.send()
        except BaseException as error:
            self._owe(request, remedy if if_down or not _is_down(error) else None)
            raise

    async def atransact(
        self, transactions: Transactions, remedy: Remedy | None = None, *, if_down: bool = True
    ) -> list[Outcome]:
        """Cancellation does not wait for the store."""
        request = _Request(self, transactions)
        try:
            return await self.off_loop(request.send)
        except BaseException as error:
            self._owe(request, remedy if if_down or not _is_down(error) else None)
            raise

    def post(self, transactions: Transactions) -> None:
        """Send them without waiting. No later request of this process overtakes them."""
        self._add(_Owed(not_applied, resend(transactions)))

    def post_update(self, update: Update) -> None:
        """As ``post``. It is tried until it holds."""

        def apply() -> None:
            while not update.is_done(self._send([update.operations()])[0]):
                pass

        self._add(_Owed(apply, lambda _: ()), _MOST_UPDATES)

    def find(self, prefix: str, starts: tuple[str, ...]) -> Iterator[tuple[str, str]]:
        return self._search(self._store.find, prefix, starts)

    def counters(self, prefix: str) -> Iterator[str]:
        return self._search(self._store.counters, prefix)

    def _search(self, search: Callable[..., Iterator[R]], *terms: object) -> Iterator[R]:
        self._catch_up()
        try:
            yield from search(*terms, self._clock.time())
        except StoreError as error:
            self._note_failure(error)
            raise

    async def off_loop(self, work: Callable[[], R]) -> R:
        """For ``work`` that uses this store."""
        if not self.shared:
            return work()
        self._require_no_stall()  # here too, as every thread may be waiting out its time-out
        result: R = await self._workers.arun(work)
        return result

    def flush(self, seconds: float) -> bool:
        """Whether the backlog is sent in time."""
        deadline = time.monotonic() + seconds
        while self._backlog and self._process == os.getpid():
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.002)
        return True

    def _catch_up(self) -> None:
        self._require_no_stall()
        if self._backlog:
            with self._sending_backlog:
                self._require_no_stall()
                self._send_backlog()

    def _require_no_stall(self) -> None:
        if self._process != os.getpid():
            self._start_afresh()
        if (stall := self._stall) is not None:
            raise StoreFailure(stall, find_out=not_applied, timed_out=True)

    def _send(self, transactions: Transactions) -> list[Outcome]:
        try:
            outcomes = self._store.transact(transactions, self._clock.time())
        except StoreError as error:
            self._note_failure(error)
            raise
        self._skip_until, self._stall = 0.0, None
        return outcomes

    def _note_failure(self, error: StoreError) -> None:
        self._skip_until = self._clock.now() + _SKIP_SECONDS
        # A store that fails at once holds no one up, so each caller may as well try it.
        self._stall = None if _is_down(error) else str(error)
        if self._stall is not None:
            self._start_thread()

    def _owe(self, request: "_Request", remedy: Remedy | None) -> None:
        was_sent = not request.withdraw()
        if remedy is not None and (was_sent or remedy(None)):
            self._add(_Owed(request.find_out, remedy))

    def _add(self, owed: _Owed, limit: int | None = None) -> None:
        if self._process != os.getpid():
            self._start_afresh()
        if len(self._backlog) < (limit or MAX_BACKLOG):
            self._backlog.append(owed)
            when_safe(self._wake)
        else:
            when_safe(_log_loss, 1, "too many are waiting")

    def _send_backlog(self) -> None:
        """Entries stay in it until they are sent, so that other requests wait their turn."""
        backlog = self._backlog
        while count := min(len(backlog), _BATCH):
            try:
                batch = [each for index in range(count) for each in _remedy_for(backlog[index])]
            except StoreFailure as failure:
                self._note_failure(failure)
                raise
            try:
                if batch:
                    self._send(batch)
            except StoreFailure as failure:
                backlog[count - 1] = _Owed(failure.find_out, resend(batch))
                count -= 1
                raise
            except BaseException as error:  # it may have been applied, so it cannot be sent again
                _log_loss(len(batch), _cause_of(error))
                if self._stall or not isinstance(error, Exception):
                    raise
            finally:
                for _ in range(count):
                    backlog.popleft()

    def _wake(self) -> None:
        if not self._start_thread():  # the process is exiting
            with suppress(StoreError):
                self._catch_up()

    def _start_thread(self) -> bool:
        if not self._has_thread.acquire(blocking=False):
            return True
        if not (has_started := start_thread(self._serve, "agentguard-backlog")):
            self._stall = None  # or nothing would end it
            self._has_thread.release()
        return has_started

    def _serve(self) -> None:
        deadline, pause = time.monotonic() + _GIVE_UP_SECONDS, 0.05
        try:
            while self._backlog or self._stall:
                started = time.monotonic()
                try:
                    if self._stall:
                        self._send([[Get("health")]])
                    self._catch_up()
                    deadline = time.monotonic() + _GIVE_UP_SECONDS
                except Exception as error:
                    if time.monotonic() > deadline or not threading.main_thread().is_alive():
                        self._give_up(error)
                    else:  # the time that it took to fail counts towards the pause
                        pause = min(pause * 2, 0.5)
                        time.sleep(max(started + pause - time.monotonic(), 0))
        finally:
            self._has_thread.release()
        if self._backlog or self._stall:  # it came as this thread was leaving
            self._start_thread()

    def _give_up(self, error: Exception) -> None:
        with suppress(StoreError), self._sending_backlog:
            if self._backlog:
                _log_loss(len(self._backlog), str(error))
            self._backlog.clear()
        self._stall = None


class _Request:
    """Transactions that a thread may be sending when their caller stops waiting."""

    def __init__(self, client: StoreClient, transactions: Transactions) -> None:
        self._client, self._transactions = client, transactions
        self._undecided = threading.Lock()
        """Whoever takes this first, the sender or the caller, decides whether it is sent."""
        self._in_flight = threading.Lock()
        self._find_out: FindOut = _cannot_tell

    def send(self) -> list[Outcome]:
        self._client._catch_up()
        with self._in_flight:
            if not self._undecided.acquire(blocking=False):
                return []
            try:
                outcomes = self._client._send(self._transactions)
            except StoreFailure as failure:
                self._find_out = failure.find_out
                raise
            self._find_out = partial(list, outcomes)
            return outcomes

    def withdraw(self) -> bool:
        """Returns False if it is too late for that."""
        if is_in_time := self._undecided.acquire(blocking=False):
            self._find_out = not_applied
        return is_in_time

    def find_out(self) -> list[Outcome] | None:
        with self._in_flight:
            self._client._require_no_stall()  # the wait for this lock may have been a time-out
            return self._find_out()


def _is_down(error: BaseException) -> bool:
    return isinstance(error, StoreError) and not getattr(error, "timed_out", False)


def _cannot_tell() -> None:
    raise StoreError("there is no telling whether it was applied")


def _remedy_for(owed: _Owed) -> Transactions:
    try:
        return owed.remedy(owed.find_out())
    except StoreFailure:
        raise
    except Exception as error:  # a guess could give back a claim that another call has made
        _log_loss(1, _cause_of(error))
        return ()


def _cause_of(error: BaseException) -> str:
    return str(error) if isinstance(error, StoreError) else type(error).__name__


def _log_loss(count: int, cause: str) -> None:
    import logging

    logging.getLogger("agentguard").error("agentguard.store_lost updates=%d (%s)", count, cause)
