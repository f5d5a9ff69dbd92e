"""Opening the log for writing, and making it if it is not there."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from agentguard.audit.schema import SCHEMA, is_blank
from agentguard.stores.sqlite import use_write_ahead_log


class _ForkGate:
    """A child that inherits an open connection finds the file locked for good, so a fork waits."""

    def __init__(self) -> None:
        self._renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._shut,
                after_in_parent=lambda: self._door.release(),
                after_in_child=self._renew,
            )

    def _renew(self) -> None:
        self._door, self._changed, self._inside = threading.Lock(), threading.Condition(), 0

    def __enter__(self) -> None:
        with self._door, self._changed:
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._inside -= 1
            self._changed.notify_all()

    def _shut(self) -> None:
        self._door.acquire()
        with self._changed:
            self._changed.wait_for(lambda: not self._inside, timeout=10)


_NO_FORK = _ForkGate()


@contextmanager
def writing(path: str, busy_seconds: float) -> Iterator[sqlite3.Connection]:
    # An existing file is not opened here: closing a descriptor drops the process's locks on it.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    with (
        _NO_FORK,
        closing(sqlite3.connect(path, timeout=busy_seconds, isolation_level=None)) as connection,
    ):
        if is_blank(connection, path):
            os.chmod(path, 0o600)  # before there is a write-ahead log, which copies the mode
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            use_write_ahead_log(connection, busy_seconds)
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                for statement in SCHEMA if is_blank(connection, path) else ():
                    connection.execute(statement)
        yield connection
