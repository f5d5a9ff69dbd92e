"""One run as a timeline, one of its steps in full, and what can be done with them."""

import io
import re
from contextlib import suppress
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.routing import Route

from agentguard.audit.incidents import case_of
from agentguard.audit.reader import AuditLog, Record
from agentguard.console.timeline import Entry, entries_of, error_in, violations_outside_steps
from agentguard.console.visits import Visit, action, attachment, page
from agentguard.errors import AlreadyDone, ConfigError
from agentguard.text import printable

_STEPS_PER_PAGE = 50
_MISSING = "The audit log has no such {}. It may have been too old to keep, or not be written yet."


def run(visit: Visit) -> Response:
    log = visit.sources.from_log(lambda log: trace_of(log, visit.path("id")))
    if log.problem is not None:
        return visit.show("no_run.html", log.status, problem=log.problem)
    if (trace := log.value) is None:
        raise HTTPException(404, _MISSING.format("run"))
    runs = trace["runs"]
    known = {each["id"] for each in runs}
    tops = [each for each in runs if each["parent"] not in known]
    # A trace may hold several runs, and the link names the one that the person chose.
    chosen = next((each for each in runs if each["id"] == visit.path("id")), None)
    return visit.show(
        "run.html",
        trace=trace,
        run=chosen or next(iter(tops), None),
        steps=visit.page_of(entries_of(trace), _STEPS_PER_PAGE),
        others=visit.page_of(violations_outside_steps(trace), 20, "violations"),
        no_case=_why_no_case(trace),
        error_in=error_in,
    )


def step(visit: Visit) -> Response:
    log = visit.sources.from_log(lambda log: _find(log, visit.path("id")))
    if log.problem is not None:
        return visit.show("no_run.html", log.status, problem=log.problem)
    if log.value is None or log.value[0] != "step":
        raise HTTPException(404, _MISSING.format("step"))
    found = log.value[1]
    return visit.show(
        "step.html",
        entry=Entry(found, found["violations"]),
        violations=visit.page_of(found["violations"], 20),
        error_in=error_in,
    )


def case(visit: Visit) -> Response:
    from ruamel.yaml import YAML

    log = visit.sources.from_log(lambda log: trace_of(log, visit.path("id")))
    if log.problem is not None:
        return visit.show("no_run.html", log.status, problem=log.problem)
    if (trace := log.value) is None:
        raise HTTPException(404, _MISSING.format("run"))
    try:
        made, notes = case_of(trace, with_model=True)
    except ConfigError as error:
        raise HTTPException(409, f"This run cannot become a test case. {error}") from None
    file, yaml = io.StringIO(), YAML()
    for note in ("This file holds users' words. Read it before you commit it.", *notes):
        file.write(f"# {printable(note)}\n")  # a line break in a name would end the comment
    yaml.width = 2**20  # a folded line may not read back the same
    yaml.dump([made], file)
    name = re.sub("[^0-9a-f]", "", trace["trace_id"])[:8]
    return attachment(file.getvalue(), f"incident-{name}.yaml")


def false_alarm(visit: Visit) -> str:
    identifier, is_false = visit.sent("id"), bool(visit.sent_number("false_alarm"))
    with visit.sources.log() as log:
        if (found := _find(log, identifier)) is None or found[0] != "violation":
            raise ConfigError(_MISSING.format("violation"))
        if not log.mark(identifier, is_false, None, by=visit.by):
            events = log.trace(found[1]["trace_id"])["events"]
            names = [e["by"] for e in events if identifier in e["detail"].get("violations", ())]
            did = "marked it as a false alarm" if is_false else "took the mark off"
            raise AlreadyDone(f"{names[-1] if names else 'Someone'} already {did}")
    return "You marked it as a false alarm." if is_false else "You took the mark off."


def trace_of(log: AuditLog, identifier: str) -> Record | None:
    if (found := _find(log, identifier)) is None:
        return None
    return found[1] if found[0] == "trace" else log.trace(found[1]["trace_id"])


def _find(log: AuditLog, identifier: str) -> tuple[str, Any] | None:
    # The database's own errors become a ConfigError only as they leave `open_log`.
    with suppress(ConfigError):
        return log.find(identifier)
    return None


def _why_no_case(trace: Record) -> str | None:
    """The usual reasons. The download itself gives the rest, which take longer to find."""
    if not all(run["whole"] for run in trace["runs"]):
        return "This run was not in the log's sample, so steps that went well were not kept."
    if not trace["steps"]:
        return "No step of this run is in the log."
    if any(step["content"] is None for step in trace["steps"]):
        return "Messages and results were not recorded, as the guard's capture_content is off."
    return None


ROUTES = [
    Route("/runs/{id}", page(run)),
    Route("/runs/{id}/case", page(case)),
    Route("/steps/{id}", page(step)),
    Route("/false-alarm", action(false_alarm), methods=["POST"]),
]
