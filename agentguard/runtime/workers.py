"""Threads for sync functions that must not hold up their caller."""

from __future__ import annotations

import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from agentguard.runtime.finalizers import locked

if TYPE_CHECKING:
    from queue import SimpleQueue

MAX_ABANDONED = 32
"""How many calls of one function may hang with no one waiting before new ones are refused."""
_IDLE_SECONDS = 5.0


def start_thread(work: Callable[[], object], name: str) -> bool:
    """One that Python waits for at exit, also in a worker process, which skips ``atexit``.

    Returns False if there can be none any more.
    """
    # It waits for those that a thread which it is waiting for starts, but not for atexit's.
    current, main = threading.current_thread(), threading.main_thread()
    if sys.is_finalizing() or (not main.is_alive() and (current is main or current.daemon)):
        return False
    try:
        threading.Thread(target=work, name=name, daemon=False).start()
    except RuntimeError:
        return False
    return True


class Job:
    __slots__ = ("abandoned", "error", "finished", "notify", "value", "work")

    def __init__(self, work: Callable[[], Any], notify: Callable[[], object]) -> None:
        self.work = work
        self.notify = notify
        self.finished = False
        self.abandoned = False
        self.value: Any = None
        self.error: BaseException | None = None

    def result(self) -> Any:
        error, self.error = self.error, None
        if error is not None:
            raise error
        return self.value


class Workers:
    """Reused daemon threads. An executor's would queue behind hung work, and block exit.

    Only past ``limit`` threads does work queue, and it is skipped if no one waits for it any more.
    """

    def __init__(self, name: str = "agentguard", limit: float = math.inf) -> None:
        self._name, self._limit = name, limit
        self._reset()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._lock = threading.RLock()  # a finaliser may make a guarded call
        self._idle: list[SimpleQueue[Job]] = []
        self._queued: deque[Job] = deque()
        self._threads = self._abandoned = 0

    @property
    def abandoned(self) -> int:
        """How many jobs are still running with no one waiting for them."""
        return self._abandoned if self._abandoned and self._process == os.getpid() else 0

    def run(self, work: Callable[[], Any], seconds: float) -> Job:
        """Wait for ``work`` at most ``seconds``. The job says whether it was abandoned."""
        done = threading.Lock()
        done.acquire()
        job = self._submit(work, done.release)
        try:
            done.acquire(timeout=min(seconds, threading.TIMEOUT_MAX))
        finally:
            self._leave(job)
        return job

    def start(self, work: Callable[[], Any]) -> None:
        self._submit(work, lambda: None)

    async def arun(self, work: Callable[[], Any]) -> Any:
        import asyncio

        loop, done = asyncio.get_running_loop(), asyncio.Event()

        def notify() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(done.set)

        job = self._submit(work, notify)
        try:
            await done.wait()
        finally:
            self._leave(job)
        return job.result()

    def _submit(self, work: Callable[[], Any], notify: Callable[[], object]) -> Job:
        if self._process != os.getpid():  # threads do not survive a fork
            self._reset()
        job = Job(work, notify)
        with self._lock:
            inbox = self._idle.pop() if self._idle else None
            if inbox is None and self._threads >= self._limit:
                self._queued.append(job)
                return job
            self._threads += inbox is None
        (inbox or self._start_thread()).put(job)
        return job

    def _start_thread(self) -> SimpleQueue[Job]:
        from queue import SimpleQueue

        inbox: SimpleQueue[Job] = SimpleQueue()
        name = self._name if self._limit == math.inf else f"{self._name}_{self._threads}"
        try:
            threading.Thread(target=self._serve, args=[inbox], name=name, daemon=True).start()
        except RuntimeError:
            with self._lock:
                self._threads -= 1
            raise
        return inbox

    def _leave(self, job: Job) -> None:
        if not job.finished:
            locked(self._lock, self._abandon, job)

    def _abandon(self, job: Job) -> None:
        if not job.finished:
            job.abandoned = True
            self._abandoned += 1

    def _serve(self, inbox: SimpleQueue[Job]) -> None:
        from queue import Empty

        while True:
            try:
                job = inbox.get(timeout=_IDLE_SECONDS)
            except Empty:
                with self._lock:
                    if inbox in self._idle:
                        self._idle.remove(inbox)
                        self._threads -= 1
                        return
                continue
            try:
                job.value = job.work()
            except BaseException as error:
                job.error = error
            with self._lock:
                job.finished = True
                self._abandoned -= job.abandoned
                self._take_next(inbox)
            job.notify()
            del job  # an idle thread should keep no result alive

    def _take_next(self, inbox: SimpleQueue[Job]) -> None:
        while self._queued:
            if not (job := self._queued.popleft()).abandoned:
                inbox.put(job)
                return
            self._abandoned -= 1
        self._idle.append(inbox)
