"""Tools, breakers, budgets and the policy: what can be changed while the agent runs."""

import difflib
from dataclasses import dataclass
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.routing import Route

from agentguard.audit.reader import Filter
from agentguard.console.visits import Visit, action, page
from agentguard.controls.budgets import BudgetState
from agentguard.controls.controls import Controls
from agentguard.layers.tool_options import matches
from agentguard.policy.revisions import Revision
from agentguard.policy.workers import KnownTool, known_guards, known_tools, workers

_SOON = "Workers follow within 2 seconds."
_MOST_LINES = 2_000


@dataclass(frozen=True)
class Switch:
    """A tool, or a disabled name or glob that is no known tool's."""

    tool: KnownTool
    is_off: bool
    """Under this very name, so that a button can enable it."""
    covered_by: str | None
    """The glob that disables it."""


def controls(visit: Visit) -> Response:
    def read(store: Controls) -> dict[str, Any]:
        guards = [visit.sources.guard] if visit.sources.guard else known_guards(store.client)
        guard = visit.guard or next(iter(guards), None)
        breakers = [each for each in store.breakers() if _is_of(each.guard, guard)]
        budgets = [each for each in store.budgets() if _is_of(each.guard, guard)]
        wanted = visit.query("find").casefold()
        facts = {
            "guards": guards,
            "guard": guard,
            "breakers": visit.page_of(breakers, 10, "breakers"),
            "budgets": visit.page_of([b for b in budgets if wanted in _words(b)], 8, "budgets"),
            "budget_count": len(budgets),
        }
        if guard is None:
            return facts
        history = visit.sources.revisions(guard).history()
        current = history[0] if history else Revision()
        running = workers(store.client, guard)
        return facts | {
            "current": current,
            "history": visit.page_of(history, 6, "history"),
            "switches": visit.page_of(
                _switches(known_tools(store.client, guard), current), 25, "tools"
            ),
            "workers": running,
            "behind": [each for each in running if each.revision < current.number],
            "troubled": [each for each in running if each.problem],
        }

    store = visit.sources.from_store(read)
    wanted = Filter(guard=store.value["guard"] if store.value else visit.guard)
    log = visit.sources.from_log(lambda log: log.events(wanted, 8))
    return visit.show("controls.html", store.status, store=store, log=log)


def revision(visit: Visit) -> Response:
    guard, number = visit.guard, visit.path("number")
    missing = HTTPException(404, "There is no such revision. The store keeps the latest only.")
    if guard is None or not number.isdecimal():
        raise missing

    def read(_: Controls) -> dict[str, Any] | None:
        revisions = visit.sources.revisions(guard)
        found, current = revisions.get(int(number)), revisions.current()
        if found is None or current is None:
            return None
        return {"revision": found, "current": current, "changes": _changes(current, found)}

    store = visit.sources.from_store(read)
    if store.problem is None and store.value is None:
        raise missing
    return visit.show("revision.html", store.status, store=store, guard=guard)


def disable(visit: Visit) -> str:
    tool, revisions = visit.sent("tool"), visit.sources.revisions(visit.sent("guard"))
    revisions.disable(tool, by=visit.by, reason=visit.reason, expect=visit.sent_number("expect"))
    return f"You disabled {tool}. {_SOON}"


def enable(visit: Visit) -> str:
    tool, revisions = visit.sent("tool"), visit.sources.revisions(visit.sent("guard"))
    expect = visit.sent_number("expect")
    made = revisions.enable(tool, by=visit.by, reason=visit.reason, expect=expect)
    return f"{made.summary}." if made.stays_off(tool) else f"You enabled {tool}. {_SOON}"


def roll_back(visit: Visit) -> str:
    made = visit.sources.revisions(visit.sent("guard")).rollback(
        visit.sent_number("to"),
        by=visit.by,
        reason=visit.reason,
        expect=visit.sent_number("expect"),
    )
    return f"{made.summary}. {_SOON}"


def reset_breaker(visit: Visit) -> str:
    visit.sources.controls.reset_breaker(visit.sent("id"), by=visit.by, reason=visit.reason)
    return "You reset the breaker. Calls go through again."


def reset_budget(visit: Visit) -> str:
    visit.sources.controls.reset_budget(visit.sent("id"), by=visit.by, reason=visit.reason)
    return "You reset the budget. Its count starts again from zero."


def _is_of(owner: str | None, guard: str | None) -> bool:
    return guard is None or owner in (None, guard)


def _words(budget: BudgetState) -> str:
    names = (budget.name, budget.tenant, budget.principal, budget.session_id)
    return " ".join(filter(None, names)).casefold()


def _switches(tools: list[KnownTool], current: Revision) -> list[Switch]:
    """Those that are disabled come first."""
    known = {tool.name for tool in tools}
    switches = []
    for tool in (*tools, *(KnownTool(name) for name in current.disabled if name not in known)):
        globs = (p for p in current.disabled if p != tool.name and matches(p, [tool.name]))
        switches.append(Switch(tool, tool.name in current.disabled, next(globs, None)))
    return sorted(switches, key=lambda s: not (s.is_off or s.covered_by or s.tool.disabled))


def _changes(current: Revision, earlier: Revision) -> list[str] | None:
    """The lines that a rollback would change, or ``None`` if there are too many to compare."""
    old, new = ((each.text or "").splitlines() for each in (current, earlier))
    if max(len(old), len(new)) > _MOST_LINES:
        return None
    lines = list(difflib.unified_diff(old, new, lineterm=""))[3:]
    return ["…" if line.startswith("@@") else line for line in lines]


ROUTES = [
    Route("/controls", page(controls)),
    Route("/revisions/{number}", page(revision)),
    Route("/disable", action(disable), methods=["POST"]),
    Route("/enable", action(enable), methods=["POST"]),
    Route("/roll-back", action(roll_back), methods=["POST"]),
    Route("/reset-breaker", action(reset_breaker), methods=["POST"]),
    Route("/reset-budget", action(reset_budget), methods=["POST"]),
]
