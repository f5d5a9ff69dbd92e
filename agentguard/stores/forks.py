"""No SQLite connection may be open across a fork.

The child would inherit SQLite's notes on its locks, but not the locks. It then finds the file
locked for good, or has its writes deleted by a parent that believes itself the last to leave.
"""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING
from weakref import WeakSet

if TYPE_CHECKING:
    import sqlite3

_LONGEST_WAIT = 15.0


class Kept:
    """A connection that stays open between uses, until a fork closes it."""

    connection: sqlite3.Connection | None = None

    def close(self) -> None:
        connection, self.connection = self.connection, None
        if connection is not None:
            connection.close()

    __del__ = close


class _ForkGate:
    """Use a connection only inside this block. A fork waits until no one is."""

    def __init__(self) -> None:
        self._renew()
        self._first_use = threading.Lock()

    def __enter__(self) -> None:
        # Not at import, so that a process which uses no SQLite gets no hook.
        if self._first_use.acquire(blocking=False) and hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._shut, after_in_parent=self._reopen, after_in_child=self._renew
            )
        with self._door, self._changed:
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._inside -= 1
            self._changed.notify_all()

    def _renew(self) -> None:
        self._door, self._changed, self._inside = threading.Lock(), threading.Condition(), 0
        self.kept: WeakSet[Kept] = WeakSet()

    def _shut(self) -> None:
        self._door.acquire()
        with self._changed:
            if self._changed.wait_for(lambda: not self._inside, _LONGEST_WAIT):
                for each in list(self.kept):
                    each.close()

    def _reopen(self) -> None:
        self._door.release()


NO_FORK = _ForkGate()
