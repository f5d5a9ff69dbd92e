"""What auditing costs a call's thread and the writer, and a look-up in a million steps."""

import json
import random
import sqlite3
import tempfile
import time
from contextlib import closing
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


def large_results(size=96_000):
    """Each is about ``size`` bytes, the rows as JSON."""
    rows = [
        {"id": n, "name": f"Customer {n}", "city": "Leeds", "note": f"shipped, ref {n * 7919}"}
        for n in range(size // 85)
    ]
    prose = "The order was shipped on Monday to the warehouse, ref 12345. "
    chinese = "订单已于周一发往仓库，请注意查收，编号12345。"
    return {
        "prose": prose * (size // len(prose)),
        "Chinese": chinese * (size // len(chinese.encode())),
        "JSON text": json.dumps(rows),
        "rows of dicts": rows,
        "rows, one with a password": [*rows, {"password": "open sesame"}],
    }


def writer_ms(folder, result, calls=5):
    """The writer's CPU time for one step, and that of storing the same JSON unredacted."""
    guard = ag.Guard(audit=Path(folder, "large.db"), capture_content=True)
    tool = guard.tool(lambda: result, name="look", effect="read")
    content = {"attempts": [{"result": result}], "result": result}
    ours = plain = float("inf")
    with closing(sqlite3.connect(Path(folder, "unredacted.db"))) as peer:
        peer.execute("CREATE TABLE IF NOT EXISTS steps (content)")
        for _ in range(15):
            started, own = time.process_time(), time.thread_time()
            for _ in range(calls):
                with guard.run():
                    tool()
            in_calls = time.thread_time() - own  # flush may write on this thread too
            assert guard.flush(60)
            ours = min(ours, time.process_time() - started - in_calls)
            started = time.thread_time()
            with peer:
                for _ in range(calls):
                    row = [json.dumps(content, ensure_ascii=False)]
                    peer.execute("INSERT INTO steps VALUES (?)", row)
            plain = min(plain, time.thread_time() - started)
    return ours / calls * 1000, plain / calls * 1000


def writer_targets(folder):
    targets = {}
    for name, result in large_results().items():
        ours, plain = writer_ms(folder, result)
        claim = f"96 kB, {name}: {ours:.1f} ms, {ours / plain:.1f} times unredacted; under 15 ms"
        targets[claim] = ours < 15
    return targets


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
        writer = writer_targets(folder)
        lookup = slowest_lookup_ms(path := Path(folder, "million.db"))
        print(f"slowest of 200 look-ups: {lookup:.1f} ms, in {path.stat().st_size / 2**20:.0f} MB")
    verdict(
        {
            "auditing adds under 15 µs": costs["audit"] - costs["no audit"] < 15,
            "a look-up by trace takes under 50 ms": lookup < 50,
            **writer,
        }
    )


if __name__ == "__main__":
    main()
