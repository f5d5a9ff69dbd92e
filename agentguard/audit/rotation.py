"""Deleting the oldest records, a little at a time, so that no writer waits long for the log."""

import math
import time

from agentguard.audit.database import Database
from agentguard.audit.schema import TABLES
from agentguard.audit.settings import Audit

_MOST_AT_ONCE = 5_000
_MOST_STEPS = 10
_EVERY_SECONDS = 5.0
_EVERY_SHARE = 0.01
_ROW_BYTES = 500


class Rotation:
    """Measuring a log takes time, so it is done every few seconds, or after 1% of its size."""

    def __init__(self, settings: Audit) -> None:
        self._seconds, self._bytes = settings.max_days * 86_400, settings.max_mb * 2**20
        self._last_time = self._last_tick = -math.inf
        self._written = 0

    def before_batch(self, database: Database, now: float, rows: int, chars: int) -> None:
        """``now`` is by the guard's clock."""
        self._written += rows * _ROW_BYTES + chars
        passed = max(now - self._last_time, time.monotonic() - self._last_tick)
        if passed < _EVERY_SECONDS and self._written < self._bytes * _EVERY_SHARE:
            return
        try:
            self._rotate(database, now)
        finally:  # if it fails, the batch's next try goes without
            self._last_time, self._last_tick, self._written = now, time.monotonic(), 0

    def _rotate(self, database: Database, now: float) -> None:
        deleted = _delete_before(database, now - self._seconds)
        for _ in range(3):
            if (excess := database.excess(self._bytes)) <= 0:
                break
            if not (more := _delete_before(database, _cut(database, excess))):
                break
            deleted += more
        if deleted:
            database.free_space()


def _cut(database: Database, share: float) -> float:
    """A moment before which about ``share`` of the fullest table lies, and a little more."""
    sizes = {table: database.count(table) for table in ("runs", "steps", "violations")}
    table = max(sizes, key=sizes.__getitem__)
    extra = min(sizes[table] * 0.05, _MOST_AT_ONCE)
    count = min(int(sizes[table] * share + extra) + 1, _MOST_AT_ONCE * _MOST_STEPS)
    oldest = f"SELECT started FROM {table} ORDER BY started LIMIT ?"
    return float(database.rows(f"SELECT max(started) FROM ({oldest}) AS o", [count])[0][0] or 0)


def _delete_before(database: Database, moment: float) -> int:
    tables = [each for each in TABLES.values() if each != "events" or database.has_events()]
    deleted = 0
    for _ in range(_MOST_STEPS):
        with database.transaction():
            counts = [database.delete_before(t, moment, _MOST_AT_ONCE) for t in tables]
        deleted += sum(counts)
        if max(counts) < _MOST_AT_ONCE:
            break
    return deleted
