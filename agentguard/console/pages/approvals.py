"""Calls that wait for a person, and writes whose outcome only a person can find out."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.routing import Route

from agentguard.approval_request import FiledRequest
from agentguard.audit.reader import AuditLog, Filter, Record
from agentguard.console.formats import local
from agentguard.console.timeline import Entry, entries_of, request_in
from agentguard.console.untrusted import arguments_of
from agentguard.console.visits import Visit, action, attachment, page
from agentguard.controls.controls import Controls
from agentguard.errors import AlreadyDone, ConfigError
from agentguard.rules.actions.unknown import UnknownAttempt

ROOM_IN_LIST, ROOM_ON_PAGE = 1_000, 200_000
_PAGE_SIZE = 10
_DECISIONS = ("approved", "denied", "resolved")


@dataclass(frozen=True)
class LeadUp:
    """What the user asked, and the tools that were called before the call that waits."""

    request: Any
    tools: list[Entry]


def approvals(visit: Visit) -> Response:
    def read(controls: Controls) -> dict[str, Any]:
        return {
            "waiting": visit.page_of(controls.waiting(), _PAGE_SIZE),
            "unknown": visit.page_of(controls.unknown_writes(), _PAGE_SIZE, "unknown"),
            "approved": visit.page_of(controls.approved(), _PAGE_SIZE, "approved"),
        }

    store = visit.sources.from_store(read)
    waiting = store.value["waiting"].items if store.value else ()
    log = visit.sources.from_log(
        lambda log: {"lead_ups": _lead_ups(log, waiting), "decisions": _decisions(log, visit)}
    )
    return visit.show(
        "approvals.html",
        store.status,
        store=store,
        log=log,
        arguments_of=lambda call: arguments_of(call.arguments, ROOM_IN_LIST),
    )


def one_call(visit: Visit) -> Response:
    """For arguments that are too long for the list."""
    store = visit.sources.from_store(lambda controls: _find(controls, visit.path("id")))
    call = store.value
    if call is not None and visit.query("download"):
        return attachment(json.dumps(call.arguments, indent=2), "arguments.json")
    if store.problem is None and call is None:
        raise HTTPException(404, "This call no longer waits. It was answered, or it has expired.")
    requests = [call] if isinstance(call, FiledRequest) else []
    return visit.show(
        "approval.html",
        store.status,
        store=store,
        log=visit.sources.from_log(lambda log: {"lead_ups": _lead_ups(log, requests)}),
        is_request=bool(requests),
        arguments_of=lambda call: arguments_of(call.arguments, ROOM_ON_PAGE),
    )


def approve(visit: Visit) -> str:
    with _without_id(request := visit.sent("id")):
        visit.sources.controls.approve(request, by=visit.by, reason=visit.reason)
    return f"You approved {visit.sent('tool')}. It runs once, when the agent picks it up."


def deny(visit: Visit) -> str:
    with _without_id(request := visit.sent("id")):
        visit.sources.controls.deny(request, by=visit.by, reason=visit.reason)
    return f"You denied {visit.sent('tool')}. It will not run."


def resolve(visit: Visit) -> str:
    happened, tool = bool(visit.sent_number("happened")), visit.sent("tool")
    with _without_id(write := visit.sent("id")):
        visit.sources.controls.resolve(write, happened=happened, by=visit.by, reason=visit.reason)
    if happened:
        return f"You recorded that {tool} happened. The agent will not repeat it."
    return f"You recorded that {tool} did not happen. The agent may try it again."


@contextmanager
def _without_id(identifier: str) -> Iterator[None]:
    """The person pressed a button, and has never seen the id that a message gives."""
    try:
        yield
    except ConfigError as error:
        message = str(error).replace(f" {identifier!r}", " like that")
        if isinstance(error, AlreadyDone) and message.startswith("There is no "):
            message = message.partition(": ")[2] or message  # the part that says who did it
        raise type(error)(message.replace(f" {identifier} ", " ")) from None


def _find(controls: Controls, identifier: str) -> FiledRequest | UnknownAttempt | None:
    for listing in (controls.waiting, controls.unknown_writes):
        for call in listing():
            if call.id == identifier:
                return call
    return None


def _lead_ups(log: AuditLog, requests: Sequence[FiledRequest]) -> dict[str, LeadUp]:
    found = {}
    for request in requests:
        entries = entries_of(log.trace(request.trace_id)) if request.trace_id else []
        earlier = [entry for entry in entries if _is_before(entry.step, request)]
        if entries:
            tools = [entry for entry in earlier if entry.step["layer"] == "tool"]
            found[request.id] = LeadUp(request_in(earlier), tools)
    return found


def _is_before(step: Record, request: FiledRequest) -> bool:
    is_itself = step["name"] == request.tool and step["outcome"] == "waiting"
    return not is_itself and local(step["started"]) <= (request.filed_at or request.expires_at)


def _decisions(log: AuditLog, visit: Visit) -> list[Record]:
    events = log.events(Filter(guard=visit.sources.guard), 200)
    return [event for event in events if event["action"] in _DECISIONS][:10]


ROUTES = [
    Route("/approvals", page(approvals)),
    Route("/approvals/{id}", page(one_call)),
    Route("/approve", action(approve), methods=["POST"]),
    Route("/deny", action(deny), methods=["POST"]),
    Route("/resolve", action(resolve), methods=["POST"]),
]
