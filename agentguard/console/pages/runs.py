"""Searching and filtering runs."""

from dataclasses import replace
from typing import Any

from starlette.responses import Response
from starlette.routing import Route

from agentguard.audit.reader import AuditLog, Filter
from agentguard.console.ranges import RANGES
from agentguard.console.visits import Visit, page
from agentguard.console.words import RUN_OUTCOMES

FIELDS = {
    "tenant": "Tenant",
    "principal": "User",
    "session": "Session",
    "tool": "Tool",
    "rule": "Rule",
    "guard": "Agent",
}
_PAGE_SIZE = 25


def runs(visit: Visit) -> Response:
    fields = {k: name for k, name in FIELDS.items() if k != "guard" or not visit.sources.guard}
    outcome, stretch = visit.query("outcome"), RANGES.get(visit.query("range"))
    since, until = _moment(visit.query("since")), _moment(visit.query("until"))
    given: dict[str, Any] = {key: visit.query(key) or None for key in FIELDS}
    named: dict[str, Any] = given | {"guard": visit.guard}
    wanted = Filter(
        stretch.bounds(visit.sources.clock.time())[0] if stretch else since,
        None if stretch else until,
        outcome=outcome if outcome in RUN_OUTCOMES else None,
        text=visit.query("q") or None,
        **named,
    )

    def read(log: AuditLog) -> dict[str, Any]:
        found = log.runs(wanted, _PAGE_SIZE + 1, visit.query("before") or None)
        return {"runs": found[:_PAGE_SIZE], "has_more": len(found) > _PAGE_SIZE}

    log = visit.sources.from_log(read)
    return visit.show(
        "runs.html",
        log.status,
        log=log,
        wanted=wanted,
        fields=fields,
        ranges=RANGES,
        has_own_range=stretch is None and (since, until) != (None, None),
        is_filtered=replace(wanted, guard=given["guard"]) != Filter(),
    )


def _moment(text: str) -> int | None:
    """Seconds since the epoch, as a chart's link gives them."""
    return int(text) if text.isdecimal() and len(text) <= 10 else None


ROUTES = [Route("/runs", page(runs))]
