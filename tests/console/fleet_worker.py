"""A worker: python fleet_worker.py STORE DB FILE. Each refund that runs is a line of FILE.

It carries out approved calls, and makes each call that it reads, as JSON, from its input.
"""

import json
import os
import sys
import threading
import time

import agentguard as ag

store, db, refunds = sys.argv[1:]
guard = ag.Guard("support", store=store, audit=db, capture_content=True)


@guard.tool(effect="read")
def get_order(order_id: int) -> str:
    if order_id < 0:
        raise ConnectionError("the warehouse is down")
    return "shipped"


@guard.tool(risk="dangerous")
def refund(order_id: int, amount: float) -> str:
    with open(refunds, "a") as file:
        file.write(f"{order_id} {amount}\n")
    return "refunded"


tools = guard.toolset([get_order, refund])


@guard.input
def answer(question: str, tool: str, arguments: dict[str, float]) -> str:
    result = tools.dispatch(tool, arguments)
    if not result.ok and result.violation.rule == "tool.error":
        raise RuntimeError("no answer")
    return result.value if result.ok else result.violation.rule


def run_approved():
    while True:
        tools.run_approved()
        time.sleep(0.05)


threading.Thread(target=run_approved, daemon=True).start()
for line in sys.stdin:
    session, *request = json.loads(line)
    try:
        with guard.run(session, principal=ag.Principal("customer-1", "north")):
            said = answer(*request)
    except RuntimeError as error:
        said = str(error)
    guard.flush()
    print(said, flush=True)
os._exit(0)  # without waiting for the other thread's request
