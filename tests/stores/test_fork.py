"""A guard that was used before a fork, as under gunicorn --preload, works in the child."""

import asyncio
import multiprocessing
import os
import traceback

import pytest
from helpers import Script, run_python, seen

import agentguard as ag

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here"),
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded"),
]


def in_child(work):
    """What ``work`` returns in a forked process."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def main():
        try:
            theirs.send((work(), None))
        except BaseException:
            theirs.send((None, traceback.format_exc()))

    child = context.Process(target=main)
    child.start()
    theirs.close()
    try:
        assert ours.poll(60), "the child hangs"
        value, failure = ours.recv()
    finally:
        child.kill()
        child.join()
        ours.close()
    assert failure is None, failure
    return value


def outcome(guard, tool, *arguments):
    """The result, or the rule that refused it, or the type of the error."""
    with guard.run("session"):
        try:
            return tool(*arguments)
        except ag.GuardError as error:
            return error.violation.rule
        except ConnectionError as error:
            return type(error)


def test_a_timed_call_does_not_wait_for_the_parents_idle_thread(guard, either):
    tool = either(guard.tool(timeout=30))(lambda: os.getpid())
    assert outcome(guard, tool) == os.getpid()
    assert in_child(lambda: outcome(guard, tool) == os.getpid()) is True
    assert outcome(guard, tool) == os.getpid()


def test_the_child_times_out_and_is_not_charged_with_the_parents_hung_threads(guard, hang):
    tool = guard.tool(lambda: hang(), timeout=0.001)

    def step():
        with guard.run() as run, pytest.raises(ag.GuardTimeoutError):
            tool()
        return run.steps[0].outcome

    assert [step() for _ in range(33)] == ["unknown"] * 32 + ["refused"]
    assert (in_child(step), step()) == ("unknown", "refused")


def test_sync_tools_and_approvers_still_get_a_thread(clock):
    guard = ag.Guard(clock=clock, approver=lambda request: "ops")
    tools = guard.toolset([guard.tool(lambda n: n + 1, name="next", risk="critical")])

    def dispatch():
        with guard.run("session") as run:
            results = (
                tools.dispatch("next", {"n": 1}),
                asyncio.run(tools.adispatch("next", {"n": 2})),
            )
        return [each.value for each in results], seen(run)

    assert dispatch() == in_child(dispatch) == ([2, 3], [("approval.granted", "warned")] * 2)


def test_an_open_breaker_is_inherited_and_the_child_can_close_it(store, clock, either):
    guard, body = ag.Guard(store=store, clock=clock), Script(ConnectionError(), "up")
    tool = either(guard.tool(effect="read", breaker=ag.Breaker(1, 60)))(lambda: body())
    assert outcome(guard, tool) is ConnectionError

    def recover():
        early = outcome(guard, tool)
        clock.advance(60)
        return early, outcome(guard, tool), outcome(guard, tool)

    assert in_child(recover) == ("breaker.open", "up", "up")
    assert outcome(guard, tool) == ("breaker.open" if store == "memory" else "up")


def test_budgets_and_once_carry_on_and_a_shared_store_tells_the_parent(store, clock, either):
    guard, parent = ag.Guard(store=store, clock=clock), os.getpid()

    @either(guard.tool(once=True, budget=ag.Budget(tool_calls=2, per="day")))
    def pay(order: int) -> str:
        return "parent" if os.getpid() == parent else "child"

    def pay_all():
        return [outcome(guard, pay, order) for order in (1, 2, 3)]

    assert outcome(guard, pay, 1) == "parent"
    assert in_child(pay_all) == ["parent", "child", "budget.tool_calls"]
    assert pay_all() == ["parent", "parent" if store == "memory" else "child", "budget.tool_calls"]


def test_an_approval_that_the_child_used_is_gone_for_the_parent(shared_store, clock, either):
    guard = ag.Guard(store=shared_store, clock=clock)
    wipe = either(guard.tool(risk="critical"))(lambda: "wiped")
    assert outcome(guard, wipe) == "approval.required"
    guard.approve(guard.pending_approvals()[0].id, by="ops")
    assert in_child(lambda: outcome(guard, wipe)) == "wiped"
    assert outcome(guard, wipe) == "approval.required"


def test_children_do_not_repeat_each_others_ids(guard):
    key = guard.tool(lambda: ag.current_call().idempotency_key)

    def ids():
        with guard.run() as run:
            return run.trace_id, key()

    assert len({*ids(), *in_child(ids), *in_child(ids), *ids()}) == 8


DAEMON = """
import os, sys, agentguard as ag
guard = ag.Guard(store="sqlite:///guard.db")

@guard.tool(once=True)
def pay(order: int) -> None:
    print("paid", order, flush=True)

def request(order):
    with guard.run("s"):
        pay(order)

if sys.argv[1] == "again":
    request(3)
    sys.exit()
request(1)
(ready, tell), (gone, alive) = os.pipe(), os.pipe()
if os.fork():
    os.read(ready, 1)
    sys.exit()  # the parent leaves, as a daemon's does
os.close(alive)
request(2)
os.write(tell, b"x")
os.read(gone, 1)
request(3)
os._exit(0)  # as a multiprocessing worker does
"""


def test_a_childs_writes_to_sqlite_outlive_its_parent(tmp_path):
    assert run_python("-c", DAEMON, "first", cwd=tmp_path) == "paid 1\npaid 2\npaid 3\n"
    assert run_python("-c", DAEMON, "again", cwd=tmp_path) == ""
