"""What a log adds up to."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from agentguard.audit.figures import percentile
from agentguard.audit.reader import AuditLog, Filter, Record

_FORMAT_RULES = (
    "rule GLOB '*.contract' OR rule IN ('tool.arguments', 'tool.result', 'decision.tool_call')"
)


def stats(log: AuditLog, wanted: Filter) -> Record:
    condition, parameters = wanted.sql
    of_runs = f"run IN (SELECT id FROM runs WHERE {condition})"

    def rows(query: str) -> list[Record]:
        return list(log.query(query, parameters))

    # A child's spending is in its parent's too.
    runs = rows(
        "SELECT outcome, input_tokens, output_tokens, cost FROM runs "
        f"WHERE {condition} AND parent IS NULL"
    )
    durations: dict[tuple[str, str], list[float]] = defaultdict(list)
    # Of whole runs only: elsewhere just the failures were kept, which would skew the figures.
    for step in log.query(
        "SELECT layer, name, duration FROM steps WHERE duration IS NOT NULL AND run IN "
        f"(SELECT id FROM runs WHERE whole AND {condition})",
        parameters,
    ):
        durations[step["layer"], step["name"]].append(step["duration"] * 1000)
    return {
        "runs": len(runs),
        "outcomes": dict(Counter(run["outcome"] for run in runs)),
        "violations": rows(
            "SELECT rule, count(*) AS count, count(DISTINCT run) AS runs, "
            "sum(NOT enforced) AS shadowed, sum(false_alarm) AS false_alarms, "
            f"avg(false_alarm) AS false_alarm_rate FROM violations WHERE {of_runs} "
            "GROUP BY rule ORDER BY 2 DESC, 1"
        ),
        "drift": rows(
            "SELECT target, coalesce(field, '(whole)') AS field, count(*) AS count, "
            "sum(action = 'repaired') AS repaired, group_concat(DISTINCT repair) AS repairs "
            f"FROM violations WHERE ({_FORMAT_RULES}) AND {of_runs} GROUP BY 1, 2 ORDER BY 3 DESC"
        ),
        "latency_ms": [
            {"layer": layer, "name": name, **_spread(values)}
            for (layer, name), values in sorted(durations.items())
        ],
        "tokens": {
            "input": sum(run["input_tokens"] for run in runs),
            "output": sum(run["output_tokens"] for run in runs),
            "cost": sum(run["cost"] for run in runs),
            "per_run": _spread([run["input_tokens"] + run["output_tokens"] for run in runs]),
        },
    }


def _spread(values: Sequence[float]) -> dict[str, Any]:
    ordered = sorted(values) or [0]
    shares = {"p50": 0.5, "p95": 0.95, "p99": 0.99, "max": 1.0}
    return {"count": len(values)} | {k: round(percentile(ordered, s), 2) for k, s in shares.items()}
