"""Which stages run, and on which cases: by profile, name, tag or an earlier report's failures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from agentguard.errors import ConfigError
from agentguard.gate.cases import Case
from agentguard.gate.results import Finding
from agentguard.gate.suite import Suite
from agentguard.text import clip, suggest
from agentguard.values.files import read_json_values

STAGES = ("environment", "cases", "drift", "load", "chaos", "long_session")
PROFILES = {
    "smoke": ("environment", "cases"),
    "regression": ("environment", "cases", "drift", "load", "long_session"),
    "full": STAGES,
}


class _EarlierStage(BaseModel):
    name: str
    failures: list[Finding]
    cross_talk: str | None = None


class EarlierReport(BaseModel):
    """What ``--failed`` needs of a JSON report."""

    version: Literal[1]
    profile: Literal["smoke", "regression", "full"]
    stages: list[_EarlierStage]

    @classmethod
    def read(cls, path: Path) -> "EarlierReport":
        how = "--failed takes a report that agentguard check wrote with --json"
        try:
            values = [value for _, value in read_json_values(path)]
            return cls.model_validate(values[0] if len(values) == 1 else None)
        except ConfigError as error:
            raise ConfigError(f"{error}. {how}.") from None
        except ValidationError:
            raise ConfigError(f"{path}: this is no report of version 1. {how}.") from None

    @property
    def failed_stages(self) -> list[_EarlierStage]:
        return [stage for stage in self.stages if stage.failures]


@dataclass(frozen=True)
class Choice:
    """A case must match one of ``names``, have one of ``tags`` and have failed, where given."""

    names: Sequence[str] = ()
    tags: Sequence[str] = ()
    failed: EarlierReport | None = None


@dataclass
class Selection:
    """Each stage is in ``cases`` or in ``skipped``."""

    total: int
    cases: dict[str, list[Case]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    is_partial: bool = False
    """Whether the choice left out anything that the profile would run."""

    @property
    def extent(self) -> str:
        count = len(self.cases["cases"])
        return f"only {count} of {self.total} cases" if count < self.total else "only the failures"


def select(suite: Suite, profile: str, choice: Choice, *, update_baseline: bool) -> Selection:
    chosen = _by_name_and_tag(suite.cases, choice)
    in_profile, selection = suite.cases, Selection(len(suite.cases))
    if profile == "smoke":
        if update_baseline:
            raise ConfigError("--update-baseline needs the drift stage: use --profile regression")
        in_profile = [case for case in in_profile if case.priority == "P0"]
        selection.notes += _left_out_by_smoke(chosen, choice)
        if not (chosen := [case for case in chosen if case.priority == "P0"]):
            among = " among those chosen" * bool(in_profile)
            raise ConfigError(f"smoke runs the cases with priority: P0, and there are none{among}")
    wanted = dict.fromkeys(PROFILES[profile], chosen)
    if choice.failed is not None:
        wanted = _failures(choice.failed, suite, wanted, selection.notes)
        if update_baseline:
            wanted.setdefault("drift", wanted["cases"])
    for name in STAGES:
        named = {"drift": suite.drift.cases, "load": suite.load.cases}.get(name)
        if name not in PROFILES[profile]:
            selection.skipped[name] = f"not in the {profile} profile"
            continue
        if name not in wanted:
            selection.skipped[name] = "it has no failure to run again"
        elif named and not any({case.title, case.id} & {*named} for case in wanted[name]):
            selection.skipped[name] = "none of the cases that it names was chosen"
        else:
            selection.cases[name] = wanted[name]
        selection.is_partial |= len(selection.cases.get(name, ())) < len(in_profile)
    return selection


def _left_out_by_smoke(chosen: list[Case], choice: Choice) -> list[str]:
    """A note, since whoever asked for a case would take a pass to cover it."""
    if choice.failed is not None:
        failed = {found.case for stage in choice.failed.stages for found in stage.failures}
        chosen = [case for case in chosen if case.title in failed]
    elif not (choice.names or choice.tags):
        return []
    if not (titles := [case.title for case in chosen if case.priority != "P0"]):
        return []
    names = clip(", ".join(titles), 300)
    return [f"smoke runs only the P0 cases, so it left out {len(titles)} of those chosen: {names}"]


def _by_name_and_tag(cases: list[Case], choice: Choice) -> list[Case]:
    def names(case: Case) -> list[str]:
        return [*dict.fromkeys(filter(None, (case.title, case.id)))]

    named = _matching(cases, choice.names, names, "--case", "no case has that name or id")
    tagged = _matching(cases, choice.tags, lambda case: case.tags, "--tag", "no case has that tag")
    if not (both := named & tagged):
        raise ConfigError("none of the cases that --case chooses has a tag that --tag chooses")
    return [case for case in cases if case.title in both]


def _matching(
    cases: list[Case],
    patterns: Sequence[str],
    labels: Callable[[Case], list[str]],
    option: str,
    complaint: str,
) -> set[str]:
    """The titles. A name may itself hold ? or [, so it is a glob only if no case has it."""
    titles = set() if patterns else {case.title for case in cases}
    for pattern in patterns:
        found = {case.title for case in cases if pattern in labels(case)} or {
            case.title for case in cases if any(fnmatchcase(each, pattern) for each in labels(case))
        }
        if not found:
            known = dict.fromkeys(label for case in cases for label in labels(case))
            raise ConfigError(f"{option} {pattern!r}: {complaint}. {suggest(pattern, known)}")
        titles |= found
    return titles


def _failures(
    report: EarlierReport, suite: Suite, allowed: dict[str, list[Case]], notes: list[str]
) -> dict[str, list[Case]]:
    """Each stage that failed, with the cases that show its failures."""
    chosen = allowed["cases"]
    titles = {case.title for case in suite.cases}
    wanted: dict[str, list[Case]] = {}
    gone: set[str] = set()
    fail_alone = {
        f.case for stage in report.stages if stage.name == "cases" for f in stage.failures
    }
    for stage in report.failed_stages:
        if stage.name == "environment":  # so nothing else ran
            return allowed
        if stage.name not in allowed:
            raise ConfigError(
                f"the report has failures in {stage.name}, which this profile does not run. "
                f"Use --profile {report.profile}."
            )
        named = {finding.case for finding in stage.failures}
        # Load names only an example of what the mix of cases caused, and growth names no case.
        needs_all = (stage.name == "load" and named - fail_alone) or (
            stage.name == "long_session" and named - titles
        )
        if needs_all or None in named or stage.cross_talk:
            wanted[stage.name] = chosen
            continue
        names = {name for name in named if name is not None}
        gone |= {name for name in names - titles if not suite.named([name])}
        if cases := [case for case in chosen if {case.title, case.id} & names]:
            wanted[stage.name] = cases
    if gone:
        notes.append(f"these failed, but are no longer in the suite: {', '.join(sorted(gone))}")
    needed = {case.title for cases in wanted.values() for case in cases}
    if not needed:
        raise ConfigError("; ".join(["none of the report's failures is among the cases", *notes]))
    # Later stages plan by what the cases stage saw.
    first = [case for case in chosen if case.title in needed]
    return wanted | {"environment": first, "cases": first}
