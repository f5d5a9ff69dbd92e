"""Running a suite's stages, as its profile says."""

import time
from collections.abc import Awaitable, Callable, Coroutine
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from agentguard.engine.executor import Executor
from agentguard.errors import ConfigError
from agentguard.gate.baseline import Baseline
from agentguard.gate.bench import Bench, Progress
from agentguard.gate.loading import load_suite_and_notes
from agentguard.gate.results import Report, Stage
from agentguard.gate.selection import PROFILES, Choice, Selection, select
from agentguard.gate.stages.cases import check_cases
from agentguard.gate.stages.chaos import check_chaos
from agentguard.gate.stages.drift import baseline_path, check_drift
from agentguard.gate.stages.environment import check_environment, prepare
from agentguard.gate.stages.load import check_load
from agentguard.gate.stages.long_session import check_long_session
from agentguard.gate.suite import Suite
from agentguard.gate.users_code import UsersCode
from agentguard.testing.mode import InTestMode

__all__ = ["PROFILES", "SMOKE_SECONDS", "check", "load_and_select"]

SMOKE_SECONDS = 55


def load_and_select(
    path: Path, profile: str, choice: Choice | None = None, *, update_baseline: bool = False
) -> tuple[Suite, Selection]:
    """The suite, and what is to run of it. None of the user's code is imported."""
    suite, notes = load_suite_and_notes(path)
    try:
        selection = select(suite, profile, choice or Choice(), update_baseline=update_baseline)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    selection.notes += notes
    return suite, selection


def check(
    path: Path,
    profile: str,
    *,
    update_baseline: bool = False,
    progress: Progress | None = None,
    stay_in_test_mode: bool = False,
    choice: Choice | None = None,
) -> Coroutine[Any, Any, Report]:
    """Raises ``ConfigError`` if the suite is wrong.

    The agent is imported at once, before there is a loop, since its module may run one of its own.
    ``stay_in_test_mode`` is for a process that ends with the check: the agent's threads outlive it.
    """
    suite, selection = load_and_select(path, profile, choice, update_baseline=update_baseline)
    home = path.absolute()  # the agent may change folder
    bench = Bench(suite, home, UsersCode(home.parent), progress or Progress())
    wanted = selection.cases
    if profile == "smoke":
        bench.deadline = time.monotonic() + SMOKE_SECONDS
    baseline = Baseline.read(baseline_path(bench)) if "drift" in wanted else None
    if "drift" in wanted and suite.drift.baseline and baseline is None and not update_baseline:
        raise ConfigError(f"{baseline_path(bench)} is not there. --update-baseline writes it.")
    if selection.is_partial:  # so the hooks of the other cases need not import
        suite.cases = wanted["cases"]
    prepared = prepare(bench)

    def is_narrowed() -> bool:
        return len(suite.cases) < selection.total

    stages: dict[str, Callable[[], Awaitable[Stage]]] = {
        "environment": lambda: check_environment(bench, prepared),
        "cases": lambda: check_cases(bench, suite.cases),
        "drift": lambda: check_drift(bench, baseline, update_baseline, is_partial=is_narrowed()),
        "load": lambda: check_load(bench, full=profile == "full"),
        "chaos": lambda: check_chaos(bench, is_partial=is_narrowed()),
        "long_session": lambda: check_long_session(bench),
    }
    return _run(bench, profile, selection, stages, stay_in_test_mode)


async def _run(
    bench: Bench,
    profile: str,
    selection: Selection,
    stages: dict[str, Callable[[], Awaitable[Stage]]],
    stay_in_test_mode: bool,
) -> Report:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    report = Report(bench.suite.name or bench.path.name, profile, now)
    try:
        for name, run in stages.items():
            if name in selection.skipped:
                report.stages.append(Stage.skipped(name, selection.skipped[name]))
            elif report.exit_code == 2:
                report.stages.append(Stage.skipped(name, "the environment is wrong"))
            else:
                bench.suite.cases = selection.cases[name]
                started = time.perf_counter()
                report.stages.append(await run())
                report.stages[-1].seconds = round(time.perf_counter() - started, 3)
    finally:
        Executor.ambient = InTestMode() if stay_in_test_mode else None
        if hasattr(bench, "target"):
            await bench.target.close()
        bench.code.close()
    report.stages[0].notes += selection.notes
    if selection.is_partial:
        _mark_as_partial(report, selection)
    return report


def _mark_as_partial(report: Report, selection: Selection) -> None:
    """In its name too, which heads the summary and every kind of report."""
    report.suite += f" [partial: {selection.extent}]"
    stage = next(each for each in report.stages if each.name == "cases")
    stage.notes.insert(0, f"this run has {selection.extent}, so it is no verdict on a release")
    stage.details["partial"] = {"chosen": len(selection.cases["cases"]), "of": selection.total}
