"""What a log adds up to over time, for charts."""

import json
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from agentguard.audit.figures import percentile
from agentguard.audit.filters import Filter, faults_since
from agentguard.audit.outcomes import IS_TOOL_FAILURE, with_faults
from agentguard.audit.reader import AuditLog
from agentguard.options import require_count

_MOST_RANKED = 10


@dataclass
class Period:
    """The runs that started from ``start`` until just before ``end``, in seconds since the epoch.

    A run inside another is not counted again: its time and spending are in the outer one's. Its
    violations do count. Every figure is exact, and latencies are to the microsecond.
    """

    start: float
    end: float
    outcomes: Counter[str] = field(default_factory=Counter)
    """Runs by outcome, such as ``ok``, ``degraded`` and ``failed``."""
    violations: Counter[str] = field(default_factory=Counter)
    """Violations by rule, shadowed ones and false alarms included."""
    p50: float | None = None
    """The median seconds of a run. ``None`` if none has finished."""
    p95: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0

    @property
    def runs(self) -> int:
        return self.outcomes.total()

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Ranked(NamedTuple):
    name: str
    times: int


@dataclass
class Overview:
    buckets: list[Period]
    """Of equal length, the oldest first. Empty ones are there too."""
    total: Period
    top_rules: list[Ranked]
    """The ten rules with the most violations."""
    failing_tools: list[Ranked]
    """The ten tools with the most calls that failed, needed a fallback or met an open breaker."""


def overview(log: AuditLog, wanted: Filter, buckets: int) -> Overview:
    """From ``wanted.since``, or the log's first run, until ``wanted.until``, or now."""
    require_count("buckets", buckets)
    start, end = _span(log, wanted)
    wanted, width = replace(wanted, since=start, until=end), (end - start) / buckets
    periods = [Period(start + n * width, start + (n + 1) * width) for n in range(buckets)]
    total = Period(start, end)
    _add_runs(log, wanted, periods, total)
    _add_violations(log, wanted, periods, total)
    return Overview(periods, total, _ranked(total.violations), _failing_tools(log, wanted))


def guards(log: AuditLog) -> list[str]:
    """The names of the guards that have runs in the log, in order."""
    # From one name to the next in the index, where DISTINCT would read every run.
    query = """WITH RECURSIVE names (name) AS (
        SELECT min(guard) FROM runs
        UNION ALL
        SELECT (SELECT min(guard) FROM runs WHERE guard > name) FROM names WHERE name IS NOT NULL
    ) SELECT name FROM names WHERE name IS NOT NULL"""
    return [name for (name,) in log.database.rows(query)]


def _span(log: AuditLog, wanted: Filter) -> tuple[float, float]:
    query = "SELECT (SELECT min(started) FROM runs), (SELECT max(started) FROM runs)"
    first, last = log.database.rows(query)[0]
    # Another host's clock may be ahead.
    end = max(time.time(), (last or 0) + 0.001) if wanted.until is None else wanted.until
    start = (first or end - 86_400) if wanted.since is None else wanted.since
    return min(start, end), end


def _bucket(log: AuditLog, periods: list[Period], total: Period) -> str:
    """An expression for the index of a run's period."""
    rate = len(periods) / ((total.end - total.start) or 1)
    return log.database.floor(f"(runs.started - {float(total.start)!r}) * {rate!r}")


def _at(periods: list[Period], index: int) -> Period:
    return periods[max(min(index, len(periods) - 1), 0)]  # rounding may be off by one at an end


def _add_runs(log: AuditLog, wanted: Filter, periods: list[Period], total: Period) -> None:
    database, runs, faults = log.database, log.matching(wanted), faults_since(wanted)
    # Each duration is needed, and as text they cost a fraction of what rows would.
    microseconds = database.joined(database.floor("duration * 1e6 + 0.5"))
    bucket, outermost = _bucket(log, periods, total), f"{runs.text} AND runs.parent IS NULL"
    # Few runs are degraded, so they are counted apart. In one statement, the two counts agree.
    query = f"""SELECT {bucket}, outcome, count(*), sum(CAST(input_tokens AS DOUBLE PRECISION)),
            sum(CAST(output_tokens AS DOUBLE PRECISION)), sum(cost), {microseconds}
        FROM runs WHERE {outermost} GROUP BY 1, 2
        UNION ALL
        SELECT {bucket}, 'degraded', count(*), 0, 0, 0, ''
        FROM ({with_faults(faults.text)}) AS found CROSS JOIN runs
        WHERE runs.id = found.id AND outcome = 'ok' AND {outermost} GROUP BY 1"""
    durations: dict[int, list[int]] = {id(period): [] for period in (*periods, total)}
    for row in database.rows(query, [*runs.parameters, *faults.parameters, *runs.parameters]):
        index, outcome, count, input_tokens, output_tokens, cost, joined = row
        taken = sorted(json.loads(f"[{joined or ''}]"))
        for period in (_at(periods, index), total):
            period.outcomes[outcome] += count
            period.input_tokens += int(input_tokens or 0)
            period.output_tokens += int(output_tokens or 0)
            period.cost += cost or 0
            durations[id(period)] += taken
    for period in (*periods, total):
        period.outcomes -= Counter(ok=period.outcomes["degraded"])
        if ordered := sorted(durations[id(period)]):
            period.p50, period.p95 = (percentile(ordered, share) / 1e6 for share in (0.5, 0.95))


def _add_violations(log: AuditLog, wanted: Filter, periods: list[Period], total: Period) -> None:
    runs, later = log.matching(wanted), faults_since(wanted)
    query = f"""SELECT {_bucket(log, periods, total)}, rule, count(*)
        FROM violations AS fault CROSS JOIN runs
        WHERE runs.id = fault.run AND {later.text} AND {runs.text} GROUP BY 1, 2"""
    for index, rule, count in log.database.rows(query, [*later.parameters, *runs.parameters]):
        for period in (_at(periods, index), total):
            period.violations[rule] += count


def _failing_tools(log: AuditLog, wanted: Filter) -> list[Ranked]:
    runs, later = log.matching(wanted), faults_since(wanted)
    name = log.database.unindexed("fault.name")
    query = f"""SELECT {name}, count(*) FROM steps AS fault CROSS JOIN runs
        WHERE runs.id = fault.run AND {IS_TOOL_FAILURE}
        AND {later.text} AND {runs.text} GROUP BY 1"""
    return _ranked(Counter(dict(log.database.rows(query, [*later.parameters, *runs.parameters]))))


def _ranked(counts: Counter[str]) -> list[Ranked]:
    ordered = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    return [Ranked(*pair) for pair in ordered[:_MOST_RANKED]]
