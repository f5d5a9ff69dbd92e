"""The default guard on public recorded runs: python benchmarks/recorded_runs.py DATA_FOLDER"""

import gzip
import json
import sys
from collections import Counter
from pathlib import Path

import jsonschema
from timing import verdict

import agentguard as ag


def lines(path):
    with gzip.open(path, "rt", encoding="utf-8") as file:
        yield from map(json.loads, file)


def is_valid(function, schemas):
    """Judged by another validator than the guard's. An undeclared argument is invalid."""
    schema, arguments = schemas.get(function["name"]), function["arguments"]
    try:
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        return False
    closed = {"additionalProperties": False, **(schema or {})}
    return schema is not None and jsonschema.Draft202012Validator(closed).is_valid(arguments)


def judge_calls(guard, functions, tools, tally):
    """Replay each call alone, so that a violation belongs to it. Returns whether all are valid."""
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
    all_valid = True
    for function in functions:
        message = {"role": "assistant", "tool_calls": [{"id": "1", "function": function}]}
        rules = {violation.rule for violation in guard.replay([message], tools).violations}
        valid, noticed = is_valid(function, schemas), bool(rules - {"grounding.value"})
        tally["valid" if valid else "invalid", noticed] += 1
        all_valid &= valid
    return all_valid


def main(folder):
    guard, tally = ag.Guard(), Counter()
    definitions = json.loads(gzip.decompress((folder / "tools.json.gz").read_bytes()))
    for record in (each for path in sorted(folder.glob("runs_*.jsonl.gz")) for each in lines(path)):
        tools = definitions.get(record["tools"])
        violations = guard.replay(record["messages"], tools).violations
        stops = {v.rule.partition(".")[0] for v in violations if v.action == "blocked"}
        group = "successful" if record["success"] else "failed"
        tally[group] += 1
        tally[group, "stopped"] += bool(stops & {"loop", "budget"})
        tally[group, "looping"] += "loop" in stops
        calls = [c["function"] for m in record["messages"] for c in m.get("tool_calls") or ()]
        if tools and not judge_calls(guard, calls, tools, tally):
            tally["with invalid"] += 1
            tally["flagged"] += any(violation.rule == "tool.arguments" for violation in violations)
    for record in lines(folder / "bfcl_calls.jsonl.gz"):
        judge_calls(guard, record["calls"], record["tools"], tally)

    print(f"successful runs stopped     {tally['successful', 'stopped']} of {tally['successful']}")
    print(f"failed runs stopped, loops  {tally['failed', 'looping']} of {tally['failed']}")
    for kind in ("valid", "invalid"):
        total = tally[kind, True] + tally[kind, False]
        print(f"{kind + ' calls with a violation':32}{tally[kind, True]} of {total}")
    print(f"runs with an invalid call, flagged  {tally['flagged']} of {tally['with invalid']}")
    verdict(
        {
            "at most 0.2% of successful runs stopped": tally["successful", "stopped"]
            <= 0.002 * tally["successful"],
            "at least 195 failed runs stopped for looping": tally["failed", "looping"] >= 195,
            "no valid call refused or repaired": tally["valid", True] == 0,
            "90% of the runs with an invalid call flagged": tally["flagged"]
            >= 0.9 * tally["with invalid"],
        }
    )


if __name__ == "__main__":
    if len(sys.argv) != 2 or not (Path(sys.argv[1]) / "tools.json.gz").is_file():
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]))
