"""The words and figures that the terminal, the page and the Markdown share."""

import json
import math
from collections import Counter

from agentguard.gate.comparison.changes import (
    STATUSES,
    CaseComparison,
    Change,
    Comparison,
    Measure,
)
from agentguard.gate.comparison.significance import Estimate
from agentguard.testing.trajectory import ToolCall
from agentguard.text import clip


def figure(measure: Measure, value: float) -> str:
    if measure == "pass rate":
        return f"{value:.1%}".replace(".0%", "%")
    if measure == "tokens":
        return f"{value:,.0f}"
    if measure == "latency":
        return f"{value:,.{int(value < 100)}f} ms"
    return f"{value:,.{max(2, 2 - math.floor(math.log10(value)))}f}" if value else "0"


def mean(measure: Measure, estimate: Estimate | None) -> str:
    return "unknown" if estimate is None else figure(measure, estimate.value)


def interval(measure: Measure, estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    if estimate.interval is None:
        return "one run"
    low, high = (figure(measure, end) for end in estimate.interval)
    return "no spread" if low == high else f"{low.removesuffix(' ms')} to {high}"


def with_interval(measure: Measure, estimate: Estimate | None) -> str:
    return f"{mean(measure, estimate)} ({interval(measure, estimate)})" if estimate else "unknown"


def difference(change: Change) -> str:
    if change.old is None or change.new is None:
        return ""
    old, new = change.old.value, change.new.value
    if change.measure == "pass rate":
        return f"{(new - old) * 100:+.1f} points".replace(".0 ", " ").replace("+0 ", "0 ")
    if change.measure == "latency":  # 1 ms to 20 ms is +1,900%, and nothing to worry about
        return f"{'-' if new < old else '+'}{figure('latency', abs(new - old))}"
    if not old:
        return "from 0" if new else "0%"
    return f"{percent:+,}%" if (percent := round((new / old - 1) * 100)) else "0%"


def verdict(change: Change) -> str:
    is_blind = change.verdict.startswith("within") and not change.has_enough_runs
    return "too few runs" if is_blind else change.verdict


def headline(comparison: Comparison) -> str:
    return {
        "regression": "The new version is worse, beyond noise.",
        "inconclusive": "There are too few runs to rule out a regression.",
        "no regression": "Nothing got worse beyond noise.",
    }[comparison.verdict]


def tally(comparison: Comparison) -> dict[str, int]:
    counts = Counter(case.status for case in comparison.cases)
    return {status: counts[status] for status in STATUSES if counts[status]}


def findings(comparison: Comparison) -> list[tuple[str, CaseComparison | None, str]]:
    """Each status, case and cause, the worst first. A finding with no case is about the totals."""
    found: list[tuple[str, CaseComparison | None, str]] = []
    for status in ("worse", "unconfirmed", "better"):
        if said := [_moved(change) for change in comparison.totals if change.verdict == status]:
            found.append((status, None, "; ".join(said)))
        for case in comparison.cases:
            if changes := [change for change in case.changes if change.verdict == status]:
                found.append((status, case, _cause(case, changes)))
    for case in comparison.cases:
        if case.status in ("added", "removed") and (side := case.new or case.old):
            passed = f"{sum(side.passed):.0f} of {len(side.passed)} runs passed"
            found.append((case.status, case, passed))
        elif writes := case.write_change:
            found.append(("changed", case, f"its writes differ in the runs shown: {writes}"))
    return sorted(found, key=lambda each: STATUSES.index(each[0]))


def call_line(call: ToolCall, limit: int = 300) -> str:
    given = call.arguments
    if isinstance(given, dict):
        arguments = ", ".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in given.items())
    else:
        arguments = "" if given is None else json.dumps(given, ensure_ascii=False)
    status = "" if call.status == "success" else f" {call.status}"
    return f"{clip(call.tool_name, 100)}({clip(arguments, limit)}){clip(status, 30)}"


def method(comparison: Comparison) -> str:
    margins = comparison.margins
    return (
        "Figures are means for one run, with 95% intervals. A difference counts if it is "
        "significant, allowing for the number of cases, and beyond its margin: "
        f"{margins.pass_rate * 100:g} points of pass rate, {margins.tokens:.0%} of tokens, "
        f"{margins.cost:.0%} of cost, or {margins.latency:.0%} and {margins.latency_ms:g} ms of "
        "latency."
    )


def _moved(change: Change) -> str:
    old, new = mean(change.measure, change.old), mean(change.measure, change.new)
    return f"{change.measure} {new}, was {old} ({difference(change)})"


def _cause(case: CaseComparison, changes: list[Change]) -> str:
    said, run = "; ".join(map(_moved, changes)), case.shown[1]
    if (
        changes[0].measure == "pass rate"
        and changes[0].verdict != "better"
        and run
        and run.failures
    ):
        return f"{said}: {clip('; '.join(each.message for each in run.failures), 500)}"
    return said
