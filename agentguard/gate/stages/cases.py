"""Each case, once."""

import time
from collections import Counter

from agentguard.gate.bench import Bench
from agentguard.gate.cases import Case
from agentguard.gate.results import Attempt, Finding, Stage


async def check_cases(bench: Bench, cases: list[Case]) -> Stage:
    bench.progress.begin("cases", len(cases))
    stage, rows = Stage("cases"), []
    for case in cases:
        if time.monotonic() >= bench.deadline:
            stage.failures.append(Finding("not run: the smoke profile's minute is up", case.title))
            continue
        bench.first_runs[case.title] = attempt = await bench.run(case)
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
    stage.details = {"cases": rows}
    return stage


def _status(case: Case, attempt: Attempt) -> str:
    if case.known_failure:
        return "known_failure" if attempt.failures else "fixed"
    return "failed" if attempt.failures else "needs_review" if attempt.needs_review else "passed"
