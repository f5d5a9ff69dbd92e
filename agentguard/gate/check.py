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
from agentguard.gate.loading import load_suite
from agentguard.gate.results import Report, Stage
from agentguard.gate.stages.cases import check_cases
from agentguard.gate.stages.chaos import check_chaos
from agentguard.gate.stages.drift import baseline_path, check_drift
from agentguard.gate.stages.environment import check_environment, prepare
from agentguard.gate.stages.load import check_load
from agentguard.gate.stages.long_session import check_long_session
from agentguard.gate.users_code import UsersCode
from agentguard.testing.mode import InTestMode

PROFILES = {
    "smoke": ("environment", "cases"),
    "regression": ("environment", "cases", "drift", "load", "long_session"),
    "full": ("environment", "cases", "drift", "load", "chaos", "long_session"),
}
SMOKE_SECONDS = 55


def check(
    path: Path,
    profile: str,
    *,
    update_baseline: bool = False,
    progress: Progress | None = None,
    stay_in_test_mode: bool = False,
) -> Coroutine[Any, Any, Report]:
    """Raises ``ConfigError`` if the suite is wrong.

    The agent is imported at once, before there is a loop, since its module may run one of its own.
    ``stay_in_test_mode`` is for a process that ends with the check: the agent's threads outlive it.
    """
    suite, home = load_suite(path), path.absolute()  # the agent may change folder
    bench = Bench(suite, home, UsersCode(home.parent), progress or Progress())
    cases, wanted = suite.cases, PROFILES[profile]
    if profile == "smoke":
        if update_baseline:
            raise ConfigError("--update-baseline needs the drift stage: use --profile regression")
        if not (cases := [case for case in cases if case.priority == "P0"]):
            raise ConfigError(f"{path}: smoke runs the cases with priority: P0, and there are none")
        bench.deadline = time.monotonic() + SMOKE_SECONDS
    baseline = Baseline.read(baseline_path(bench)) if "drift" in wanted else None
    if "drift" in wanted and suite.drift.baseline and baseline is None and not update_baseline:
        raise ConfigError(f"{baseline_path(bench)} is not there. --update-baseline writes it.")
    prepared = prepare(bench)
    stages: dict[str, Callable[[], Awaitable[Stage]]] = {
        "environment": lambda: check_environment(bench, prepared),
        "cases": lambda: check_cases(bench, cases),
        "drift": lambda: check_drift(bench, baseline, update_baseline),
        "load": lambda: check_load(bench, full=profile == "full"),
        "chaos": lambda: check_chaos(bench),
        "long_session": lambda: check_long_session(bench),
    }
    return _run(bench, profile, stages, stay_in_test_mode)


async def _run(
    bench: Bench,
    profile: str,
    stages: dict[str, Callable[[], Awaitable[Stage]]],
    stay_in_test_mode: bool,
) -> Report:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    report = Report(bench.suite.name or bench.path.name, profile, now)
    try:
        for name, run in stages.items():
            if name not in PROFILES[profile]:
                report.stages.append(Stage.skipped(name, f"not in the {profile} profile"))
            elif report.exit_code == 2:
                report.stages.append(Stage.skipped(name, "the environment is wrong"))
            else:
                started = time.perf_counter()
                report.stages.append(await run())
                report.stages[-1].seconds = round(time.perf_counter() - started, 3)
    finally:
        Executor.ambient = InTestMode() if stay_in_test_mode else None
        if hasattr(bench, "target"):
            await bench.target.close()
        bench.code.close()
    return report
