"""How the agent is doing, and what needs attention now."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from starlette.responses import Response
from starlette.routing import Route

from agentguard.audit.overview import Overview, guards
from agentguard.audit.overview import overview as add_up
from agentguard.audit.reader import AuditLog, Filter
from agentguard.console import attention, formats
from agentguard.console.charts import Chart, Period, Series, bars, lines
from agentguard.console.ranges import RANGES, Range
from agentguard.console.rendering import link
from agentguard.console.visits import Visit, page
from agentguard.console.words import RUN_OUTCOMES, rule_in_words
from agentguard.controls.controls import Controls

_RULE_TONES = ("info", "teal", "pink", "brown")


def overview(visit: Visit) -> Response:
    key = visit.query("range") if visit.query("range") in RANGES else "24h"
    sources, guard, now = visit.sources, visit.guard, visit.sources.clock.time()
    since, until = RANGES[key].bounds(now)

    def read(log: AuditLog) -> dict[str, Any]:
        wanted = Filter(since, until, real_only=True, guard=guard)
        found = add_up(log, wanted, RANGES[key].periods)
        return {
            "found": found,
            "charts": _charts(found, RANGES[key], visit.query("guard")),
            "concerns": list(attention.in_log(log, guard, now)),
            "guards": [] if sources.guard else guards(log),
        }

    def concerns_in(store: Controls) -> list[attention.Concern]:
        return list(attention.in_store(sources, store, guard))

    # Side by side, as each mostly waits for its own server.
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(sources.from_store, concerns_in)
        log, store = sources.from_log(read), reading.result()
    concerns = [*(store.value or ()), *(log.value["concerns"] if log.value else ())]
    return visit.show(
        "overview.html", store=store, log=log, concerns=concerns, ranges=RANGES, chosen=key
    )


def _charts(found: Overview, stretch: Range, guard: str) -> dict[str, Chart]:
    buckets = found.buckets
    periods = [
        Period(
            stretch.tick(each.start),
            formats.when(each.start),
            link("/runs", since=round(each.start), until=round(each.end), guard=guard),
        )
        for each in buckets
    ]
    # What went wrong is at the bottom, where heights are easiest to compare.
    tones = {"failed": "bad", "stopped": "stop", "degraded": "warn", "ok": "calm"}
    outcomes = [
        Series(RUN_OUTCOMES[name].text, tone, [each.outcomes[name] for each in buckets])
        for name, tone in tones.items()
    ]
    if any(others := [each.runs - sum(map(each.outcomes.__getitem__, tones)) for each in buckets]):
        outcomes.append(Series("Other", "plain", others))
    tops = [ranked.name for ranked in found.top_rules[: len(_RULE_TONES)]]
    rules = [
        Series(rule_in_words(rule), tone, [each.violations[rule] for each in buckets])
        for rule, tone in zip(tops, _RULE_TONES, strict=False)
    ]
    rest = [sum(n for rule, n in each.violations.items() if rule not in tops) for each in buckets]
    if any(rest) or not rules:
        rules.append(Series("Others", "plain", rest))
    latency = [
        Series("Typical (median)", "info", [each.p50 for each in buckets]),
        Series("Slow (95th percentile)", "pink", [each.p95 for each in buckets]),
    ]
    if found.total.cost:
        spend = bars(periods, [Series("Cost", "info", [b.cost for b in buckets])], formats.money)
    else:  # nothing is priced unless a budget is in money
        tokens = Series("Tokens", "info", [each.tokens for each in buckets])
        spend = bars(periods, [tokens], formats.number, formats.short)
    return {
        "runs": bars(periods, outcomes, formats.number, formats.short),
        "violations": bars(periods, rules, formats.number, formats.short),
        "latency": lines(periods, latency, formats.duration),
        "spend": spend,
    }


ROUTES = [Route("/", page(overview))]
