"""Real processes, started together, on a real SQLite file and a real Redis."""

import json
import subprocess
import sys

import pytest
from helpers import run_python, within

import agentguard as ag
from agentguard.controls.controls import Controls
from agentguard.stores.events import undelivered
from agentguard.testing import FakeClock

pytestmark = pytest.mark.heavy

WORKERS = """
import json, multiprocessing, os, sys
import agentguard as ag
from agentguard.controls.controls import Controls
from agentguard.errors import AlreadyDone
from agentguard.rules.actions.turns import Turn

def say(*words):
    os.write(1, (json.dumps(words) + "\\n").encode())

def work(together, store):
    guard = ag.Guard("shop", store=store)
    controls = Controls(guard._store, ag.Clock())
    actions = [(controls.approve, each.id) for each in controls.waiting()]
    actions += [(controls.reset_budget, each.id) for each in controls.budgets()]
    together()
    for action, item in actions:
        try:
            action(item, by="lee")
            say(action.__name__, item)
        except AlreadyDone:
            pass
    pay = guard.tool(lambda n: say("paid", n) or n, name="pay", risk="critical")
    Turn.take = lambda turn: True  # so that all go for each approval
    together()
    for result in guard.toolset([pay]).run_approved():
        say("result", result.value)

if __name__ == "__main__":
    processes = multiprocessing.get_context("fork" if hasattr(os, "fork") else "spawn")
    together = processes.Barrier(3, timeout=120).wait
    workers = [processes.Process(target=work, args=(together, sys.argv[1])) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert not any(worker.exitcode for worker in workers)
"""
DYING = """
import os, sys
import agentguard as ag

guard = ag.Guard("shop", store=sys.argv[1])
guard.toolset([guard.tool(lambda n: os._exit(9), name="pay", risk="critical")]).run_approved()
"""


@pytest.fixture
def clock():
    return FakeClock(ag.Clock().time())


@pytest.fixture
def guard(shared_store, clock):
    return ag.Guard("shop", store=shared_store, clock=clock)


@pytest.fixture
def pay(guard):
    return guard.tool(lambda n: "paid by the agent", name="pay", risk="critical")


def test_each_action_and_each_call_happens_once(shared_store, guard, pay, clock, tmp_path):
    requests = [within(guard, pay, n)[0].request.id for n in range(20)]
    within(guard, guard.tool(lambda: 1, name="t", budget=ag.Budget(tool_calls=1, per="day")))
    controls = Controls(guard._store, clock)
    (budget,) = controls.budgets()
    (tmp_path / "workers.py").write_text(WORKERS)
    said = run_python(tmp_path / "workers.py", shared_store).splitlines()
    assert sorted(map(json.loads, said)) == sorted(
        [
            *(["approve", each] for each in requests),
            *([what, n] for what in ("paid", "result") for n in range(20)),
            ["reset_budget", budget.id],
        ]
    )
    assert len(undelivered(controls.client)) == 21
    assert [within(guard, pay, n)[0] for n in range(20)] == [*range(20)]


def test_a_worker_that_dies_inside_leaves_an_unknown_write(shared_store, guard, pay, clock):
    guard.approve(within(guard, pay, 1)[0].request.id, by="lee")
    assert subprocess.run([sys.executable, "-c", DYING, shared_store]).returncode == 9
    clock.sleep(600)
    assert guard.toolset([pay]).run_approved() == []
    (write,) = guard.unknown_writes()
    refusal, _ = within(guard, pay, 1)
    assert (refusal.violation.rule, write.id in str(refusal)) == ("approval.repeat", True)
