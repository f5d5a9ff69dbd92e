"""What a log adds up to."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from agentguard.audit.figures import percentile
from agentguard.audit.filters import Sql, faults_since
from agentguard.audit.outcomes import IS_TOOL_FAILURE, RUN_OUTCOMES, shown_outcome
from agentguard.audit.reader import AuditLog, Filter, Record

_FORMAT_RULES = (
    "rule LIKE '%.contract' OR rule IN ('tool.arguments', 'tool.result', 'decision.tool_call')"
)


def stats(log: AuditLog, wanted: Filter) -> Record:
    chosen, faults = log.matching(wanted), faults_since(wanted)
    of_runs = Sql(f"run IN (SELECT id FROM runs WHERE {chosen.text})", chosen.parameters)
    # A child's spending is in its parent's too.
    runs = list(
        log.query(
            f"SELECT {shown_outcome(faults.text)} AS outcome, input_tokens, output_tokens, cost "
            f"FROM runs WHERE {chosen.text} AND parent IS NULL",
            [*faults.parameters, *chosen.parameters],
        )
    )
    durations: dict[tuple[str, str], list[float]] = defaultdict(list)
    # Of whole runs only: elsewhere just the failures were kept, which would skew the figures.
    for step in log.query(
        "SELECT layer, name, duration FROM steps WHERE duration IS NOT NULL AND run IN "
        f"(SELECT id FROM runs WHERE whole AND {chosen.text})",
        chosen.parameters,
        streamed=True,
    ):
        durations[step["layer"], step["name"]].append(step["duration"] * 1000)
    outcomes = Counter(run["outcome"] for run in runs)
    return {
        "runs": len(runs),
        "outcomes": {each: outcomes[each] for each in RUN_OUTCOMES if each in outcomes},
        "failing_tools": _failing_tools(log, of_runs),
        "violations": _violations(log, of_runs),
        "drift": _drift(log, of_runs),
        "latency_ms": [
            {"layer": layer, "name": name, **_spread(values)}
            for (layer, name), values in sorted(durations.items())
        ],
        "tokens": {
            "input": sum(run["input_tokens"] for run in runs),
            "output": sum(run["output_tokens"] for run in runs),
            "cost": math.fsum(run["cost"] or 0 for run in runs),
            "per_run": _spread([run["input_tokens"] + run["output_tokens"] for run in runs]),
        },
    }


def _failing_tools(log: AuditLog, of_runs: Sql) -> list[Record]:
    """Counts and no rates, since a sampled log keeps every failure but only some successes."""
    name = log.database.unindexed("fault.name")
    why = """CASE fault.outcome WHEN 'degraded' THEN 'fallback'
        ELSE coalesce(fault.error, fault.outcome) END"""
    query = f"""SELECT {name}, {why}, count(*) FROM steps AS fault
        WHERE {IS_TOOL_FAILURE} AND {of_runs.text} GROUP BY 1, 2 ORDER BY 3 DESC, 2"""
    causes: dict[str, dict[str, int]] = defaultdict(dict)
    for tool, cause, count in log.database.rows(query, of_runs.parameters):
        causes[tool][cause] = count
    rows: list[Record] = [
        {"tool": tool, "failures": sum(counts.values()), "causes": counts}
        for tool, counts in causes.items()
    ]
    return sorted(rows, key=lambda row: (-row["failures"], row["tool"]))


def _violations(log: AuditLog, of_runs: Sql) -> list[Record]:
    query = f"""SELECT rule, count(*) AS count, count(DISTINCT run) AS runs,
        {_count("NOT enforced")} AS shadowed, {_count("false_alarm")} AS false_alarms
        FROM violations WHERE {of_runs.text} GROUP BY rule ORDER BY 2 DESC, 1"""
    return [
        row | {"false_alarm_rate": row["false_alarms"] / row["count"]}
        for row in log.query(query, of_runs.parameters)
    ]


def _drift(log: AuditLog, of_runs: Sql) -> list[Record]:
    query = f"""SELECT target, coalesce(field, '(whole)') AS field, count(*) AS count,
        {_count("action = 'repaired'")} AS repaired, {log.database.joined("repair")} AS repairs
        FROM violations WHERE ({_FORMAT_RULES}) AND {of_runs.text}
        GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2"""
    return [
        row | {"repairs": row["repairs"] and ",".join(sorted({*row["repairs"].split(",")}))}
        for row in log.query(query, of_runs.parameters)
    ]


def _count(test: str) -> str:
    return f"count(CASE WHEN {test} THEN 1 END)"


def _spread(values: Sequence[float]) -> dict[str, Any]:
    ordered = sorted(values) or [0]
    shares = {"p50": 0.5, "p95": 0.95, "p99": 0.99, "max": 1.0}
    return {"count": len(values)} | {k: round(percentile(ordered, s), 2) for k, s in shares.items()}
