"""Deleting the oldest records, a little at a time, so that no writer waits long for the file."""

import sqlite3

from agentguard.audit.settings import Audit

_TABLES = ("runs", "steps", "violations", "losses", "writers")
_MOST_AT_ONCE = 5_000


def rotate(connection: sqlite3.Connection, settings: Audit, now: float) -> None:
    deleted = _delete_before(connection, now - settings.max_days * 86_400)
    for _ in range(10):
        if (excess := 1 - settings.max_mb * 2**20 / _bytes_in_use(connection)) <= 0:
            break
        if not (more := _delete_before(connection, _cut(connection, excess))):
            break
        deleted += more
    if deleted:
        connection.executescript("PRAGMA incremental_vacuum")


def _bytes_in_use(connection: sqlite3.Connection) -> int:
    query = """SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
    return int(connection.execute(query).fetchone()[0])


def _cut(connection: sqlite3.Connection, share: float) -> float:
    """A moment before which about ``share`` of the fullest table lies, and a little more."""
    sizes = {
        table: connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
        for table in ("runs", "steps", "violations")
    }
    table = max(sizes, key=sizes.__getitem__)
    offset = min(int(sizes[table] * (share + 0.05)), sizes[table] - 1, _MOST_AT_ONCE)
    query = f"SELECT started FROM {table} ORDER BY started LIMIT 1 OFFSET ?"
    return float((connection.execute(query, [offset]).fetchone() or [0])[0])


def _delete_before(connection: sqlite3.Connection, moment: float) -> int:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        return sum(
            connection.execute(
                f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} "
                f"WHERE started <= ? ORDER BY started LIMIT {_MOST_AT_ONCE})",
                [moment],
            ).rowcount
            for table in _TABLES
        )
