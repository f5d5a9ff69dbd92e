"""What auditing costs a call's own thread, and how long a look-up takes in a million steps."""

import random
import tempfile
import time
from pathlib import Path

from timing import verdict

import agentguard as ag
from agentguard.audit.reader import open_log

STEPS, STEPS_PER_RUN, CALLS = 1_000_000, 10, 2_000


def get_order(order_id: int) -> str:
    return "shipped"


def own_thread_microseconds(guards):
    """By the thread's CPU clock, with the writer at work beside it."""
    best = dict.fromkeys(guards, float("inf"))
    for _ in range(25):
        for name, guard in guards.items():
            tool = guard.tool(get_order, effect="read")
            started = time.thread_time()
            for _ in range(CALLS // STEPS_PER_RUN):
                with guard.run("session"):
                    for number in range(STEPS_PER_RUN):
                        tool(number)
            best[name] = min(best[name], (time.thread_time() - started) / CALLS * 1e6)
            guard.flush()
    return best


def slowest_lookup_ms(path):
    guard, traces = ag.Guard(audit=path), []
    tool = guard.tool(get_order, effect="read")
    for count in range(STEPS // STEPS_PER_RUN):
        with guard.run(f"session-{count}") as run:
            for number in range(STEPS_PER_RUN):
                tool(number)
        traces.append(run.trace_id)
        assert count % 1_000 or guard.flush(60)
    assert guard.flush(60)
    slowest = 0.0
    for trace in random.Random(0).sample(traces, 200):
        started = time.perf_counter()
        with open_log(path) as log:
            assert len(log.find(trace)[1]["steps"]) == STEPS_PER_RUN
        slowest = max(slowest, time.perf_counter() - started)
    return slowest * 1000


def main():
    with tempfile.TemporaryDirectory() as folder:
        guards = {
            "no audit": ag.Guard(),
            "audit": ag.Guard(audit=Path(folder, "plain.db")),
            "audit with content": ag.Guard(audit=Path(folder, "content.db"), capture_content=True),
        }
        costs = own_thread_microseconds(guards)
        for name, cost in costs.items():
            print(f"{name:20}{cost:6.1f} µs per call, {cost - costs['no audit']:+.1f}")
        lookup = slowest_lookup_ms(path := Path(folder, "million.db"))
        print(f"slowest of 200 look-ups: {lookup:.1f} ms, in {path.stat().st_size / 2**20:.0f} MB")
    verdict(
        {
            "auditing adds under 15 µs": costs["audit"] - costs["no audit"] < 15,
            "a look-up by trace takes under 50 ms": lookup < 50,
        }
    )


if __name__ == "__main__":
    main()
