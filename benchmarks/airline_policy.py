"""examples/airline.py on GPT-4o's recorded runs: python benchmarks/airline_policy.py DATA_FOLDER"""

import gzip
import json
import sys
from collections import Counter
from pathlib import Path
from runpy import run_path

from recorded_runs import lines
from timing import verdict


def main(folder):
    guard = run_path(str(Path(__file__).parents[1] / "examples/airline.py"))["guard"]
    definitions = json.loads(gzip.decompress((folder / "tools.json.gz").read_bytes()))
    runs, refused, crashed = Counter(), Counter(), 0
    for record in lines(folder / "runs_tau.jsonl.gz"):
        run = guard.replay(record["messages"], definitions[record["tools"]], checks=True)
        found = [each for each in run.violations if each.rule.startswith("check.")]
        group = "successful" if record["success"] else "failed"
        runs[group] += 1
        refused[group] += bool(found)
        crashed += any(each.rule == "check.crashed" for each in found)
        for line in dict.fromkeys(f"{each.target}: {each.message}" for each in found):
            print(f"{record['id']:26}{group:12}{line}")
    for group in ("failed", "successful"):
        print(f"{group} runs with a refused write: {refused[group]} of {runs[group]}")
    verdict(
        {
            "a write refused in 16 failed runs": refused["failed"] >= 16,
            "no check crashed": not crashed,
        }
    )


if __name__ == "__main__":
    if len(sys.argv) != 2 or not (Path(sys.argv[1]) / "tools.json.gz").is_file():
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]))
