"""Each case, once."""

import time
from collections import Counter
from typing import Any

from agentguard.gate.bench import Bench
from agentguard.gate.cases import Case
from agentguard.gate.costs import money
from agentguard.gate.results import Attempt, Finding, Stage
from agentguard.testing.trajectory import joined, total
from agentguard.text import clip


async def check_cases(bench: Bench, cases: list[Case]) -> Stage:
    bench.progress.begin("cases", len(cases))
    stage, rows, attempts = Stage("cases"), [], []
    for case in cases:
        if time.monotonic() >= bench.deadline:
            stage.failures.append(Finding("not run: the smoke profile's minute is up", case.title))
            continue
        bench.first_runs[case.title] = attempt = await bench.run(case)
        attempts.append(attempt)
        status = _status(case, attempt)
        if status == "failed":
            stage.failures.append(attempt.finding())
        elif status == "fixed":
            attempt.notes.append("it passes now, so remove its known_failure")
        stage.notes += [f"{case.title}: {note}" for note in attempt.notes]
        about = {"name": case.title, "priority": case.priority, "status": status}
        rows.append(about | attempt.as_data())
        bench.progress.advance()
    counts = Counter(row["status"] for row in rows)
    stage.summary = ", ".join(f"{n} {status.replace('_', ' ')}" for status, n in counts.items())
    # After the other notes, since a terminal shows only the first ones.
    stage.notes += [
        f'{attempt.case}: the answer meets "{clip(verdict.rubric, 160)}": {verdict.reason}'
        for attempt in attempts
        for verdict in attempt.verdicts
        if verdict.outcome == "pass"
    ]
    stage.details = {"cases": rows} | (spent := _spent(attempts))
    if spent["tokens"]:
        stage.summary += f"; agent: {_amounts(spent['tokens'], spent['cost'])}"
    if verdicts := [verdict for attempt in attempts for verdict in attempt.verdicts]:
        asked = sum(verdict.source == "asked" for verdict in verdicts)
        stage.summary += f"; judge: asked {asked} of {len(verdicts)}"
        if spent["judge_tokens"]:
            stage.summary += f", {_amounts(spent['judge_tokens'], spent['judge_cost'])}"
    return stage


def _spent(attempts: list[Attempt]) -> dict[str, Any]:
    turns = [exchange.trajectory for attempt in attempts for exchange in attempt.exchanges]
    return {
        "tokens": sum(attempt.tokens for attempt in attempts),
        "cost": joined(turns).cost,
        "judge_tokens": sum(attempt.judge_tokens for attempt in attempts),
        "judge_cost": total([attempt.judge_cost for attempt in attempts]),
    }


def _amounts(tokens: int, cost: float | None) -> str:
    return f"{tokens:,} tokens, {'cost unknown' if cost is None else money(cost)}"


def _status(case: Case, attempt: Attempt) -> str:
    if case.known_failure:
        return "known_failure" if attempt.failures else "fixed"
    return "failed" if attempt.failures else "needs_review" if attempt.needs_review else "passed"
