"""What the history and the grounding rules add, here and in another checkout, in the same run.

grounding_cost.py OTHER_CHECKOUT
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from timing import verdict

ANSWER = (
    "I have refunded order ORD-{0} in full. The money goes back to the card that you paid with, "
    "and should arrive within five working days. Is there anything else that I can help you with?"
)
FIRST = 200_000


def order(number):
    """About 1 kB."""
    lines = [
        {"sku": f"SKU-{number}{n}", "name": "A fountain pen, blue", "price": 9.5} for n in range(14)
    ]
    return {"order_id": f"ORD-{number}", "status": "delivered", "lines": lines}


def one_run(reads, rounds):
    """Seconds for each read, and then for each write and each answer about what was read."""
    import agentguard as ag

    guard = ag.Guard("bench", budget=ag.Budget(tool_calls=10**9))
    results = [order(FIRST + n) for n in range(reads)]

    @guard.tool(effect="read")
    def get_order(order_id: str) -> dict:
        return results[int(order_id[4:]) - FIRST]

    @guard.tool(effect="write")
    def refund(order_id: str, amount: float) -> str:
        return "refunded"

    answer = guard.output(lambda number: ANSWER.format(number))
    tools, times = guard.toolset([get_order, refund]), {"read": [], "write": [], "answer": []}

    def timed(kind, function, *arguments):
        started = time.perf_counter()
        function(*arguments)
        times[kind].append(time.perf_counter() - started)

    with guard.run() as run:
        for number in range(FIRST, FIRST + reads):
            timed("read", tools.dispatch, "get_order", f'{{"order_id": "ORD-{number}"}}')
        for number in range(FIRST, FIRST + rounds):
            timed("write", tools.dispatch, "refund", f'{{"order_id": "ORD-{number}", "amount": 9}}')
            timed("answer", answer, number)
    assert not run.violations
    return times


def measure():
    """In µs. The best of several runs counts."""
    runs = [one_run(50, 20) for _ in range(30)]
    figures = {kind: min(sum(r[kind]) / len(r[kind]) for r in runs) for kind in runs[0]}
    figures["the first write"] = min(each["write"][0] for each in runs)
    for length in (100, 1000):
        totals = (sum(map(sum, one_run(length, length).values())) for _ in range(3))
        figures[f"a step of {length}"] = min(totals) / length
    return {name: seconds * 1e6 for name, seconds in figures.items()}


def measured_in(checkout):
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    command = [sys.executable, __file__, "--measure"]
    return json.loads(
        subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
    )


def main(other):
    checkouts = Path(__file__).parents[1], other
    rounds = [[measured_in(each) for each in checkouts] for _ in range(3)]
    here, there = ({n: min(r[side][n] for r in rounds) for n in rounds[0][0]} for side in (0, 1))
    print(f"{'µs':18}{'here':>8}{'other':>8}{'ratio':>7}")
    for name in here:
        print(f"{name:18}{here[name]:8.0f}{there[name]:8.0f}{here[name] / there[name]:7.2f}")
    verdict(
        {
            "a write costs at most 100 µs more": here["write"] - there["write"] <= 100,
            "an answer costs at most 100 µs more": here["answer"] - there["answer"] <= 100,
            "a step of a run ten times as long costs at most 1.5 times as much": here[
                "a step of 1000"
            ]
            <= 1.5 * here["a step of 100"],
        }
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["--measure"]:
        print(json.dumps(measure()))
    elif len(sys.argv) == 2 and (Path(sys.argv[1]) / "agentguard").is_dir():
        main(Path(sys.argv[1]).resolve())
    else:
        raise SystemExit(__doc__)
