"""What the guard costs a process: its import, a long run, and a million sessions."""

import compileall
import gc
import os
import subprocess
import sys
import tracemalloc
from statistics import median

import psutil
from timing import microseconds, verdict

import agentguard as ag

PYDANTIC = """
from pydantic import BaseModel
class Order(BaseModel):
    order_id: int
"""
OURS = """
import agentguard as ag
guard = ag.Guard()
@guard.tool(effect="read")
def get_order(order_id: int) -> str:
    return "shipped"
with guard.run():
    get_order(1)
"""

guard = ag.Guard("bench", budget=ag.Budget(tool_calls=10**9))


@guard.tool(effect="read", retry=2, breaker=True)
def get_order(order_id: int) -> str:
    return "shipped"


def import_ratio():
    """By the CPU clock of a new interpreter, from after its own start-up."""
    compileall.compile_dir(os.path.dirname(ag.__file__), quiet=1)

    def seconds(program):
        timed = f"import time; t = time.process_time()\n{program}\nprint(time.process_time() - t)"
        return float(subprocess.check_output([sys.executable, "-c", timed]))

    return median(seconds(OURS) / seconds(PYDANTIC) for _ in range(21))


def runs_of(steps):
    def work(calls):
        for _ in range(calls // steps):
            with guard.run() as run:
                for number in range(steps):
                    get_order(number)
        return run

    return work


def kilobytes_held(steps):
    tracemalloc.start()
    run = runs_of(steps)(steps)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert run.usage.tool_calls == steps
    return held / 1024


def resident_megabytes():
    """After each tenth of a million runs."""
    for tenth in range(10):
        for number in range(100_000):
            with guard.run(f"session-{tenth}-{number}"):
                get_order(number)
        gc.collect()
        yield psutil.Process().memory_info().rss / 2**20


def main():
    imported = import_ratio()
    print(f"import and one call: {imported:.2f} times pydantic and one model")
    short, long = microseconds({n: runs_of(n) for n in (1_000, 10_000)}, 10_000).values()
    held = [kilobytes_held(steps) for steps in (10_000, 100_000)]
    print(f"a step in a run of 10,000: {long / short:.2f} times one in a run of 1,000")
    print(f"held by a run of 10,000 steps: {held[0]:.0f} kB; of 100,000: {held[1]:.0f} kB")
    warm, *_, last = resident_megabytes()
    print(f"resident after 100,000 sessions: {warm:.1f} MB; after a million: {last:.1f} MB")
    verdict(
        {
            "import: at most 1.8 times": imported <= 1.8,
            "a long run costs the same per step": long / short <= 1.1,
            "a long run holds bounded memory": held[1] <= 1.2 * held[0],
            "memory is flat over a million sessions": last - warm < 2,
        }
    )


if __name__ == "__main__":
    main()
