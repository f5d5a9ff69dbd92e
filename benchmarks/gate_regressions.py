"""How often ``agentguard compare`` fails a noisy agent against itself, and against worse ones.

    python benchmarks/gate_regressions.py [--pairs 200] [--power-pairs 30] [--workers 8]

Each report comes from its own run of the real gate, with its own seed, and no two pairs of one row
share a report. The agent really waits. Its latency shifts from one run to the next, as on a shared
machine, on top of whatever this machine adds.
"""

import argparse
import asyncio
import itertools
import json
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from agentguard.audit.figures import wilson_interval
from agentguard.gate.check import check
from agentguard.gate.comparison.changes import Margins, compare_results
from agentguard.gate.comparison.reading import Results, results_of

PASS_RATES = [0.98, 0.95, 0.9, 0.85, 0.7]
AGENT = """
import asyncio, random

chance = random.Random({seed})
machine = chance.lognormvariate(0, 0.2)

async def answer(message):
    await asyncio.sleep(0.1 * {latency} * machine * chance.lognormvariate(0, 0.4))
    tokens = round(800 * {tokens} * chance.lognormvariate(0, 0.3))
    return {{
        "content": "right" if chance.random() < {rates}[int(message[0])] else "wrong",
        "model": "noisy",
        "usage": {{"input_tokens": tokens, "output_tokens": chance.randint(20, 80)}},
    }}
"""
EFFECTS: dict[str, dict[str, Any]] = {
    "every pass rate 10 points lower": {"rates": [rate - 0.1 for rate in PASS_RATES]},
    "every pass rate 20 points lower": {"rates": [rate - 0.2 for rate in PASS_RATES]},
    "one case from 98% to 40%": {"rates": [0.4, *PASS_RATES[1:]]},
    "prompt tokens 20% higher": {"tokens": 1.2},
    "price doubled": {"price": 2},
    "latency doubled": {"latency": 2},
    "latency tripled": {"latency": 3},
}


def run_gate(seed: int, effect: dict[str, Any]) -> Results:
    settings = {"rates": PASS_RATES, "tokens": 1, "latency": 1, "price": 1} | effect
    suite = {
        "target": f"noisy_{seed}:answer",
        "prices": {"noisy": [settings["price"], 4 * settings["price"]]},
        "cases": [{"input": str(n), "expected_words": "right"} for n in range(len(PASS_RATES))],
        "drift": {"repeats": 20, "concurrency": 20},
        "load": {"concurrency": 1, "requests": 1, "cases": "0"},
        "long_session": {"turns": 2},
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, f"noisy_{seed}.py").write_text(AGENT.format(seed=seed, **settings))
        (path := Path(folder, "suite.json")).write_text(json.dumps(suite))
        return results_of(asyncio.run(check(path, "regression")).as_data(), path)


def print_row(name: str, olds: list[Results], news: list[Results], margins: Margins) -> None:
    compared = [compare_results(old, new, margins) for old, new in zip(olds, news, strict=False)]
    failed = sum(each.exit_code for each in compared)
    causes: Counter[str] = Counter()
    for each in compared:
        changes = [*each.totals, *(change for case in each.cases for change in case.changes)]
        causes.update({change.measure for change in changes if change.verdict == "worse"})
    low, high = wilson_interval(failed, len(compared))
    named = ", ".join(f"{measure} {n}" for measure, n in causes.most_common())
    print(
        f"| {name} | {failed} of {len(compared)} | {low:.1%} to {high:.1%} | {named} |", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=200)
    parser.add_argument("--power-pairs", type=int, default=30)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    seeds = itertools.count(options.first_seed)
    with ProcessPoolExecutor(options.workers) as pool:

        def reports(count: int, effect: dict[str, Any]) -> list[Results]:
            return [*pool.map(run_gate, [next(seeds) for _ in range(count)], [effect] * count)]

        print("| The new version | Failed | 95% interval | Named as worse |")
        print("| --- | --- | --- | --- |")
        olds, news = reports(options.pairs, {}), reports(options.pairs, {})
        print_row("the same agent", olds, news, Margins())
        print_row("the same agent, with every margin at 0", olds, news, Margins(0, 0, 0, 0, 0))
        for name, effect in EFFECTS.items():
            print_row(name, olds, reports(options.power_pairs, effect), Margins())


if __name__ == "__main__":
    main()
