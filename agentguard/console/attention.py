"""What needs a person now."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from agentguard.audit.reader import AuditLog, Filter
from agentguard.console.formats import counted, local, relative
from agentguard.console.rendering import link
from agentguard.console.sources import Sources
from agentguard.console.words import budget_holder
from agentguard.controls.controls import Controls
from agentguard.policy.workers import known_guards, workers
from agentguard.text import clip

_PICKED_UP_SECONDS = 60
_MOST_COUNTED = 50


class Concern(NamedTuple):
    tone: str
    icon: str
    title: str
    detail: str
    link: str


def in_store(sources: Sources, store: Controls, guard: str | None) -> Iterator[Concern]:
    now, mine = sources.clock.time(), (None, guard)
    if waiting := [each for each in store.waiting() if not guard or each.guard in mine]:
        title = counted(len(waiting), "call waits", "calls wait") + " for approval"
        detail = f"The first expires {relative(waiting[0].expires_at, now)}"
        yield Concern("info", "approvals", title, detail, "/approvals")
    if unknown := [each for each in store.unknown_writes() if not guard or each.guard in mine]:
        title = counted(len(unknown), "write needs", "writes need") + " checking"
        detail = f"Did {_some(each.tool for each in unknown)} happen?"
        yield Concern("bad", "alert", title, detail, "/approvals#unknown")
    if stuck := [
        each
        for each in store.approved()
        if (not guard or each.guard in mine)
        and (each.approved_at is None or now - each.approved_at.timestamp() > _PICKED_UP_SECONDS)
    ]:
        title = counted(len(stuck), "approved call has", "approved calls have") + " not run"
        yield Concern("warn", "clock", title, _some(e.tool for e in stuck), "/approvals#approved")
    # One conversation that reaches its own limit is no news.
    budgets = [each for each in store.budgets() if each.scope not in ("session", "test")]
    breakers = store.breakers()
    running = workers(store.client, guard)
    for name in [guard] if guard else known_guards(store.client):
        page = link("/controls", guard=None if sources.guard else name)
        if paused := [each for each in breakers if each.guard == name and each.state == "open"]:
            title = counted(len(paused), "breaker is", "breakers are") + " open"
            detail = "Paused: " + _some(each.name or "" for each in paused)
            yield Concern("bad", "bolt", title, detail, f"{page}#breakers")
        if spent := [each for each in budgets if each.guard == name and each.is_spent]:
            title = counted(len(spent), "budget is", "budgets are") + " used up"
            yield Concern(
                "warn", "gauge", title, _some(map(budget_holder, spent)), f"{page}#budgets"
            )
        if (current := sources.revisions(name).current()) and current.disabled:
            title = counted(len(current.disabled), "tool is", "tools are") + " disabled"
            yield Concern("plain", "off", title, _some(current.disabled), f"{page}#tools")
        if troubled := [each for each in running if each.guard == name and each.problem]:
            title = counted(len(troubled), "worker") + " cannot follow the policy"
            yield Concern("bad", "alert", title, _some(each.host for each in troubled), page)


def in_log(log: AuditLog, guard: str | None, now: float) -> Iterator[Concern]:
    import psutil

    wanted = Filter(since=now - 3_600, real_only=True, guard=guard, outcome="failed")
    if failed := log.runs(wanted, _MOST_COUNTED + 1):
        count = counted(min(len(failed), _MOST_COUNTED), "run")
        title = f"{'Over ' * (len(failed) > _MOST_COUNTED)}{count} failed"
        detail = "In the last hour"
        page = link("/runs", outcome="failed", since=int(now - 3_600), guard=guard)
        yield Concern("bad", "runs", title, detail, page)
    losses = log.losses(psutil.pid_exists)
    if recent := [each for each in losses if now - local(each["started"]).timestamp() < 86_400]:
        title = "The audit log may be missing records"
        detail = f"{relative(recent[-1]['started'], now).capitalize()}: {recent[-1]['cause']}"
        yield Concern("warn", "alert", title, clip(detail, 200), "/runs")


def _some(names: Iterable[str]) -> str:
    unique = list(dict.fromkeys(names))
    shown = ", ".join(clip(name, 40) for name in unique[:3])
    return shown + f" and {len(unique) - 3:,} more" * (len(unique) > 3)
