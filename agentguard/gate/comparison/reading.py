"""Reading a JSON report of ``agentguard check``, from this release or an earlier one."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from agentguard.errors import ConfigError
from agentguard.testing.trajectory import ToolCall
from agentguard.values.files import read_json_values

VERSION = 1

Amount = Annotated[float, Field(ge=0, le=1e15)]


class Turn(BaseModel):
    message: str = ""
    content: str = ""
    error: str | None = None


class Cause(BaseModel):
    message: str


class CaseRun(BaseModel):
    """One run of a case."""

    turns: list[Turn] = []
    tool_calls: list[ToolCall] = []
    failures: list[Cause] = []
    latency_ms: Amount
    input_tokens: Amount = 0
    output_tokens: Amount = 0
    cost: Amount | None = None


class _CaseRow(CaseRun):
    name: str


class Samples(BaseModel):
    passed: Annotated[list[bool], Field(min_length=1)]
    latency_ms: list[Amount]
    tokens: list[Amount]
    cost: list[Amount | None]


class _DriftRow(BaseModel):
    name: str
    runs: Annotated[int, Field(gt=0, le=10_000_000)]
    pass_rate: Annotated[float, Field(ge=0, le=1)]
    samples: Samples | None = None
    first_failure: CaseRun | None = None


class _Finding(BaseModel):
    cause: str


class _Stage(BaseModel):
    name: Annotated[str, Field(pattern=r"^[a-z_]{1,30}$")]
    failures: list[_Finding] = []
    cases: Any = None
    partial: Any = None


class _Report(BaseModel):
    suite: str
    profile: str
    started_at: str
    stages: list[_Stage]


@dataclass(frozen=True)
class CaseResult:
    first: CaseRun
    """The run in the cases stage."""
    passed: list[float]
    """1 or 0 for each repeat, or for the first run if there were none."""
    samples: Samples | None
    failing: CaseRun | None


@dataclass(frozen=True)
class Results:
    file: str
    suite: str
    profile: str
    started_at: str
    cases: dict[str, CaseResult]
    failed_stages: list[str]
    is_partial: bool
    """Whether ``--case``, ``--tag`` or ``--failed`` left out some of the suite."""


def read_report(path: Path) -> Results:
    values = [value for _, value in islice(read_json_values(path), 2)]
    if len(values) != 1:
        raise _not_a_report(path, "it holds several JSON values" if values else "it is empty")
    return results_of(values[0], path)


def results_of(data: Any, path: Path) -> Results:
    if not isinstance(data, dict) or "stages" not in data:
        raise _not_a_report(path, "it has no stages")
    if type(data.get("version")) is not int:
        raise _not_a_report(path, "it has no version")
    if data["version"] > VERSION:
        raise ConfigError(f"{path} was written by a later version of agentguard")
    try:
        report = _Report.model_validate(data)
        rows = {s.name: s.cases for s in report.stages if isinstance(s.cases, list)}
        firsts = [_CaseRow.model_validate(row) for row in rows.get("cases", [])]
        repeats = {row.name: row for row in map(_DriftRow.model_validate, rows.get("drift", []))}
    except ValidationError as error:
        first = error.errors()[0]
        why = ": ".join(filter(None, (".".join(map(str, first["loc"])), first["msg"])))
        raise _not_a_report(path, why) from None
    failed = {stage.name: stage.failures[0].cause for stage in report.stages if stage.failures}
    if "environment" in failed:
        raise ConfigError(
            f"{path}: no case ran, as the environment was wrong: {failed['environment']}"
        )
    cases = {row.name: _result(row, repeats.get(row.name)) for row in firsts}
    is_partial = any(stage.partial for stage in report.stages)
    return Results(
        str(path), report.suite, report.profile, report.started_at, cases, [*failed], is_partial
    )


def _result(first: CaseRun, repeats: _DriftRow | None) -> CaseResult:
    failing = first if first.failures else None
    if repeats is None:
        return CaseResult(first, [float(not first.failures)], None, failing)
    passes = round(repeats.pass_rate * repeats.runs)
    passed = [1.0] * passes + [0.0] * (repeats.runs - passes)
    return CaseResult(first, passed, repeats.samples, failing or repeats.first_failure)


def _not_a_report(path: Path, why: str) -> ConfigError:
    return ConfigError(f"{path} is not a report ({why}). agentguard check --json writes one.")
