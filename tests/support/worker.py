"""One worker process: python worker.py JOB STORE FOLDER. Effects are lines of FOLDER/effects."""

import contextlib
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


if __name__ == "__main__":
    job, store, folder, *flags = sys.argv[1:]
    clock = None
    if "later" in flags:
        from agentguard.testing import FakeClock

        clock = FakeClock(ag.Clock().time() + 3601)
    guard, jobs = build(store, folder, clock, hang="hang" in flags)
    print("ready", flush=True)
    sys.stdin.readline()
    for _ in range(25):
        with guard.run("s"), contextlib.suppress(ag.GuardError):
            print(jobs[job]())
