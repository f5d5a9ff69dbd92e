"""What following a published policy costs a dispatch, and how soon two workers obey a change.

Both guards are on the same Redis and have the same settings. One has them from its code, and no
follower. The other has them from the store, and its thread reads that while the calls are timed.
"""

import logging
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

from overhead import dispatching, is_in_europe, small
from timing import microseconds, verdict

import agentguard as ag
from agentguard.clock import Clock
from agentguard.policy.revisions import Revisions
from agentguard.stores.client import StoreClient
from agentguard.stores.urls import open_store

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
from redis_server import RedisServer

POLICY = "budget: {tool_calls: 1000000000}\ntools: {small: {retry: 2, max_result_chars: 1000000}}"
CHANGES = 20


def dispatches(guard, **options):
    call = dispatching(guard, guard.tool(small, effect="read", before=is_in_europe, **options))

    def repeat(count):
        with guard.run() as run:
            for number in range(count):
                call(number, "eu")
        assert not run.violations

    return repeat


def cost(url):
    plain = ag.Guard("plain", store=url, budget=ag.Budget(tool_calls=10**9))
    plain._config.follower = None
    revisions(url, "following").apply(POLICY, by="benchmark")
    contenders = {
        "plain": dispatches(plain, retry=2, max_result_chars=10**6),
        "following": dispatches(ag.Guard("following", store=url)),
    }
    # A round has to be long enough to hold some of the thread's readings.
    return microseconds(contenders, 20_000)


def revisions(url, guard):
    return Revisions(StoreClient(open_store(url), Clock()), Clock(), guard)


def work(url, changes):
    """Says when the tool's state changes, calling it all the while."""
    logging.disable()
    guard, was_ok = ag.Guard("fleet", store=url), None
    tools = guard.toolset([guard.tool(small, effect="read")])
    while True:
        with guard.run():
            if (is_ok := tools.dispatch("small", {"order_id": 1}).ok) != was_ok:
                changes.put(time.time())
        was_ok = is_ok
        time.sleep(0.005)


def delays(url):
    changes, published = multiprocessing.Queue(), revisions(url, "fleet")
    workers = [multiprocessing.Process(target=work, args=(url, changes)) for _ in range(2)]
    try:
        for each in workers:
            each.start()
            changes.get(timeout=30)
        for number in range(CHANGES):
            time.sleep(number % 5 / 10)  # so that changes fall all over the threads' interval
            started = time.time()
            (published.enable if number % 2 else published.disable)("small", by="benchmark")
            yield max(changes.get(timeout=30) for _ in workers) - started
    finally:
        for each in workers:
            each.kill()


def main():
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder)) as server:
        slowest = max(delays(server.url))
        plain, following = cost(server.url).values()
    print(f"dispatch: {plain:.1f} µs, and {following:.1f} following ({following / plain:.3f})")
    print(f"the slowest of {CHANGES} changes reached both workers in {slowest:.2f} s")
    verdict(
        {
            "following adds under 5% to a dispatch": following / plain < 1.05,
            "every worker follows within 2 s": slowest < 2,
        }
    )


if __name__ == "__main__":
    main()
