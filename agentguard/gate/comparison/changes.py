"""Which differences between two reports are beyond noise.

A difference must be significant, and larger than its margin. Bonferroni's rule shares one 3% chance
of a false alarm among all tests: half for the suite's totals and half for the single cases.
"""

from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal

from agentguard.errors import ConfigError
from agentguard.gate.baseline_writes import stable_writes, write_changes, writes_of
from agentguard.gate.comparison.reading import CaseResult, CaseRun, Results
from agentguard.gate.comparison.significance import (
    Estimate,
    Pairs,
    Sample,
    count_test,
    mean_estimate,
    rank_test,
    rate_estimate,
    smallest_p,
)

FALSE_ALARMS = 0.03
"""Less than 1 in 20, since a machine that is busy enough to beat the latency margin adds more."""

Measure = Literal["pass rate", "latency", "tokens", "cost"]
MEASURES: tuple[Measure, ...] = ("pass rate", "latency", "tokens", "cost")
Verdict = Literal[
    "worse", "better", "unconfirmed", "within noise", "within margin", "not judged", "unknown"
]
"""``unconfirmed`` looks worse, in runs too few for any difference to be significant."""


@dataclass(frozen=True)
class Margins:
    """How large a difference must be to matter."""

    pass_rate: float = 0.02
    tokens: float = 0.1
    cost: float = 0.1
    latency: float = 0.75
    latency_ms: float = 50


@dataclass(frozen=True)
class Change:
    measure: Measure
    old: Estimate | None
    new: Estimate | None
    verdict: Verdict
    has_enough_runs: bool = True


@dataclass(frozen=True)
class CaseComparison:
    name: str
    old: CaseResult | None
    new: CaseResult | None
    changes: list[Change] = field(default_factory=list)

    @property
    def status(self) -> str:
        if self.old is None or self.new is None:
            return "added" if self.old is None else "removed"
        verdicts = {change.verdict for change in self.changes}
        if found := [each for each in ("worse", "unconfirmed", "better") if each in verdicts]:
            return found[0]
        return "same" if _outline(self.old.first) == _outline(self.new.first) else "changed"

    @property
    def shown(self) -> tuple[CaseRun | None, CaseRun | None]:
        """A run of each side. The side that failed more often shows a failure."""
        old, new = (side.first if side else None for side in (self.old, self.new))
        if self.old and self.new:
            was, now = (sum(side.passed) / len(side.passed) for side in (self.old, self.new))
            old = self.old.failing or old if was < now else old
            new = self.new.failing or new if now < was else new
        return old, new

    @property
    def write_change(self) -> str:
        """Between the two runs that are shown. Whether it is a fault is for the baseline to say."""
        old, new = self.shown
        if old is None or new is None:
            return ""
        stored, _ = stable_writes([writes_of(old.tool_calls)], ())
        return write_changes(stored, writes_of(new.tool_calls), ())


@dataclass(frozen=True)
class Comparison:
    old: Results
    new: Results
    margins: Margins
    totals: list[Change]
    """Over the cases that both reports have."""
    cases: list[CaseComparison]
    """The worst first."""
    notes: list[str]
    """In our own words only, so they need no escaping."""

    @property
    def verdict(self) -> Literal["regression", "inconclusive", "no regression"]:
        changes = [*self.totals, *(change for case in self.cases for change in case.changes)]
        if any(change.verdict == "worse" for change in changes):
            return "regression"
        is_blind = not any(c.has_enough_runs for case in self.cases for c in case.changes[:1])
        is_unsure = any(change.verdict == "unconfirmed" for change in changes)
        return "inconclusive" if is_blind or is_unsure else "no regression"

    @property
    def exit_code(self) -> int:
        return int(self.verdict == "regression")


STATUSES = ("worse", "unconfirmed", "better", "added", "removed", "changed", "same")


def compare_results(old: Results, new: Results, margins: Margins) -> Comparison:
    common = [name for name in new.cases if name in old.cases]
    if not common:
        raise ConfigError(f"{old.file} and {new.file} have no cases in common. They go by name.")
    samples = {name: _samples(old.cases[name], new.cases[name]) for name in common}
    known = {m: [each[m] for each in samples.values() if all(each[m])] for m in MEASURES}
    for_total = FALSE_ALARMS / 2 / sum(map(bool, known.values()))
    for_case = FALSE_ALARMS / 2 / sum(map(len, known.values()))
    # A run that fails early is quick and cheap, and mending it must not count as a regression.
    mended = {name for name in common if _is_mended(*samples[name]["pass rate"])}

    def change(measure: Measure, names: list[str], level: float) -> Change:
        usable = [name for name in names if all(samples[name][measure])]
        judged = [name for name in usable if measure == "pass rate" or name not in mended]
        pairs = [samples[name][measure] for name in judged or usable or names]
        found = _change(measure, pairs, level, margins)
        return replace(found, verdict="not judged") if usable and not judged else found

    totals = [change(measure, common, for_total) for measure in MEASURES]
    cases = [
        CaseComparison(
            name,
            old.cases.get(name),
            new.cases.get(name),
            [change(measure, [name], for_case) for measure in samples.get(name, ())],
        )
        for name in new.cases | old.cases
    ]
    cases.sort(key=lambda case: STATUSES.index(case.status))
    notes = _limits(cases, {m: len(known[m]) for m in MEASURES}, for_case) + _context(old, new)
    if mended:
        notes.append(
            f"{len(mended)} of {len(common)} cases pass far more often than they did, so their "
            "latency, tokens and cost are not judged."
        )
    return Comparison(old, new, margins, totals, cases, notes)


def _is_mended(old: Sample, new: Sample) -> bool:
    return fmean(new) - fmean(old) >= 0.5


def _samples(old: CaseResult, new: CaseResult) -> dict[Measure, tuple[Sample, Sample]]:
    """An empty sample is unknown."""
    # A first run is slower than its repeats, so it is only ever compared with a first run.
    repeated = old.samples is not None and new.samples is not None
    was, now = _measured(old, repeated), _measured(new, repeated)
    return {measure: (was[measure], now[measure]) for measure in MEASURES}


def _measured(case: CaseResult, repeated: bool) -> dict[Measure, Sample]:
    if repeated and (samples := case.samples):
        passed, latency = samples.passed, samples.latency_ms
        tokens, costs = samples.tokens, samples.cost
    else:
        run = case.first
        passed, latency = [not run.failures], [run.latency_ms]
        tokens, costs = [run.input_tokens + run.output_tokens], [run.cost]
    # A crash may leave no cost. If a good run has none, the others' mean would be a guess.
    is_priced = not any(cost is None and ok for cost, ok in zip(costs, passed, strict=False))
    return {
        "pass rate": case.passed,
        "latency": latency,
        "tokens": tokens if any(tokens) else [],
        "cost": [cost for cost in costs if cost is not None] if is_priced else [],
    }


def _change(measure: Measure, pairs: Pairs, level: float, margins: Margins) -> Change:
    estimate = rate_estimate if measure == "pass rate" else mean_estimate
    old, new = (estimate(side) if all(side) else None for side in zip(*pairs, strict=True))
    if old is None or new is None:
        return Change(measure, old, new, "unknown")
    has_enough_runs = smallest_p(pairs) <= level
    looks_worse = _is_past_margin(measure, old.value, new.value, margins)
    looks_better = _is_past_margin(measure, new.value, old.value, margins)
    verdict: Verdict = "within noise" if looks_worse or looks_better else "within margin"
    if looks_worse and _p_value(measure, pairs, margins) <= level:
        verdict = "worse"
    elif looks_better and _p_value(measure, [(b, a) for a, b in pairs], margins) <= level:
        verdict = "better"
    elif looks_worse and not has_enough_runs:
        verdict = "unconfirmed"
    return Change(measure, old, new, verdict, has_enough_runs)


def _is_past_margin(measure: Measure, old: float, new: float, margins: Margins) -> bool:
    if measure == "pass rate":
        return round(old - new, 9) > margins.pass_rate
    if measure == "latency":
        return new > _slowest_allowed(old, margins)
    return new > old * (1 + 1e-9 + (margins.tokens if measure == "tokens" else margins.cost))


def _p_value(measure: Measure, pairs: Pairs, margins: Margins) -> float:
    if measure == "pass rate":
        return count_test([(new, old) for old, new in pairs])
    if measure == "latency":
        # A busy machine slows all the repeats of one run together, which a plain test would take
        # for a real difference. So what must be significant is the part beyond the margin.
        pairs = [([_slowest_allowed(ms, margins) for ms in old], new) for old, new in pairs]
    return rank_test(pairs)


def _slowest_allowed(ms: float, margins: Margins) -> float:
    return ms + max(ms * margins.latency, margins.latency_ms)


def _limits(cases: list[CaseComparison], known: dict[Measure, int], level: float) -> list[str]:
    """What these reports cannot show."""
    both = [(case, case.old, case.new) for case in cases if case.old and case.new]
    notes, of_all = [], f"of {len(both)} cases"
    if few := sum(not case.changes[0].has_enough_runs for case, _, _ in both):
        enough = next(n for n in range(1, 99) if smallest_p([([0] * n, [0] * n)]) <= level)
        notes.append(
            f"{few} {of_all} ran too few times to tell even a total failure of one from noise. "
            f"That takes the drift stage, with at least {enough} repeats in both reports."
        )
    if single := sum(
        any(side.samples is None and len(side.passed) > 1 for side in sides) for _, *sides in both
    ):
        notes.append(
            f"For {single} {of_all}, latency and tokens come from one run, because an earlier "
            "release wrote the report. Run the gate again to compare all the repeats."
        )
    for measure in MEASURES[2:]:
        if missing := len(both) - known[measure]:
            what = "Tokens are" if measure == "tokens" else "Cost is"
            notes.append(f"{what} unknown for {missing} {of_all}, and not compared there.")
    if asked := sum(_asked(old.first) != _asked(new.first) for _, old, new in both):
        notes.append(f"In {asked} {of_all}, the two versions were sent different messages.")
    return notes


def _context(old: Results, new: Results) -> list[str]:
    notes = []
    if stages := [stage for stage in new.failed_stages if stage not in old.failed_stages]:
        notes.append(f"The new report failed stages that the old one did not: {', '.join(stages)}.")
    notes += [
        f"The {which} report covers only part of its suite, so this is no verdict on a release."
        for which, results in (("old", old), ("new", new))
        if results.is_partial
    ]
    if old.suite.partition(" [partial: ")[0] != new.suite.partition(" [partial: ")[0]:
        notes.append("The two reports are of suites with different names.")
    return notes


def _asked(run: CaseRun) -> list[str]:
    return [turn.message for turn in run.turns[:1]]  # a crash cuts the later turns off


def _outline(run: CaseRun) -> object:
    return run.turns, [(call.tool_name, call.arguments, call.status) for call in run.tool_calls]
