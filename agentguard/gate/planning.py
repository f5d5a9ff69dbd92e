"""How many requests a profile will send, worked out from the suite alone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from agentguard.gate.cases import Case
from agentguard.gate.selection import STAGES, Selection
from agentguard.gate.stages import chaos, load
from agentguard.gate.suite import Suite
from agentguard.gate.traffic import MOST_MARKER_TRIALS, requests_in_step


@dataclass
class StagePlan:
    """A request is one message to the agent, which may make several model calls to answer it."""

    name: str
    requests: int | None = 0
    """If every case passes. ``None`` where only a run can tell."""
    most: float = 0
    """Whatever happens. Infinite for a stage that runs for a duration."""
    judge_calls: int = 0
    """At most."""
    remarks: list[str] = field(default_factory=list)


def plan(suite: Suite, profile: str, selection: Selection) -> list[StagePlan]:
    planners: dict[str, Callable[[Suite], StagePlan]] = {
        "environment": lambda _: StagePlan("environment"),
        "cases": lambda part: _each_case("cases", part.cases, 1),
        "drift": lambda part: _each_case("drift", part.named(part.drift.cases), part.drift.repeats),
        "load": lambda part: _load(part, full=profile == "full"),
        "chaos": _chaos,
        "long_session": _long_session,
    }
    plans = [
        planners[name](suite.model_copy(update={"cases": selection.cases[name]}))
        if name in selection.cases
        else StagePlan(name, remarks=[f"skipped: {selection.skipped[name]}"])
        for name in STAGES
    ]
    if suite.judge is not None and suite.judge.offline:
        for each in plans:
            each.judge_calls = 0
    return plans


def _turns(cases: Sequence[Case]) -> int:
    return sum(len(case.script[1]) for case in cases)


def _rubrics(cases: Sequence[Case]) -> int:
    return sum(len(each.rubric) for case in cases for each in case.expectations)


def _each_case(name: str, cases: list[Case], times: int) -> StagePlan:
    return StagePlan(name, times * _turns(cases), times * _turns(cases), times * _rubrics(cases))


def _load(suite: Suite, *, full: bool) -> StagePlan:
    settings = suite.load
    if not (cases := [case for case in suite.named(settings.cases) if load.is_fit(case)]):
        return StagePlan("load", remarks=["skipped: no case can be sent under load"])

    def step(concurrency: int, requests: int) -> int:
        rounds, rest = divmod(requests_in_step(requests, concurrency, len(cases)), len(cases))
        return rounds * _turns(cases) + _turns(cases[:rest])

    ramp, remarks = load.ramp_of(settings, full=full), []
    requests = _turns(cases)  # each is first tried with a marker
    if settings.duration:
        remarks.append(f"the ramp sends all that it can for {settings.duration * len(ramp):g} s")
    else:
        requests += sum(step(each, settings.requests) for each in ramp)
    if full and (soak := load.soak_of(settings)).duration:
        remarks.append(f"the soak sends all that it can for {soak.duration:g} s")
    elif full:
        requests += load.SOAK_PARTS * step(soak.concurrency, load.soak_part(soak, len(cases)))
    if remarks:
        return StagePlan("load", None, math.inf, remarks=remarks)
    more = (MOST_MARKER_TRIALS - 1) * _turns(cases) + step(1, load.requests_alone(len(cases)))
    why = "more are sent only to explain cross-talk, or a case that fails with a marker"
    return StagePlan("load", requests, requests + more, remarks=[why])


def _chaos(suite: Suite) -> StagePlan:
    exposed = [case for case in suite.named([]) if not case.recorded]
    most = judge_calls = 0
    if suite.chaos is None:  # each default scenario takes one case
        most = chaos.MOST_DEFAULTS * max((_turns([case]) for case in exposed), default=0)
        judge_calls = chaos.MOST_DEFAULTS * max((_rubrics([case]) for case in exposed), default=0)
    for scenario in suite.chaos or ():
        cases = exposed if scenario.case is None else suite.named([scenario.case])
        most += chaos.tries_for(scenario) * _turns(cases)
        judge_calls += chaos.tries_for(scenario) * _rubrics(cases)
    if not most:
        return StagePlan("chaos", remarks=["skipped: no scenario has a case to strike"])
    why = "it depends on the tools that the cases call, and on when a fault strikes"
    return StagePlan("chaos", None, most, judge_calls, [why])


def _long_session(suite: Suite) -> StagePlan:
    settings = suite.long_session
    if not settings.messages and all(case.has_hooks or case.recorded for case in suite.named([])):
        return StagePlan("long_session", remarks=["skipped: no case can be repeated"])
    why = "none are sent if the target reports no tokens"
    return StagePlan("long_session", settings.turns, settings.turns, remarks=[why])
