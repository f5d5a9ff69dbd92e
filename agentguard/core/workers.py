"""Threads for sync functions that must not hold up their caller."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from queue import SimpleQueue

_IDLE_SECONDS = 30.0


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
    """Reused daemon threads. An executor's would queue behind hung work, and block exit."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._idle: list[SimpleQueue[Job]] = []
        self._abandoned = 0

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
        with self._lock:
            inbox = self._idle.pop() if self._idle else None
        if inbox is None:
            from queue import SimpleQueue

            inbox = SimpleQueue()
            threading.Thread(
                target=self._serve, args=[inbox], name="agentguard", daemon=True
            ).start()
        inbox.put(job := Job(work, notify))
        return job

    def _leave(self, job: Job) -> None:
        if job.finished:
            return
        with self._lock:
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
                        return
                continue
            try:
                job.value = job.work()
            except BaseException as error:
                job.error = error
            with self._lock:
                job.finished = True
                self._abandoned -= job.abandoned
                self._idle.append(inbox)
            job.notify()
            del job  # an idle thread should keep no result alive
