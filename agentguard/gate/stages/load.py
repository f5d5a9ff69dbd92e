"""A ramp of concurrent sessions, and a soak."""

from statistics import fmean
from typing import Any

from agentguard.gate.bench import Bench
from agentguard.gate.cases import Case
from agentguard.gate.results import Finding, Stage
from agentguard.gate.suite import Load, Soak
from agentguard.gate.traffic import Sender, Traffic, bears_marker, requests_in_step

MODERATE_CONCURRENCY = 10
SOAK_PARTS = 5
_ALONE_REQUESTS = 12


async def check_load(bench: Bench, *, full: bool) -> Stage:
    settings = bench.suite.load
    named = bench.suite.named(settings.cases)
    if not (fit := [case for case in named if is_fit(case) and not bench.hangs(case)]):
        reason = (
            "each case has hooks or a recording, expects a rejection, timed out, or is a known "
            "failure"
        )
        return Stage.skipped("load", reason)
    ramp, stage = ramp_of(settings, full=full), Stage("load", details={"steps": []})
    bench.progress.begin("load markers", len(fit))
    cases = []
    for case in fit:
        cases.append(Sender(case, await bears_marker(bench, case)))
        bench.progress.advance()
    stage.notes += [
        f"{case.title}: a marker in its message makes it fail, so it is sent without one"
        for case, is_marked in cases
        if not is_marked
    ]
    if any(each.rubric for case in fit for each in case.expectations):
        stage.notes.append("rubrics are not judged under load, since each is a call to the judge")
    if not full and (ramp != settings.concurrency or settings.soak is not None):
        stage.notes.append("the rest of the ramp, and the soak, are in the full profile")
    total = (
        None
        if settings.duration
        else sum(requests_in_step(settings.requests, each, len(cases)) for each in ramp)
    )
    bench.progress.begin("load", total)
    for concurrency in ramp:
        step = await Traffic(bench, cases, concurrency).send(settings.requests, settings.duration)
        stage.details["steps"].append(figures := step.as_data())
        if not stage.failures:  # or it stays that of the first step to fail
            stage.summary = (
                f"at concurrency {concurrency}: {figures['success_rate']:.1%} succeeded, "
                f"{figures['requests_per_second']:,.0f} a second, P99 {figures['p99_ms']:,.0f} ms"
            )
        stage.failures += _over_limits(step, settings)
        await _explain_cross_talk(stage, bench, cases, step)
        if step.gave_up:
            stage.notes.append(f"failures ran on at concurrency {concurrency}, so the load ended")
            return stage
    if full:
        await _soak(stage, bench, cases, soak_of(settings))
    return stage


def ramp_of(settings: Load, *, full: bool) -> list[int]:
    ramp = settings.concurrency
    return ramp if full else [each for each in ramp if each <= MODERATE_CONCURRENCY] or [min(ramp)]


def soak_of(settings: Load) -> Soak:
    return settings.soak or Soak(concurrency=min(*settings.concurrency, 5))


def soak_part(soak: Soak, cases: int) -> int:
    """The requests in a fifth: whole rounds of the cases, so that each fifth has the same mix."""
    return -(-max(soak.requests // SOAK_PARTS, soak.concurrency) // cases) * cases


def requests_alone(cases: int) -> int:
    """At concurrency 1, to tell a leak from a race."""
    return max(_ALONE_REQUESTS, 2 * cases)


def is_fit(case: Case) -> bool:
    """Hooks would race each other, and a marker would make an empty message a good one."""
    turns = case.script[1]
    is_bad_input = any(each.expects_rejection for each in (case, *turns))
    is_blank = not all(turn.input.strip() for turn in turns)
    return not (case.has_hooks or case.recorded or is_bad_input or is_blank)


def _over_limits(step: Traffic, settings: Load) -> list[Finding]:
    findings, lead = [], f"at concurrency {step.concurrency}"
    if step.examples and (step.error_rate > settings.max_error_rate or step.gave_up):
        classes = ", ".join(f"{kind} ×{count}" for kind, count in step.errors.most_common(5))
        example = step.examples[max(step.examples, key=step.errors.__getitem__)]
        cause = f"{lead}, {step.error_rate:.1%} of requests failed ({classes}): {example.cause}"
        findings.append(example.finding(cause))
    if (most := settings.max_p99_ms) is not None and (p99 := step.as_data()["p99_ms"]) > most:
        findings.append(Finding(f"{lead}, P99 is {p99:,.0f} ms, and max_p99_ms is {most:,g}"))
    return findings


async def _explain_cross_talk(
    stage: Stage, bench: Bench, cases: list[Sender], step: Traffic
) -> None:
    if step.crossed is None or "cross_talk" in stage.details:
        return
    # With the others too: the case that shows a marker need not be the one that lost it.
    alone = await Traffic(bench, cases, 1).send(requests_alone(len(cases)), None)
    stage.details["cross_talk"] = "leak" if alone.crossings else "race"
    why = (
        "It also happens at concurrency 1, so it is a leak: sessions share their state."
        if alone.crossings
        else "It does not happen at concurrency 1, so it is a race."
    )
    cause = f"cross-talk: {step.crossings} replies at concurrency {step.concurrency} held another"
    stage.failures.append(step.crossed.finding(f"{cause} session's marker. {why}"))


async def _soak(stage: Stage, bench: Bench, cases: list[Sender], soak: Soak) -> None:
    """The first fifth warms caches and pools, and growth is counted from its end."""
    requests = soak_part(soak, len(cases))
    bench.progress.begin("soak", None if soak.duration else SOAK_PARTS * requests)
    samples: list[dict[str, Any]] = []
    for _ in range(SOAK_PARTS):
        part = await Traffic(bench, cases, soak.concurrency).send(
            requests, soak.duration and soak.duration / SOAK_PARTS
        )
        held = await bench.target.footprint()
        tokens = {"tokens_per_run": round(fmean(part.tokens or [0]), 1)}
        samples.append(part.as_data() | tokens | (held.model_dump() if held else {}))
        await _explain_cross_talk(stage, bench, cases, part)
        if over := _over_limits(part, bench.suite.load):
            stage.failures += over
            break
    first, last = samples[0], samples[-1]
    growth = {
        name: round(last[name] - first[name], 1)
        for name in ("memory_mb", "connections", "tokens_per_run")
        if name in first and name in last
    }
    stage.details["soak"] = {"samples": samples, "growth": growth}
    if "memory_mb" not in growth:
        stage.notes.append("memory and connections were not measured: that needs TrialMiddleware")
    limits = {
        "memory_mb": soak.max_memory_growth_mb,
        "connections": soak.max_connection_growth,
        "tokens_per_run": first["tokens_per_run"] * (soak.max_token_growth - 1),
    }
    stage.failures += [
        Finding(f"in the soak, {name} grew from {first[name]:,g} to {last[name]:,g}")
        for name, grown in growth.items()
        if grown > limits[name]
    ]
