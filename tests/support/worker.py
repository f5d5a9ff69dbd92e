"""Workers: python worker.py COUNT JOB STORE FOLDER. Effects are lines of FOLDER/effects."""

import contextlib
import importlib
import multiprocessing
import os
import sys
import threading
from pathlib import Path

import agentguard as ag


def build(store, folder, clock=None, hang=False):
    budget = ag.Budget(tokens=100, per="day")
    guard = ag.Guard("fleet", store=store, clock=clock, loops=False, budget=budget)

    def effect(name):
        with (Path(folder) / "effects").open("a") as effects:
            effects.write(name + "\n")
        if hang:
            print("inside", flush=True)
            threading.Event().wait()
        return name

    def flaky(fails=False):
        if fails:
            raise ConnectionError
        return effect("flaky")

    return guard, {
        "budget": guard.tool(
            lambda: effect("budget"), name="budget", budget=ag.Budget(tool_calls=100, per="day")
        ),
        "approval": guard.tool(lambda: effect("approval"), name="approval", risk="dangerous"),
        "once": guard.tool(lambda: effect("once"), name="once", once=True),
        "breaker": guard.tool(flaky, effect="read", breaker=ag.Breaker(2, 3600)),
        "think": guard.decision(lambda: effect("think")),
    }


def work(start, job, store, folder, *flags):
    clock = None
    if "later" in flags:
        from agentguard.testing import FakeClock

        clock = FakeClock(ag.Clock().time() + 3601)
    guard, jobs = build(store, folder, clock, hang="hang" in flags)
    start()
    for _ in range(25):
        with guard.run("s"), contextlib.suppress(ag.GuardError):
            os.write(1, f"{jobs[job]()}\n".encode())  # in one piece, as the others write too
    guard.flush()


def race(count, *arguments):
    """Forks share the cost of the imports. Each builds its own guard, and all start together."""
    build("memory", None)
    if arguments[1].startswith("redis"):
        importlib.import_module("redis")
    processes = multiprocessing.get_context("fork" if hasattr(os, "fork") else "spawn")
    start = processes.Barrier(count, timeout=120).wait
    workers = [processes.Process(target=work, args=(start, *arguments)) for _ in range(count)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * count


if __name__ == "__main__":
    count, *arguments = sys.argv[1:]
    if count == "1":
        work(lambda: None, *arguments)
    else:
        race(int(count), *arguments)
