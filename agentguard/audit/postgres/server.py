"""The log's tables, in the schema ``agentguard`` of a PostgreSQL database."""

import itertools
import json
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from agentguard.audit.database import Database, DatabaseError, Record, Row
from agentguard.audit.locations import shown
from agentguard.audit.postgres.connection import cause, connect
from agentguard.audit.postgres.values import as_name, columns_of, converters_of, regex_of
from agentguard.audit.schema import FORMAT, INDEXES, TABLES, quoted
from agentguard.errors import ConfigError

_SCHEMA_LOCK = 0x61677264  # "agrd"
_FETCHED_AT_ONCE = 200
_SAMPLED_BYTES = 8 * 2**20
_ROW_OVERHEAD = 300
"""Bytes for a row's header and its entries in the indexes."""


class Postgres(Database):
    """Settings last for one transaction, so that a pooler can hand the session to others."""

    def __init__(self, url: str, seconds: float, *, patience: float | None = None) -> None:
        """``seconds`` is for connecting and for a lock, and ``patience`` for any one answer.

        Without ``patience``, ``seconds`` is for all that is done with the connection.
        """
        deadline = time.monotonic() + seconds
        self.name, self._url, self._cursors = shown(url), url, itertools.count()
        self._connection = connect(url, seconds)
        if patience is None:
            self._connection.deadline = deadline
        else:
            self._connection.patience = patience
        self._begin = (
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = agentguard; "
            "SET LOCAL jit = off; SET LOCAL work_mem = '64MB'; SET LOCAL extra_float_digits = 3; "
            # A little sooner than the deadline, so that the error names the lock.
            f"SET LOCAL lock_timeout = {math.ceil(seconds * 800)}; "
            f"SET LOCAL statement_timeout = {math.ceil((patience or seconds) * 1000)}"
        )

    def require_log(self, *, create: bool) -> None:
        """Raises ``ConfigError`` unless the database has a log that this release can read."""
        tables = self._tables()
        if create and not tables:
            with self.transaction():
                self.rows("SELECT pg_advisory_xact_lock(?)", [_SCHEMA_LOCK])
                if not self._tables():
                    self._create()
            tables = self._tables()
        if not tables:
            raise ConfigError(f"There is no audit log at {self.name}: no guard has written to it.")
        if "format" not in tables:
            raise ConfigError(f"{self.name} has other tables in the schema agentguard")
        if (version := self.rows("SELECT max(version) FROM format")[0][0]) > FORMAT:
            raise ConfigError(
                f"{self.name} has format {version}, and this release reads up to {FORMAT}"
            )

    def rows(self, statement: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return self._execute(statement, parameters).fetchall()

    def records(
        self, statement: str, parameters: Sequence[Any] = (), *, streamed: bool = False
    ) -> Iterator[Record]:
        if streamed:
            return self._stream(statement, parameters)
        cursor = self._execute(statement, parameters)
        names = [column.name for column in cursor.description or ()]
        return (dict(zip(names, row, strict=True)) for row in cursor.fetchall())

    def change(self, statement: str, parameters: Sequence[Any] = ()) -> int:
        return self._execute(statement, parameters).rowcount

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            # A worker that is frozen part way must not keep its locks from the others.
            self.change("SET LOCAL idle_in_transaction_session_timeout = '30s'")
            yield
            self.change("COMMIT")
        except BaseException:
            with suppress(DatabaseError):
                self.rest()
            raise

    def rest(self) -> None:
        """End the transaction that reading began, and with it any open stream."""
        if self._connection.info.transaction_status == TransactionStatus.INTRANS:
            self.change("ROLLBACK")

    def insert(self, kind: Any, rows: Sequence[Row], *, replace: bool = False) -> int:
        """As one JSON parameter, which is several times cheaper here than one for each value."""
        if not rows:
            return 0
        if replace:  # one statement may not change a row twice
            rows = list({row[0]: row for row in rows}.values())
        fitted = [self.fitted(kind, row) for row in rows]
        values = ", ".join(
            f"(r ->> {n})::{each}" for n, each in enumerate(columns_of(kind).values())
        )
        updates = ", ".join(f'"{name}" = excluded."{name}"' for name in kind._fields[1:])
        cursor = self._send(
            f"INSERT INTO {TABLES[kind]} ({quoted(kind._fields)}) SELECT {values} "
            "FROM jsonb_array_elements(?::jsonb) AS r "
            f"ON CONFLICT {f'(id) DO UPDATE SET {updates}' if replace else 'DO NOTHING'}",
            [json.dumps(fitted, ensure_ascii=False)],
        )
        return cursor.rowcount

    def fitted(self, kind: Any, row: Row) -> Sequence[Any]:
        return [fit(value) for fit, value in zip(converters_of(kind), row, strict=True)]

    def storable(self, value: Any) -> Any:
        return as_name(value) if isinstance(value, str) else value

    def matches(self, column: str, glob: str) -> tuple[str, str]:
        if not {*glob} & {*"*?["}:
            return f"{column} = ?", glob
        return f"{column} ~ ?", _Pattern(regex_of(self.storable(glob)))

    def unindexed(self, column: str) -> str:
        return column

    def floor(self, number: str) -> str:
        return f"CAST(floor({number}) AS bigint)"

    def joined(self, value: str) -> str:
        return f"string_agg(CAST({value} AS text), ',')"

    def has_events(self) -> bool:
        return True

    def require_whole(self) -> None:
        """It sees whatever was committed."""

    def complete_schema(self, *, with_indexes: bool) -> None:
        """No earlier release wrote to PostgreSQL."""

    def excess(self, most_bytes: float) -> float:
        """Files do not shrink when rows are deleted, so it is the live rows that are measured."""
        sizes = " + ".join(f"pg_total_relation_size('{table}')" for table in TABLES.values())
        if self.rows(f"SELECT {sizes}")[0][0] <= most_bytes:
            return 0
        in_use = 0.0
        for kind, table in TABLES.items():
            size = " + ".join(f'coalesce(pg_column_size("{name}"), 0)' for name in kind._fields)
            in_use += self._estimate(table, f"sum({size} + {_ROW_OVERHEAD})")
        return 1 - most_bytes / max(in_use, 1)

    def count(self, table: str) -> int:
        return round(self._estimate(table, "count(*)"))

    def delete_before(self, table: str, moment: float, most: int) -> int:
        # Every worker deletes, and none should wait for another.
        oldest = f"SELECT ctid FROM {table} WHERE started <= ? ORDER BY started LIMIT ?"
        return self.change(
            f"DELETE FROM {table} WHERE ctid = ANY(ARRAY({oldest} FOR UPDATE SKIP LOCKED))",
            [moment, most],
        )

    def free_space(self) -> None:
        """Autovacuum does that."""

    def close(self) -> None:
        with suppress(DatabaseError):
            self.rest()  # or the server logs a complaint
        self._connection.close()

    def _estimate(self, table: str, total: str) -> float:
        """Exact for a small table. Of a large one, it reads the same few pages each time."""
        size = int(self.rows(f"SELECT pg_relation_size('{table}')")[0][0])
        share = min(_SAMPLED_BYTES / max(size, 1), 1)
        sample = f"{table} TABLESAMPLE SYSTEM ({share * 100}) REPEATABLE (0)"
        return float(self.rows(f"SELECT {total} FROM {sample}")[0][0] or 0) / share

    def _tables(self) -> list[str]:
        query = "SELECT tablename::text FROM pg_tables WHERE schemaname = 'agentguard'"
        return [name for (name,) in self.rows(query)]

    def _create(self) -> None:
        if (encoding := self._connection.info.parameter_status("server_encoding")) != "UTF8":
            raise ConfigError(f"{self.name} has the encoding {encoding}, and the log needs UTF8")
        # IF NOT EXISTS would need the right to make a schema, even where one was made for us.
        if not self.rows("SELECT 1 FROM pg_namespace WHERE nspname = 'agentguard'"):
            self.change("CREATE SCHEMA agentguard")
        for kind, table in TABLES.items():
            # "C" sorts as SQLite does, and lets an index find the start of an id.
            columns = ", ".join(
                f'"{name}" {each}' + ' COLLATE "C"' * (each == "text")
                for name, each in columns_of(kind).items()
            )
            key = "id" if "id" in kind._fields else quoted(kind._fields)
            self.change(f"CREATE TABLE {table} ({columns}, PRIMARY KEY ({key}))")
        for name, definition in INDEXES.items():
            self.change(f"CREATE INDEX {name} ON {definition}")
        self.change(f"CREATE TABLE format AS SELECT {FORMAT} AS version")

    def _stream(self, statement: str, parameters: Sequence[Any]) -> Iterator[Record]:
        name = f"stream_{next(self._cursors)}"
        self.change(f"DECLARE {name} NO SCROLL CURSOR FOR {statement}", parameters)
        while records := list(self.records(f"FETCH {_FETCHED_AT_ONCE} FROM {name}")):
            yield from records
        self.change(f"CLOSE {name}")

    def _execute(self, statement: str, parameters: Sequence[Any]) -> psycopg.Cursor[Any]:
        fitted = [str(p) if isinstance(p, _Pattern) else self.storable(p) for p in parameters]
        return self._send(statement, fitted)

    def _send(self, statement: str, parameters: Sequence[Any]) -> psycopg.Cursor[Any]:
        connection = self._connection
        try:
            if connection.info.transaction_status == TransactionStatus.IDLE:
                connection.execute(self._begin)
            return connection.execute(statement.replace("%", "%%").replace("?", "%s"), parameters)
        except psycopg.Error as error:
            problem = cause(error, self._url)
        # Its state is not known, and a connection that failed is not used again.
        connection.close()
        raise DatabaseError(problem)


class _Pattern(str):
    """A regular expression, which must not be shortened as a name is."""
