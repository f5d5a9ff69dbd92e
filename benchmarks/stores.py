"""What each store adds to a call. It starts its own redis-server, on a free loopback port."""

import itertools
import sys
import tempfile
from pathlib import Path

from timing import microseconds, verdict

import agentguard as ag

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "support"))

from redis_server import RedisServer

DAILY = ag.Budget(tool_calls=10**9, per="day")
CASES = {
    "read, breaker": {"effect": "read", "breaker": True},
    "read, breaker, budget": {"effect": "read", "breaker": True, "budget": DAILY},
    "write, breaker, budget, once": {"breaker": True, "budget": DAILY, "once": True},
}
NUMBERS = itertools.count()


def caller(store, options):
    guard = ag.Guard("bench", store=store, budget=ag.Budget(tool_calls=10**9))
    tool = guard.tool(lambda number: number, name="tool", **options)

    def repeat(calls):
        with guard.run("session") as run:
            for number in itertools.islice(NUMBERS, calls):
                tool(number)
        assert not run.violations

    return repeat


def main(folder, server):
    stores = {"memory": "memory", "SQLite": f"sqlite:///{folder}/guard.db", "Redis": server.url}
    server.client.config_set("appendfsync", "everysec")
    columns = "".join(f"{name:>9}" for name in stores)
    print(f"{'µs per call':30}{columns}{'PING':>7}{'round trips':>13}")
    most = 0
    for name, options in CASES.items():
        callers = {label: caller(url, options) for label, url in stores.items()}
        ping = {"PING": lambda calls: [server.client.ping() for _ in range(calls)]}
        *took, pinged = microseconds(callers | ping, 100).values()
        before = server.client.info("stats")["total_writes_processed"]  # each is one reply
        callers["Redis"](100)
        trips = (server.client.info("stats")["total_writes_processed"] - before - 1) / 100
        most = max(most, trips)
        print(f"{name:30}{''.join(f'{each:9.0f}' for each in took)}{pinged:7.0f}{trips:13.1f}")
    verdict({"Redis adds at most two round trips to a call": most <= 2})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, RedisServer(scratch) as redis_server:
        main(scratch, redis_server)
