"""Running a suite's stages, as its profile says."""

import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from pathlib import Path

from agentguard.core.errors import ConfigError
from agentguard.gate.baseline import Baseline
from agentguard.gate.bench import Bench, Progress
from agentguard.gate.loading import load_suite
from agentguard.gate.results import Report, Stage
from agentguard.gate.stages.cases import check_cases
from agentguard.gate.stages.chaos import check_chaos
from agentguard.gate.stages.drift import baseline_path, check_drift
from agentguard.gate.stages.environment import check_environment
from agentguard.gate.stages.load import check_load
from agentguard.gate.stages.long_session import check_long_session
from agentguard.gate.users_code import UsersCode

PROFILES = {
    "smoke": ("environment", "cases"),
    "regression": ("environment", "cases", "drift", "load", "long_session"),
    "full": ("environment", "cases", "drift", "load", "chaos", "long_session"),
}
SMOKE_SECONDS = 55


async def check(
    path: Path, profile: str, *, update_baseline: bool = False, progress: Progress | None = None
) -> Report:
    """Raises ``ConfigError`` if the suite is wrong."""
    suite = load_suite(path)
    bench = Bench(suite, path, UsersCode(path.parent), progress or Progress())
    cases, wanted = suite.cases, PROFILES[profile]
    if profile == "smoke":
        if update_baseline:
            raise ConfigError("--update-baseline needs the drift stage: use --profile regression")
        if not (cases := [case for case in cases if case.priority == "P0"]):
            raise ConfigError(f"{path}: smoke runs the cases with priority: P0, and there are none")
        bench.deadline = time.monotonic() + SMOKE_SECONDS
    baseline = Baseline.read(baseline_path(bench)) if "drift" in wanted else None
    stages: dict[str, Callable[[], Awaitable[Stage]]] = {
        "environment": lambda: check_environment(bench),
        "cases": lambda: check_cases(bench, cases),
        "drift": lambda: check_drift(bench, baseline, update_baseline),
        "load": lambda: check_load(bench, full=profile == "full"),
        "chaos": lambda: check_chaos(bench),
        "long_session": lambda: check_long_session(bench),
    }
    now = datetime.now(UTC).isoformat(timespec="seconds")
    report = Report(suite.name or path.name, profile, now)
    try:
        for name, run in stages.items():
            if name not in wanted:
                report.stages.append(Stage.skipped(name, f"not in the {profile} profile"))
            elif report.exit_code == 2:
                report.stages.append(Stage.skipped(name, "the environment is wrong"))
            else:
                started = time.perf_counter()
                report.stages.append(await run())
                report.stages[-1].seconds = round(time.perf_counter() - started, 3)
    finally:
        if hasattr(bench, "target"):
            await bench.target.close()
        bench.code.close()
    return report
