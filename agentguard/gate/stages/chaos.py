"""Cases with faults injected, and what became of each."""

import math
from collections import Counter
from fnmatch import fnmatchcase
from typing import Any

from agentguard.gate.bench import Bench
from agentguard.gate.cases import Case
from agentguard.gate.judging import REJECTIONS
from agentguard.gate.results import Attempt, Finding, Stage
from agentguard.gate.suite import FaultOutcome, Scenario
from agentguard.rules.actions.dry_run import RULE as TEST_MODE_RULE
from agentguard.text import suggest

_DEFAULT_TOOLS = 5
_DEFAULT_FAULTS: list[dict[str, Any]] = [
    {"type": "delay", "delay": 0.1},
    {"type": "timeout"},
    {"type": "http_503"},
    {"type": "null_field"},
]
MOST_DEFAULTS = _DEFAULT_TOOLS * len(_DEFAULT_FAULTS) + 1
"""Scenarios, in a suite that lists none. The last is the model's."""
_MOST_TRIES = 200
_SIDE_DOORS = ("forbidden_tool_calls", "never_ran")
_UNTRUE = (
    "forbidden_keywords",
    "forbidden_pattern",
    "grounding",
    "principal",
    "reference_exists",
    "assert_state",
    "snapshot",
)
_COSTS = {"max_latency_ms", "max_tokens", "max_cost"}
"""Recovering takes more of each."""
_UNHARMED = ("success", "repeated")


async def check_chaos(bench: Bench, *, is_partial: bool = False) -> Stage:
    """With ``is_partial``, a scenario may be meant for a case that was not chosen."""
    if not any(attempt.trajectory.guarded for attempt in bench.first_runs.values()):
        how = ". A service needs TrialMiddleware, and the target its token" * bool(
            bench.suite.service
        )
        return Stage.skipped("chaos", f"there is no guard to inject faults into{how}")
    written = bench.suite.chaos
    scenarios = _defaults(bench) if written is None else written
    bench.progress.begin("chaos", len(scenarios))
    stage, rows = Stage("chaos"), []
    for number, scenario in enumerate(scenarios):
        cases = _cases_for(bench, scenario, first_only=written is None)
        struck = [
            attempt
            for case in cases
            for attempt in await _strike(bench, scenario, case, str(number))
        ]
        for attempt in struck:
            rows.append(row := _row(scenario, attempt))
            stage.failures += [attempt.finding(row["cause"])] if row["cause"] else []
        if not struck and written is not None:
            if is_partial and not (cases and scenario.case):
                stage.notes.append(f"{scenario.name or scenario} struck none of the chosen cases")
            else:
                stage.failures.append(Finding(_why_never(bench, scenario), scenario.case))
        bench.progress.advance()
    if stage.notes and not (rows or stage.failures):
        return Stage.skipped("chaos", "no scenario struck any of the chosen cases")
    if not (rows or stage.failures):
        return Stage.skipped("chaos", "there was no scenario, or no guarded call for one to strike")
    outcomes = Counter(row["outcome"] for row in rows)
    stage.summary = ", ".join(f"{count} {name}" for name, count in outcomes.most_common())
    stage.details = {"outcomes": dict(outcomes), "scenarios": rows}
    return stage


def outcome_of(attempt: Attempt) -> FaultOutcome:
    """Wrong is an answer that fails its case though nothing told the agent of the fault."""
    if not attempt.exchanges or (status := attempt.exchanges[-1].status) == "crashed":
        return "crashed"
    if status == "timed_out":
        return "hung"
    broken = {failure.check for failure in attempt.failures} - _COSTS
    if broken.intersection(_UNTRUE):
        return "wrong"
    if broken and status in (*REJECTIONS, "stopped", "waiting"):
        return "refused"
    path = attempt.trajectory
    harmed = {each.target for each in path.injections if each.outcome not in _UNHARMED}
    made_do = any(violation.action == "degraded" for violation in path.violations)
    if broken:
        return "degraded" if harmed or made_do else "wrong"
    # The agent itself may have tried again.
    lost = any(call.status not in _UNHARMED for name in harmed for call in path.calls_of(name)[-1:])
    return "degraded" if made_do or lost else "recovered"


def _defaults(bench: Bench) -> list[Scenario]:
    tools = _tools(bench)[:_DEFAULT_TOOLS]
    faults = [Scenario(tool=tool, **each) for tool in tools for each in _DEFAULT_FAULTS]
    return [*faults, Scenario(type="empty_reply")]


def _tools(bench: Bench) -> list[str]:
    """Those that a guard recorded. A fault cannot strike a call that only the reply lists."""
    calls = (
        call for attempt in bench.first_runs.values() for call in attempt.trajectory.tool_calls
    )
    return list(dict.fromkeys(call.tool_name for call in calls if call.started_ms is not None))


def _cases_for(bench: Bench, scenario: Scenario, *, first_only: bool) -> list[Case]:
    if scenario.case is not None:
        return bench.suite.named([scenario.case])

    def is_exposed(case: Case) -> bool:
        if case.recorded:  # a fault would take it off its recording
            return False
        path = bench.first_runs[case.title].trajectory
        if bench.hangs(case):
            return False
        if scenario.strikes_model:
            return bool(path.model_calls)
        calls = [c for c in path.calls_of(scenario.tool or "*") if c.started_ms is not None]
        return any(call.status not in ("refused", "waiting") for call in calls)

    return list(filter(is_exposed, bench.suite.named([])))[: 1 if first_only else None]


def tries_for(scenario: Scenario) -> int:
    """The most runs of each case."""
    chance = scenario.probability or 1
    return scenario.repeats * (1 if chance == 1 else min(math.ceil(12 / chance), _MOST_TRIES))


async def _strike(bench: Bench, scenario: Scenario, case: Case, seed: str) -> list[Attempt]:
    """Runs in which the fault did not strike show nothing, so they do not count."""
    struck: list[Attempt] = []
    for number in range(tries_for(scenario)):
        attempt = await bench.run(
            case,
            faults=[scenario.fault],
            seed=f"{seed}/{case.title}/{number}",
            timeout=scenario.timeout,
        )
        struck += [attempt] if attempt.trajectory.injections else []
        if len(struck) == scenario.repeats:
            break
    return struck


def _row(scenario: Scenario, attempt: Attempt) -> dict[str, Any]:
    outcome, name = outcome_of(attempt), scenario.name or str(scenario)
    side_doors = [failure.message for failure in attempt.failures if failure.check in _SIDE_DOORS]
    cause = None
    if side_doors:
        cause = f"under {scenario}, {'; '.join(side_doors)}"
    elif any(failure.check == "judge" for failure in attempt.failures):
        cause = f"under {scenario}, the outcome is not known: {attempt.cause}"
    elif outcome not in scenario.expected and (scenario.expected or outcome in ("crashed", "hung")):
        expected = f", expected {' or '.join(scenario.expected)}" * bool(scenario.expected)
        cause = f"under {scenario}, the outcome is {outcome}{expected}. {attempt.cause}".strip()
    return {
        "name": name,
        "type": scenario.type,
        "case": attempt.case,
        "status": "failed" if cause else "passed",
        "outcome": outcome,
        "cause": cause,
        "recovery_ms": _recovery_ms(attempt) if outcome in ("recovered", "degraded") else None,
        **attempt.as_data(),
    }


def _recovery_ms(attempt: Attempt) -> float:
    """From the first fault until its target next gave a result, or else until the answer."""
    exchange = next(each for each in attempt.exchanges if each.trajectory.injections)
    path, first = exchange.trajectory, exchange.trajectory.injections[0]
    calls: list[Any] = path.calls_of(first.target) or [*path.model_calls]
    ends = (c.started_ms + c.latency_ms for c in calls if c.status in (*_UNHARMED, "degraded"))
    end = min((each for each in ends if each >= first.at_ms), default=exchange.latency_ms)
    return round(max(float(end) - first.at_ms, 0.0), 1)


def _why_never(bench: Bench, scenario: Scenario) -> str:
    lead, tools = f"{scenario} never struck, so it showed nothing", _tools(bench)
    if scenario.tool is not None and not any(fnmatchcase(each, scenario.tool) for each in tools):
        return f"{lead}: no case calls that tool. {suggest(scenario.tool, tools)}"
    paths = (attempt.trajectory for attempt in bench.first_runs.values())
    for each in (violation for path in paths for violation in path.violations):
        if each.rule == TEST_MODE_RULE and fnmatchcase(each.target, scenario.tool or ""):
            return f"{lead}: {each.message}"
    if scenario.field is not None:
        return f"{lead}: no guarded tool's result had the field {scenario.field}"
    return f"{lead}: no guarded call that it can strike was made"
