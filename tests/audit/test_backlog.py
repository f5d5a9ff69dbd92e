"""Callers that are faster than the audit log's writer."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import agentguard as ag


@pytest.fixture
def db(tmp_path):
    return tmp_path / "audit.db"


@pytest.fixture
def guard(db):
    return ag.Guard(audit=ag.Audit(db, queue=5))


def counts(db):
    with closing(sqlite3.connect(db)) as connection:
        return [
            connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
            for table in ("runs WHERE outcome = 'ok'", "steps", "violations", "losses")
        ]


def test_a_full_queue_slows_threads_and_loses_nothing(guard, db):
    save = guard.tool(lambda n: n, risk="warning")

    def job(n):
        with guard.run():
            save(n)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(job, range(200)))
    assert counts(db)[1] > 150, "the callers were not slowed"
    assert (guard.flush(), counts(db)) == (True, [200, 200, 200, 0])


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_full_queue_slows_tasks_and_loses_nothing(guard, db, is_async):
    async def save(n):
        return n

    save = guard.tool(save if is_async else lambda n: n)

    async def job():
        async with guard.run():
            for n in range(40):
                _ = await save(n) if is_async else save(n)

    await asyncio.gather(*(job() for _ in range(5)))
    assert not is_async or counts(db)[1] > 150, "the callers were not slowed"
    assert (guard.flush(), counts(db)) == (True, [5, 200, 0, 0])


async def test_a_call_that_is_cancelled_while_it_waits_for_room_has_not_run(guard, db):
    saved = []

    @guard.tool
    async def save(n):
        saved.append(n)

    with closing(sqlite3.connect(db)) as other, guard.run():
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(TimeoutError):  # noqa: PT012
            async with asyncio.timeout(0):
                for n in range(100):
                    await save(n)
    assert (guard.flush(), counts(db)) == (True, [1, len(saved), 0, 0])


def test_a_flush_does_not_wait_past_its_time_for_the_writer(guard, db):
    with closing(sqlite3.connect(db)) as other:
        other.execute("BEGIN IMMEDIATE")
        guard.input(lambda question: "ok")("hi")
        assert not any(guard.flush(0.001) for _ in range(300))  # 2 s each would be too long
    assert (guard.flush(), counts(db)) == (True, [1, 1, 0, 0])
