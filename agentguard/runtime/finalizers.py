"""Keeping locks and I/O out of finalisers.

The garbage collector can close a stream or a coroutine at any allocation, also while its thread
holds the lock of a store, the audit log or a span. So whatever a call does on its way out that
could wait goes through ``when_safe``, which in a finaliser leaves it to another thread.
"""

import _thread
import atexit
import gc
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from functools import cache, partial
from typing import Any


class _ThisThread(threading.local):
    start: object = None
    """The details of the last collection that this thread began."""
    dropping = 0
    """How many finalisers of ours it is inside."""


class _LatestPhase:
    """The details of the last collection to start or stop, under either name."""

    __slots__ = ("start",)
    start: object


_LatestPhase.stop = vars(_LatestPhase)["start"]  # type: ignore[attr-defined]


class _Postponed:
    def __init__(self) -> None:
        self.has_exited = False
        self.renew()

    def renew(self) -> None:
        self._queue: deque[Callable[[], object]] = deque()
        self._starting, self._draining = threading.Lock(), threading.Lock()

    def add(self, action: Callable[[], object]) -> None:
        self._queue.append(action)
        if self._starting.acquire(blocking=False):
            # Thread.start() itself takes locks, so a bare thread has to call it.
            self._try(_thread.start_new_thread, self._try, (self._start_thread,))

    def wait(self, seconds: float) -> bool:
        if not self._queue:
            return True
        done = threading.Event()
        self.add(done.set)
        return done.wait(seconds)

    def exit(self) -> None:
        """No thread can be started from here on, so later finalisers do their own work."""
        self.has_exited = True
        with self._draining:
            self._drain()

    def _try(self, start: Callable[..., object], *arguments: object) -> None:
        try:
            start(*arguments)
        except RuntimeError:  # there is no thread to be had, so the next action tries again
            self._starting.release()

    def _start_thread(self) -> None:
        threading.Thread(target=self._serve, name="agentguard-cleanup", daemon=False).start()

    def _serve(self) -> None:
        with self._draining:
            self._starting.release()
            self._drain()

    def _drain(self) -> None:
        while self._queue:
            with suppress(Exception):  # it has been recorded, and there is no caller to tell
                Context().run(self._queue[0])
            self._queue.popleft()


_thread_state, _latest, _postponed = _ThisThread(), _LatestPhase(), _Postponed()
_latest.start = object()


@cache
def watch_collector() -> None:
    """A finaliser of the application's may close a stream too, and only this can tell."""
    # Not a Python function: a Ctrl-C that came during the collection would be lost inside it.
    for each in (_thread_state, _latest):
        gc.callbacks.append(callback := partial(setattr, each))
        atexit.register(gc.callbacks.remove, callback)
    atexit.register(_postponed.exit)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_postponed.renew)


def in_finalizer() -> bool:
    state = _thread_state
    return (state.start is _latest.start or state.dropping > 0) and not _postponed.has_exited


@contextmanager
def finalizing() -> Iterator[None]:
    """Around what is done because the last reference to something is gone."""
    _thread_state.dropping += 1
    try:
        yield
    finally:
        _thread_state.dropping -= 1


def on_drop(owner: object, action: Callable[..., object], *arguments: object) -> Any:
    """``weakref.finalize``, for an action that must know that it runs in a finaliser."""
    return weakref.finalize(owner, finalizing()(action), *arguments)


def when_safe(action: Callable[..., object], *arguments: object) -> None:
    """Act now; or from a finaliser, in a moment, in order, and in an empty context."""
    if in_finalizer():
        _postponed.add(partial(action, *arguments))
    else:
        action(*arguments)


def locked(lock: Any, change: Callable[..., object], *arguments: object) -> None:
    """Change something in memory under ``lock``, which a finaliser does not wait for."""
    if not lock.acquire(blocking=False):
        if in_finalizer():
            _postponed.add(partial(locked, lock, change, *arguments))
            return
        lock.acquire()
    try:
        change(*arguments)
    finally:
        lock.release()


def finish_postponed(seconds: float) -> bool:
    """Whether all that finalisers have left so far is done in time."""
    return _postponed.wait(seconds)
