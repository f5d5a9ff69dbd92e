"""A store for the workers on one host. Only a guard that uses it pays for importing sqlite3."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from agentguard.errors import StoreError
from agentguard.stores.base import (
    FORMAT,
    Outcome,
    Store,
    StoreFailure,
    StoreLock,
    Transactions,
    not_applied,
)
from agentguard.stores.forks import NO_FORK, Kept
from agentguard.stores.table import apply_transaction

if TYPE_CHECKING:
    import sqlite3

BUSY_SECONDS = 10.0
_SWEEP_EVERY = 256
_PAGE = 100
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS agentguard_entries (
    key TEXT PRIMARY KEY, value TEXT NOT NULL, until REAL NOT NULL);
CREATE INDEX IF NOT EXISTS agentguard_expiry ON agentguard_entries (until);
CREATE TABLE IF NOT EXISTS agentguard_format (version INTEGER NOT NULL);
INSERT INTO agentguard_format SELECT {FORMAT} WHERE NOT EXISTS (SELECT * FROM agentguard_format);
COMMIT;
"""


class SqliteStore(Store):
    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)
        self._connections: dict[int, tuple[StoreLock, Kept]] = {}
        """By process, since a fork may find the lock held."""
        self._transactions = 0
        self._timeouts = 0

    def transact(self, transactions: Transactions, now: float) -> list[Outcome]:
        with self._connection() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            if self._transactions % _SWEEP_EVERY == 0:
                connection.execute(
                    "DELETE FROM agentguard_entries WHERE key IN "
                    "(SELECT key FROM agentguard_entries WHERE until <= ? LIMIT 4096)",
                    [now],
                )
            self._transactions += 1
            return [apply_transaction(_Rows(connection), each, now) for each in transactions]

    def scan(self, prefix: str, now: float) -> Iterator[tuple[str, str]]:
        return self.find(prefix, ("",), now)

    def find(self, prefix: str, starts: tuple[str, ...], now: float) -> Iterator[tuple[str, str]]:
        """A page of keys at a time, so that calls get their turn in between."""
        is_wanted = " OR ".join(f"substr(value, 1, {len(start)}) = ?" for start in starts)
        query = f"""SELECT key, CASE WHEN until > ? AND ({is_wanted}) THEN value END
            FROM agentguard_entries WHERE key >= ? AND key < ? ORDER BY key LIMIT {_PAGE}"""
        first, end = prefix, prefix + "\U0010ffff"
        while True:
            with self._connection() as connection:
                rows = connection.execute(query, (now, *starts, first, end)).fetchall()
            yield from (row for row in rows if row[1] is not None)
            if len(rows) < _PAGE:
                return
            first = rows[-1][0] + "\x01"

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        import sqlite3

        lock, kept = self._connections.setdefault(os.getpid(), (StoreLock(self.path), Kept()))
        timeouts = self._timeouts
        with lock:
            if self._timeouts != timeouts:  # this thread has been waiting behind that one
                message = f"{self.path}: database is locked"
                raise StoreFailure(message, find_out=not_applied, timed_out=True)
            try:
                with NO_FORK:
                    if kept.connection is None:
                        kept.connection = self._open()
                        NO_FORK.kept.add(kept)
                    yield kept.connection
            except (sqlite3.Error, OSError) as error:
                is_busy = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
                self._timeouts += is_busy
                message = f"{self.path}: {getattr(error, 'strerror', error)}"
                raise StoreFailure(message, find_out=not_applied, timed_out=is_busy) from error

    def _open(self) -> sqlite3.Connection:
        import sqlite3

        create_private(self.path)  # it holds arguments and results
        connection = sqlite3.connect(
            self.path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            use_write_ahead_log(connection, BUSY_SECONDS)
            connection.execute("PRAGMA synchronous = FULL")  # a claim must survive a power cut
            connection.executescript(_SCHEMA)
            (version,) = connection.execute("SELECT version FROM agentguard_format").fetchone()
            if version != FORMAT:
                raise StoreError(f"{self.path} has format {version}; this release reads {FORMAT}")
        except BaseException:
            connection.close()
            raise
        return connection


class _Rows:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute

    def get(self, key: str, now: float) -> str | None:
        query = "SELECT value FROM agentguard_entries WHERE key = ? AND until > ?"
        row = self._execute(query, (key, now)).fetchone()
        return None if row is None else str(row[0])

    def put(self, key: str, value: str, until: float) -> None:
        self._execute("REPLACE INTO agentguard_entries VALUES (?, ?, ?)", (key, value, until))

    def delete(self, key: str) -> None:
        self._execute("DELETE FROM agentguard_entries WHERE key = ?", [key])


def create_private(path: str) -> None:
    # An existing file is not opened: closing any descriptor would drop SQLite's locks on it.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))


def use_write_ahead_log(connection: sqlite3.Connection, seconds: float) -> None:
    import sqlite3

    # Workers that start together race to switch, and SQLite does not wait for that lock itself.
    deadline = time.monotonic() + seconds
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
