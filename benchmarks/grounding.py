"""Well-formed failures in recorded runs: python benchmarks/grounding.py DATA_FOLDER [--flags]

With --flags it prints each violation, to be read against its run. grounding_labels.json has a
model's verdict on each pair of run and rule: whether what the rule says is true of that run.
"""

import gzip
import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

from recorded_runs import lines
from timing import verdict

import agentguard as ag

WITH_TOOLS = ("agentdojo", "tau", "tau2")
READS = ("get_*", "search_*", "list_*", "read_*", "find_*", "check_*", "calculate", "think")
NOT_NOTICED = ("tool.error", "tool.oversized")
LABELS = Path(__file__).with_name("grounding_labels.json")


def replayed(folder):
    """Each run's record, and its violations."""
    guard = ag.Guard()
    for pattern in READS:
        guard.tool_policy(pattern, effect="read")
    definitions = json.loads(gzip.decompress((folder / "tools.json.gz").read_bytes()))
    for path in sorted(folder.glob("runs_*.jsonl.gz")):
        for record in lines(path):
            run = guard.replay(record["messages"], definitions.get(record["tools"]))
            yield record, [each for each in run.violations if each.rule not in NOT_NOTICED]


def main(folder, shows_flags):
    labels = json.loads(LABELS.read_text(encoding="utf-8"))
    runs, noticed, stalled, by_rule = Counter(), Counter(), Counter(), defaultdict(Counter)
    for record, violations in replayed(folder):
        group = "successful" if record["success"] else "failed"
        rules = {each.rule for each in violations}
        if record["success"]:
            stalled[record["source"], "loop.stalled" in rules] += 1
        if record["source"] not in WITH_TOOLS:
            continue
        verdicts = {rule: label_of(labels, rule, record["id"]) for rule in rules}
        runs[group] += 1
        noticed[group] += bool(rules)
        noticed[group, "truly"] += "true" in verdicts.values()
        for rule, label in verdicts.items():
            by_rule[rule].update([group, label])
        for each in violations if shows_flags else ():
            print(record["id"], group, verdicts[each.rule], each.rule, each.target, each.message)

    print(f"{'rule':18}{'failed':>8}{'successful':>12}{'true':>6}{'false':>7}{'unread':>8}")
    for rule, n in sorted(by_rule.items()):
        counts = f"{n['failed']:8}{n['successful']:12}{n['true']:6}{n['false']:7}{n['unread']:8}"
        print(f"{rule:18}{counts}  {n['true'] / (n['failed'] + n['successful']):.0%}")
    for group in ("failed", "successful"):
        truly = noticed[group, "truly"]
        print(f"{group} runs flagged: {noticed[group]} of {runs[group]}, {truly} for a true reason")
    shares = {}
    for source in sorted({source for source, _ in stalled}):
        total = stalled[source, True] + stalled[source, False]
        shares[source] = stalled[source, True] / total
        print(f"loop.stalled in {source}: {stalled[source, True]} of {total} successful runs")
    claims = by_rule["grounding.claim"]
    verdict(
        {
            "60 failed runs noticed for a true reason": noticed["failed", "truly"] >= 60,
            "at most 24 successful runs flagged": noticed["successful"] <= 24,
            "grounding.claim in 22 failed runs": claims["failed"] >= 22,
            "grounding.claim in at most 3 successful runs": claims["successful"] <= 3,
            "loop.stalled in at most 1% of each set's successful runs": max(shares.values())
            <= 0.01,
        }
    )


def label_of(labels, rule, run_id):
    given = labels.get(rule, {})
    return next((label for label in ("true", "false") if run_id in given.get(label, ())), "unread")


if __name__ == "__main__":
    if len(sys.argv) < 2 or not (Path(sys.argv[1]) / "tools.json.gz").is_file():
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]), "--flags" in sys.argv)
