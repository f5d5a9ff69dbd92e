"""Choosing runs and events, as conditions in SQL."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from agentguard.audit.database import Database
from agentguard.audit.outcomes import RUN_OUTCOMES, with_faults
from agentguard.errors import ConfigError

_SHORTEST_PREFIX = 6
_CLOCK_SLACK = 3_600
"""A step starts after its run, unless the clock was set back in between."""


@dataclass(frozen=True)
class Filter:
    """Which runs. ``rule`` and ``tool`` may be globs."""

    since: float | None = None
    until: float | None = None
    session: str | None = None
    rule: str | None = None
    tool: str | None = None
    real_only: bool = False
    _: KW_ONLY
    tenant: str | None = None
    principal: str | None = None
    guard: str | None = None
    outcome: str | None = None
    """One of ``RUN_OUTCOMES``."""
    text: str | None = None
    """A trace id or its start, or the whole name of a session, principal, tenant, tool or rule."""

    def __post_init__(self) -> None:
        if self.outcome not in (None, *RUN_OUTCOMES):
            raise ConfigError(f"{self.outcome!r:.80} is no outcome: {', '.join(RUN_OUTCOMES)}")


class Sql(NamedTuple):
    text: str
    parameters: tuple[Any, ...] = ()


def sql(text: str, *parameters: Any) -> Sql:
    return Sql(text, parameters)


def all_of(*tests: Sql) -> Sql:
    return _joined(" AND ", tests or [sql("1 = 1")])


def any_of(*tests: Sql) -> Sql:
    return _joined(" OR ", tests)


def runs_matching(database: Database, wanted: Filter) -> Sql:
    """A condition on ``runs``."""
    tests = _given(
        {
            "runs.started >= ?": wanted.since,
            "runs.started < ?": wanted.until,
            "runs.session_id = ?": wanted.session,
            "runs.tenant = ?": wanted.tenant,
            "runs.principal = ?": wanted.principal,
            "runs.guard = ?": wanted.guard,
        }
    )
    if wanted.real_only:
        tests.append(sql("runs.source IS NULL"))
    if wanted.outcome is not None:
        tests.append(_ended(wanted.outcome, wanted))
    if wanted.rule is not None:
        tests.append(_broke(sql(*database.matches("rule", wanted.rule))))
    if wanted.tool is not None:
        tests.append(_called(sql(*database.matches(database.unindexed("steps.name"), wanted.tool))))
    if text := (wanted.text or "").strip():
        tests.append(_found_by(database, text))
    return all_of(*tests)


def events_matching(database: Database, wanted: Filter) -> Sql:
    """A condition on ``events``. One that names no guard is for all of them."""
    tests = _given(
        {
            "events.started >= ?": wanted.since,
            "events.started < ?": wanted.until,
            "(events.guard = ? OR events.guard IS NULL)": wanted.guard,
        }
    )
    whose = {"session_id": wanted.session, "tenant": wanted.tenant, "principal": wanted.principal}
    for column, value in whose.items():
        if value is not None:
            tests.append(
                any_of(sql(f"events.{column} = ?", value), _of_run(sql(f"{column} = ?", value)))
            )
    if wanted.tool is not None:
        tests.append(sql(*database.matches("events.target", wanted.tool)))
    if wanted.rule is not None or wanted.outcome is not None:
        runs = runs_matching(database, Filter(rule=wanted.rule, outcome=wanted.outcome))
        tests.append(_of_run(runs))
    if text := (wanted.text or "").strip():
        columns = ("session_id", "principal", "tenant", "target", "action", '"by"')
        named = (sql(f"events.{column} = ?", text) for column in columns)
        tests.append(any_of(sql("events.trace_id BETWEEN ? AND ?", *trace_range(text)), *named))
    return all_of(*tests)


def faults_since(wanted: Filter) -> Sql:
    """A condition on ``fault`` for ``with_faults``."""
    if wanted.since is None:
        return all_of()
    return sql("fault.started >= ?", wanted.since - _CLOCK_SLACK)


def trace_range(identifier: str) -> tuple[str, str]:
    """The first and the last trace id that it can stand for."""
    start = identifier.strip().lower()
    start = start.split("-")[1] if start.count("-") == 3 else start  # a traceparent
    return start, start + "g" * (len(start) >= _SHORTEST_PREFIX)


def _ended(outcome: str, wanted: Filter) -> Sql:
    if outcome not in ("ok", "degraded"):
        return sql("runs.outcome = ?", outcome)
    steps, test = faults_since(wanted), "IN" if outcome == "degraded" else "NOT IN"
    return Sql(
        f"runs.outcome = 'ok' AND runs.id {test} ({with_faults(steps.text)})", steps.parameters
    )


def _broke(rule: Sql) -> Sql:
    return Sql(f"runs.id IN (SELECT run FROM violations WHERE {rule.text})", rule.parameters)


def _called(name: Sql) -> Sql:
    """Run by run, since a tool may have most of the steps."""
    return Sql(
        "EXISTS (SELECT 1 FROM steps WHERE steps.trace_id = runs.trace_id AND steps.run = runs.id "
        f"AND steps.layer = 'tool' AND {name.text})",
        name.parameters,
    )


def _found_by(database: Database, text: str) -> Sql:
    tests = [sql(f"runs.{column} = ?", text) for column in ("session_id", "principal", "tenant")]
    tests.append(sql("runs.trace_id BETWEEN ? AND ?", *trace_range(text)))
    # These cost the most, and an index tells at once whether they can match.
    if database.rows("SELECT 1 FROM violations WHERE rule = ? LIMIT 1", [text]):
        tests.append(_broke(sql("rule = ?", text)))
    if database.rows("SELECT 1 FROM steps WHERE name = ? LIMIT 1", [text]):
        tests.append(_called(sql(f"{database.unindexed('steps.name')} = ?", text)))
    return any_of(*tests)


def _of_run(run: Sql) -> Sql:
    query = f"SELECT 1 FROM runs WHERE runs.trace_id = events.trace_id AND {run.text}"
    return Sql(f"EXISTS ({query})", run.parameters)


def _given(tests: dict[str, Any]) -> list[Sql]:
    return [sql(test, value) for test, value in tests.items() if value is not None]


def _joined(word: str, tests: Any) -> Sql:
    parameters = tuple(value for test in tests for value in test.parameters)
    return Sql(f"({word.join(test.text for test in tests)})", parameters)
