"""Opening the log for writing, and making it if it is not there."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from agentguard.audit.schema import SCHEMA, is_blank
from agentguard.stores.forks import NO_FORK
from agentguard.stores.sqlite import create_private, use_write_ahead_log


@contextmanager
def writing(path: str, busy_seconds: float) -> Iterator[sqlite3.Connection]:
    create_private(path)
    with (
        NO_FORK,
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
