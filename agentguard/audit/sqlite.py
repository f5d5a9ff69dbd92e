"""A log in a SQLite file."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from agentguard.audit.database import Database, Record, Row
from agentguard.audit.schema import FORMAT, INDEXES, TABLES, EventRow, LossRow, quoted
from agentguard.errors import ConfigError
from agentguard.stores.forks import NO_FORK
from agentguard.stores.sqlite import create_private, use_write_ahead_log
from agentguard.text import encodable

APPLICATION_ID = 0x61677264  # "agrd"


class SqliteFile(Database):
    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self._connection, self.name = connection, name

    def rows(self, statement: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return self._execute(statement, parameters).fetchall()

    def records(
        self, statement: str, parameters: Sequence[Any] = (), *, streamed: bool = False
    ) -> Iterator[Record]:
        cursor = self._execute(statement, parameters)
        names = [column[0] for column in cursor.description]
        return (dict(zip(names, row, strict=True)) for row in cursor)

    def change(self, statement: str, parameters: Sequence[Any] = ()) -> int:
        return self._execute(statement, parameters).rowcount

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield

    def insert(self, kind: Any, rows: Sequence[Row], *, replace: bool = False) -> int:
        marks = ", ".join(f"?{number + 1}" for number in range(len(kind._fields)))
        verb = "REPLACE" if replace else "INSERT OR IGNORE"
        statement = f"{verb} INTO {TABLES[kind]} VALUES ({marks})"
        if kind is LossRow:  # the released table has no key
            statement = (
                f"INSERT INTO losses SELECT {marks} EXCEPT SELECT * FROM losses WHERE started = ?1"
            )
        before = self._connection.total_changes
        try:
            self._connection.executemany(statement, rows)
        except (UnicodeError, OverflowError, sqlite3.ProgrammingError, sqlite3.InterfaceError):
            # One value that SQLite cannot take must not block the queue for good.
            self._connection.executemany(statement, (self.fitted(kind, row) for row in rows))
        return self._connection.total_changes - before

    def fitted(self, kind: Any, row: Row) -> Sequence[Any]:
        return [*map(self.storable, row)]

    def storable(self, value: Any) -> Any:
        if isinstance(value, int) and abs(value) >= 2**63:
            return 2**63 - 1
        return value if value is None or isinstance(value, int | float) else encodable(str(value))

    def matches(self, column: str, glob: str) -> tuple[str, str]:
        return f"{column} GLOB ?", glob

    def unindexed(self, column: str) -> str:
        return f"+{column}"

    def floor(self, number: str) -> str:
        return f"CAST({number} AS INTEGER)"

    def joined(self, value: str) -> str:
        return f"group_concat({value})"

    def has_events(self) -> bool:
        return bool(self.rows("SELECT 1 FROM sqlite_master WHERE name = 'events'"))

    def require_whole(self) -> None:
        wal = Path(f"{self.name}-wal")  # which a file that was opened as immutable goes without
        if wal.exists() and wal.stat().st_size and self.rows("PRAGMA journal_mode") != [("wal",)]:
            raise ConfigError(
                f"The latest records are in {wal}, which cannot be read where it is. "
                "Copy both files to a folder that you can write to."
            )

    def complete_schema(self, *, with_indexes: bool) -> None:
        # Each takes the write lock only if it has work to do, and gives it up before the next.
        self.change(_table(EventRow))
        for name, definition in INDEXES.items() if with_indexes else ():
            self.change(f"CREATE INDEX IF NOT EXISTS {name} ON {definition}")

    def excess(self, most_bytes: float) -> float:
        query = """SELECT (page_count - freelist_count) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
        return 1 - most_bytes / int(self.rows(query)[0][0])

    def count(self, table: str) -> int:
        return int(self.rows(f"SELECT count(*) FROM {table}")[0][0])

    def delete_before(self, table: str, moment: float, most: int) -> int:
        oldest = f"SELECT rowid FROM {table} WHERE started <= ? ORDER BY started LIMIT ?"
        return self.change(f"DELETE FROM {table} WHERE rowid IN ({oldest})", [moment, most])

    def free_space(self) -> None:
        self._connection.executescript("PRAGMA incremental_vacuum")

    def close(self) -> None:
        self._connection.close()

    def _execute(self, statement: str, parameters: Sequence[Any]) -> sqlite3.Cursor:
        return self._connection.execute(statement, [*map(self.storable, parameters)])


@contextmanager
def writing(path: str, busy_seconds: float, *, durable: bool) -> Iterator[SqliteFile]:
    """Makes the log if it is not there. A ``durable`` transaction outlasts a power cut."""
    create_private(path)
    with (
        NO_FORK,
        closing(sqlite3.connect(path, timeout=busy_seconds, isolation_level=None)) as connection,
    ):
        database = SqliteFile(connection, path)
        if _is_blank(connection, path):
            os.chmod(path, 0o600)  # before there is a write-ahead log, which copies the mode
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            use_write_ahead_log(connection, busy_seconds)
            with database.transaction():
                if _is_blank(connection, path):
                    _create(database)
        connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        yield database


def existing(path: Path) -> SqliteFile:
    """A full or read-only disk has no room for SQLite's shared memory, so it may do without."""
    if not path.is_file():
        raise ConfigError(f"There is no audit log at {path}. Name one with --db.")
    uri, problem = path.absolute().as_uri(), sqlite3.OperationalError()
    for options, locking in (
        ("mode=rw", "NORMAL"),
        ("mode=rw", "EXCLUSIVE"),
        ("immutable=1", "NORMAL"),
    ):
        connection = sqlite3.connect(f"{uri}?{options}", uri=True, isolation_level=None)
        try:
            connection.execute(f"PRAGMA locking_mode = {locking}")
            if _is_blank(connection, str(path)):
                raise ConfigError(f"{path} is not an audit log: it is empty")
            connection.execute("PRAGMA cache_size = -32000")  # in kB, also for sorting
            return SqliteFile(connection, str(path))
        except BaseException as error:
            connection.close()
            if not isinstance(error, sqlite3.OperationalError) or "locked" in str(error):
                raise
            problem = error
    raise problem


def _create(database: SqliteFile) -> None:
    for kind in TABLES:
        database.change(_table(kind))
    database.complete_schema(with_indexes=True)
    database.change(f"PRAGMA application_id = {APPLICATION_ID}")
    database.change(f"PRAGMA user_version = {FORMAT}")


def _table(kind: Any) -> str:
    columns = quoted(kind._fields).replace('"id"', "id TEXT PRIMARY KEY")
    return f"CREATE TABLE IF NOT EXISTS {TABLES[kind]} ({columns})"


def _is_blank(connection: sqlite3.Connection, path: str) -> bool:
    """Raises ``ConfigError`` if the file is anything but blank or a log that can be read."""
    query = """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
        FROM pragma_application_id, pragma_user_version"""
    try:
        application, version, tables = connection.execute(query).fetchone()
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
            raise
        application, version, tables = None, 0, 1
    if tables and application != APPLICATION_ID:
        raise ConfigError(f"{path} is not an audit log. The log needs a file of its own.")
    if version > FORMAT:
        raise ConfigError(f"{path} has format {version}, and this release reads up to {FORMAT}")
    return not tables
