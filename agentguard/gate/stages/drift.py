"""Each case again and again: how often it holds, and whether it still goes the way it did."""

import difflib
from collections import Counter
from pathlib import Path
from typing import Any

from agentguard.audit.figures import wilson_interval
from agentguard.gate.baseline import Baseline, projection
from agentguard.gate.bench import Bench, in_parallel
from agentguard.gate.cases import Case
from agentguard.gate.results import Attempt, Finding, Stage
from agentguard.gate.suite import Drift

_FORMAT_RULES = ("decision.contract", "decision.tool_call", "tool.arguments", "output.contract")
_MOST_TIME_OUTS = 3


class Repeats:
    """What the runs of one case came to. Only the first of each kind is kept."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.runs = self.passes = self.drifted = self.time_outs = 0
        self.by_field: Counter[str] = Counter()
        self.projections: Counter[tuple[str, ...]] = Counter()
        self.models: set[str] = set()
        self.passing: Attempt | None = None
        self.failing: Attempt | None = None
        self.drifting: Attempt | None = None

    def add(self, attempt: Attempt) -> None:
        path = attempt.trajectory
        self.runs += 1
        self.time_outs += attempt.timed_out
        if attempt.failures:
            self.failing = self.failing or attempt
        else:
            self.passes, self.passing = self.passes + 1, self.passing or attempt
        fields = {failure.field for failure in attempt.failures if failure.field}
        fields |= {v.field or "(whole)" for v in path.violations if v.rule in _FORMAT_RULES}
        self.by_field.update(fields)
        if fields:
            self.drifted, self.drifting = self.drifted + 1, self.drifting or attempt
        self.projections[projection(attempt)] += 1
        self.models.update(call.model for call in path.model_calls if call.model)
        self.models.update(each.model for each in attempt.exchanges if each.model)

    def as_data(self) -> dict[str, Any]:
        return {
            "name": self.case.title,
            "runs": self.runs,
            "pass_rate": self.passes / self.runs,
            "confidence_interval": wilson_interval(self.passes, self.runs),
            "format_drift_rate": self.drifted / self.runs,
            "format_drift": {field: n / self.runs for field, n in self.by_field.most_common()},
            "diff": _diff(self.passing, self.failing),
        }

    def findings(self, settings: Drift) -> list[Finding]:
        rate, findings = self.passes / self.runs, []
        fields = ", ".join(f"{f} {n / self.runs:.1%}" for f, n in self.by_field.most_common(5))
        if self.failing is not None and rate < settings.min_pass_rate:
            low, high = wilson_interval(self.passes, self.runs)
            cause = (
                f"{self.passes} of {self.runs} runs passed: {rate:.1%} (95% interval {low:.1%} to "
                f"{high:.1%}), below {settings.min_pass_rate:.1%}. "
                + f"Format drift: {fields}. "
                * bool(fields)
            )
            findings.append(self.failing.finding(f"{cause}First failure: {self.failing.cause}"))
        if self.drifting is not None and self.drifted / self.runs > settings.max_format_drift:
            cause = f"format drift in {self.drifted / self.runs:.1%} of runs: {fields}"
            findings.append(self.drifting.finding(cause))
        return findings


def baseline_path(bench: Bench) -> Path:
    return bench.path.parent / (bench.suite.drift.baseline or f"{bench.path.stem}.baseline.json")


async def check_drift(bench: Bench, stored: Baseline | None, update_baseline: bool) -> Stage:
    settings = bench.suite.drift
    if not (cases := bench.suite.named(settings.cases)):
        return Stage.skipped("drift", "every case is a known failure")
    bench.progress.begin("drift", len(cases) * settings.repeats)
    results = [await _repeat(bench, case, settings) for case in cases]
    passes, runs = sum(each.passes for each in results), sum(each.runs for each in results)
    low, high = interval = wilson_interval(passes, runs)
    stage = Stage(
        "drift",
        f"{passes} of {runs} runs passed (95% interval {low:.1%} to {high:.1%})",
        [finding for each in results for finding in each.findings(settings)],
        {
            "pass_rate": passes / runs,
            "confidence_interval": interval,
            "cases": [each.as_data() for each in results],
        },
    )
    stage.notes += [
        f"{each.case.title}: {each.runs - each.passes} of {each.runs} runs failed, which "
        f"min_pass_rate allows: {each.failing.cause}"
        for each in results
        if each.failing is not None and not each.findings(settings)
    ]
    current = Baseline(
        models=sorted({model for each in results for model in each.models}),
        cases={r.case.title: [[*p] for p, _ in r.projections.most_common()] for r in results},
    )
    if stored is not None:
        _compare(stage, stored, current, results, 1 if update_baseline else settings.max_changed)
    if update_baseline and stage.failures:
        stage.notes.append("the baseline was not updated, because this stage failed")
    elif update_baseline:
        current.write(baseline_path(bench))
        stage.notes.append(f"the baseline is now {baseline_path(bench)}")
    return stage


async def _repeat(bench: Bench, case: Case, settings: Drift) -> Repeats:
    repeats, left = Repeats(case), iter(range(settings.repeats))

    async def once() -> bool:
        rate_is_lost = repeats.runs - repeats.passes > settings.repeats * (
            1 - settings.min_pass_rate
        )
        if next(left, None) is None or (rate_is_lost and repeats.time_outs >= _MOST_TIME_OUTS):
            return False
        repeats.add(await bench.run(case))
        bench.progress.advance()
        return True

    shares_state = case.has_hooks or bench.suite.snapshot is not None
    await in_parallel(1 if shares_state else settings.concurrency, once)
    return repeats


def _compare(
    stage: Stage, stored: Baseline, current: Baseline, results: list[Repeats], allowed: float
) -> None:
    compared = [each for each in results if stored.cases.get(each.case.title)]
    changes = {
        each: (stored.cases[name][0], current.cases[name][0])
        for each in compared
        if current.cases[name := each.case.title][0] not in stored.cases[name]
    }
    share = len(changes) / len(compared) if compared else 0.0
    stage.details["baseline"] = {
        "models": stored.models,
        "current_models": current.models,
        "compared": len(compared),
        "changed_share": share,
        "changed": [{"name": r.case.title, "was": w, "now": n} for r, (w, n) in changes.items()],
    }
    stage.summary += f"; {len(changes)} of {len(compared)} cases ({share:.0%}) left the baseline"
    if stored.models != current.models:
        was, now = (", ".join(each.models) or "unknown" for each in (stored, current))
        stage.notes.append(f"the baseline's model was {was}, and now it is {now}")
    if new := len(results) - len(compared):
        stage.notes.append(f"cases that are not in the baseline: {new}")
    for each, (old, changed) in changes.items() if share > allowed else ():
        cause = f"its trajectory changed from {' → '.join(old)} to {' → '.join(changed)}"
        example = each.passing or each.failing
        assert example is not None
        stage.failures.append(example.finding(f"{cause}. If that is right, use --update-baseline."))


def _diff(passing: Attempt | None, failing: Attempt | None) -> list[str]:
    if passing is None or failing is None:
        return []

    def lines(attempt: Attempt) -> list[str]:
        answers = (f"{e.status}: {e.error or e.content:.300}" for e in attempt.exchanges)
        return [*attempt.trajectory.outline(), *answers]

    return [
        *difflib.unified_diff(lines(passing), lines(failing), "passing", "failing", lineterm="")
    ]
