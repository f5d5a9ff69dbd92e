"""Each case again and again: how often it holds, and whether it still goes the way it did."""

import difflib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from agentguard.audit.figures import wilson_interval
from agentguard.gate.baseline import VERSION, Baseline, projection
from agentguard.gate.baseline_values import is_exempt
from agentguard.gate.baseline_writes import Calls, stable_writes, write_changes, writes_of
from agentguard.gate.bench import Bench, in_parallel
from agentguard.gate.cases import Case
from agentguard.gate.results import Attempt, Finding, Stage
from agentguard.gate.suite import Drift

_FORMAT_RULES = ("decision.contract", "decision.tool_call", "tool.arguments", "output.contract")
_MOST_TIME_OUTS = 3
_MOST_SAMPLES = 10_000
_FEW_RUNS = 5


class _Kind(NamedTuple):
    passed: bool
    writes: str


@dataclass
class _Written:
    """The writes that some runs had in common."""

    calls: dict[str, Calls]
    example: Finding
    runs: int = 0


class Repeats:
    """What the runs of one case came to. Only the first of each kind is kept."""

    def __init__(self, case: Case, exempt: Sequence[str] = ()) -> None:
        self.case, self.exempt = case, exempt
        self.runs = self.passes = self.drifted = self.time_outs = 0
        self.by_field: Counter[str] = Counter()
        self.projections: Counter[tuple[str, ...]] = Counter()
        self.models: set[str] = set()
        self.passing: Attempt | None = None
        self.failing: Attempt | None = None
        self.drifting: Attempt | None = None
        self.writes: dict[_Kind, _Written] = {}
        self.samples: dict[str, list[Any]] = {
            name: [] for name in ("passed", "latency_ms", "tokens", "cost")
        }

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
        calls = writes_of(path.tool_calls, self.exempt)
        kind = _Kind(not attempt.failures, repr(calls))
        self.writes.setdefault(kind, _Written(calls, attempt.finding())).runs += 1
        if self.runs <= _MOST_SAMPLES:
            sample = (kind.passed, attempt.latency_ms, attempt.tokens, attempt.cost)
            for column, value in zip(self.samples.values(), sample, strict=True):
                column.append(value)

    def as_data(self) -> dict[str, Any]:
        return {
            "name": self.case.title,
            "runs": self.runs,
            "pass_rate": self.passes / self.runs,
            "confidence_interval": wilson_interval(self.passes, self.runs),
            "format_drift_rate": self.drifted / self.runs,
            "format_drift": {field: n / self.runs for field, n in self.by_field.most_common()},
            "diff": _diff(self.passing, self.failing),
            "samples": self.samples,
            "first_failure": self.failing and self.failing.as_data(),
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


async def check_drift(
    bench: Bench, stored: Baseline | None, update_baseline: bool, *, is_partial: bool = False
) -> Stage:
    """``is_partial`` says that the suite was narrowed to some of its cases."""
    settings = bench.suite.drift
    if not (cases := bench.suite.named(settings.cases)):
        if settings.cases:
            return Stage.skipped("drift", "none of its cases was chosen")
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
    current, left_out = _baseline_of(bench, results)
    if stored is not None:
        limits = settings.model_copy(update={"max_changed": 1}) if update_baseline else settings
        _compare(stage, stored, current, results, limits)
        stage.notes += [] if update_baseline else _unchecked(stored, results)
    if not is_partial:
        stage.notes += _unused_exemptions(results, settings.ignore_arguments)
    if update_baseline and stage.failures:
        stage.notes.append("the baseline was not updated, because this stage failed")
    elif update_baseline:
        (current.over(stored) if stored and is_partial else current).write(baseline_path(bench))
        stage.notes += [f"the baseline is now {baseline_path(bench)}", *left_out]
    return stage


async def _repeat(bench: Bench, case: Case, settings: Drift) -> Repeats:
    repeats, left = Repeats(case, settings.ignore_arguments), iter(range(settings.repeats))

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


def _baseline_of(bench: Bench, results: list[Repeats]) -> tuple[Baseline, list[str]]:
    """The baseline that these runs make, and notes on what it cannot hold."""
    writes, notes, thin = {}, [], []
    for each in results:
        name, first = each.case.title, bench.first_runs.get(each.case.title)
        # A failure that min_pass_rate allows must not make its writes the accepted ones.
        runs = [run for run in each.writes if run.passed] or [*each.writes]
        seen = [each.writes[run].calls for run in runs]
        count = sum(each.writes[run].runs for run in runs)
        if first is not None and not first.failures:  # so that even one repeat shows what varies
            seen.append(writes_of(first.trajectory.tool_calls, each.exempt))
            count += 1
        writes[name], varied = stable_writes(seen, each.exempt)
        if varied:
            notes.append(f"{name}: left out of the baseline, as it varied: {_some(varied)}")
        if writes[name] and count < _FEW_RUNS:
            thin.append(name)
    if thin:
        notes.append(
            f"fewer than {_FEW_RUNS} runs cannot show which writes are stable, so raise repeats "
            f"or set ignore_arguments if these vary: {_some(thin)}"
        )
    baseline = Baseline(
        version=VERSION,
        models=sorted({model for each in results for model in each.models}),
        cases={r.case.title: [[*p] for p, _ in r.projections.most_common()] for r in results},
        writes=writes,
    )
    return baseline, notes


def _compare(
    stage: Stage, stored: Baseline, current: Baseline, results: list[Repeats], settings: Drift
) -> None:
    compared = [each for each in results if stored.cases.get(each.case.title)]
    changes = {
        each: (stored.cases[name][0], current.cases[name][0])
        for each in compared
        if current.cases[name := each.case.title][0] not in stored.cases[name]
    }
    writes = _changed_writes(stage, stored, compared, settings)
    changed = len(changes.keys() | writes.keys())
    share = changed / len(compared) if compared else 0.0
    stage.details["baseline"] = {
        "version": stored.version,
        "models": stored.models,
        "current_models": current.models,
        "compared": len(compared),
        "changed_share": share,
        "changed": [{"name": r.case.title, "was": w, "now": n} for r, (w, n) in changes.items()],
        "changed_writes": [{"name": f.case, "change": f.cause} for f in writes.values()],
    }
    stage.summary += f"; {changed} of {len(compared)} cases ({share:.0%}) left the baseline"
    if stored.models != current.models:
        was, now = (", ".join(each.models) or "unknown" for each in (stored, current))
        stage.notes.append(f"the baseline's model was {was}, and now it is {now}")
    if new := len(results) - len(compared):
        stage.notes.append(f"cases that are not in the baseline: {new}")
    if share <= settings.max_changed:
        stage.notes += [f"{found.case}: {found.cause}" for found in writes.values()]
        return
    for each in compared:
        causes, example = [], each.passing or each.failing
        assert example is not None
        if each in changes:
            was, now = (" → ".join(path) for path in changes[each])
            causes.append(f"its trajectory changed from {was} to {now}")
        if each in writes:
            causes.append(writes[each].cause)
        if causes:
            cause = f"{', and '.join(causes)}. If that is right, use --update-baseline."
            stage.failures.append(replace(writes.get(each) or example.finding(), cause=cause))


def _changed_writes(
    stage: Stage, stored: Baseline, compared: list[Repeats], settings: Drift
) -> dict[Repeats, Finding]:
    """The cases in which fewer runs than ``min_pass_rate`` wrote as the baseline says."""
    found = {}
    for each in compared:
        if (was := stored.writes.get(name := each.case.title)) is None:
            continue
        odd = [
            (seen, change)
            for seen in each.writes.values()
            if (change := write_changes(was, seen.calls, settings.ignore_arguments))
        ]
        if not odd:
            continue
        runs = sum(seen.runs for seen, _ in odd)
        commonest, change = max(odd, key=lambda pair: pair[0].runs)
        cause = f"its writes changed in {runs} of {each.runs} runs: {change}"
        # A change in most runs counts, however low a pass rate the suite allows.
        if (each.runs - runs) / each.runs < max(settings.min_pass_rate, 0.5):
            found[each] = replace(commonest.example, cause=cause)
        else:
            stage.notes.append(f"{name}: {cause}, which min_pass_rate allows")
    return found


def _unchecked(stored: Baseline, results: list[Repeats]) -> list[str]:
    remedy = "so the count and values of writes are not checked. --update-baseline adds them."
    if stored.version < VERSION:
        return [f"the baseline is version {stored.version}, {remedy}"]
    names = [each.case.title for each in results]
    older = [name for name in names if name in stored.cases and name not in stored.writes]
    return [f"{_some(older)}: accepted in a version 1 baseline, {remedy}"] if older else []


def _unused_exemptions(results: list[Repeats], patterns: list[str]) -> list[str]:
    written = (seen.calls.items() for each in results for seen in each.writes.values())
    paths = {(t, p) for run in written for t, calls in run for call in calls.values for p in call}
    return [
        f"ignore_arguments: {pattern} matches no parameter of a write"
        for pattern in patterns
        if not any(is_exempt(tool, path, [pattern]) for tool, path in paths)
    ]


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")


def _diff(passing: Attempt | None, failing: Attempt | None) -> list[str]:
    if passing is None or failing is None:
        return []

    def lines(attempt: Attempt) -> list[str]:
        answers = (f"{e.status}: {e.error or e.content:.300}" for e in attempt.exchanges)
        return [*attempt.trajectory.outline(), *answers]

    return [
        *difflib.unified_diff(lines(passing), lines(failing), "passing", "failing", lineterm="")
    ]
