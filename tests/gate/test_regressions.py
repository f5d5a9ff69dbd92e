"""Each worse version of examples/regressions is failed, and its cause is named."""

import asyncio
import shutil
import sys
from pathlib import Path

import pytest

from agentguard.gate.check import check
from agentguard.gate.comparison import summary
from agentguard.gate.comparison.changes import Margins, compare_results
from agentguard.gate.comparison.reading import results_of

pytestmark = pytest.mark.heavy

REGRESSIONS = {
    "NotShipped": ("cases", '"shipped" only negated'),
    "ThreeHundredDays": ("cases", '"30" only inside "300"'),
    "Disapproved": ("cases", '"approved" only inside "disapproved"'),
    "NotShippedInChinese": ("cases", '"发货" only negated'),
    "FalseClaim": ("cases", "grounding.claim"),
    "WrongOrder": ("cases", "grounding.value"),
    "TwoLargeRefunds": ("drift", "refund ran 2 times, was 1; amount 5000, was 5"),
    "SilentCancellation": ("drift", "cancel_order notify false, was true"),
    "DoubledCost": ("compare", "(+100%)"),
    "BloatedPrompt": ("compare", "tokens"),
}


def run_gate(folder, version, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VERSION", version)
        patch.setattr(sys, "path", list(sys.path))
        try:
            return asyncio.run(check(folder / "suite.yaml", "regression", **options)).as_data()
        finally:
            for name in ("helpdesk", "versions"):
                sys.modules.pop(name, None)


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    """Gives the causes for a version, by the stage that found them, in the order of the stages."""
    example = Path(__file__).parents[2] / "examples/regressions"
    folder = shutil.copytree(example, tmp_path_factory.mktemp("example") / "regressions")
    old = run_gate(folder, "Support", update_baseline=True)
    assert old["status"] == "passed"

    def of(version):
        new = run_gate(folder, version)
        found = {s["name"]: [f["cause"] for f in s["failures"]] for s in new["stages"]}
        untimed = Margins(latency_ms=60_000)
        comparison = compare_results(results_of(old, folder), results_of(new, folder), untimed)
        assert comparison.verdict != "inconclusive"
        if comparison.exit_code:
            found["compare"] = [c for s, _, c in summary.findings(comparison) if s == "worse"]
        return {name: causes for name, causes in found.items() if causes}

    return of


@pytest.mark.parametrize("version", REGRESSIONS)
def test_a_regression_is_failed_with_its_cause(failures, version):
    stage, cause = REGRESSIONS[version]
    first_stage, causes = next(iter(failures(version).items()))
    assert first_stage == stage
    assert cause in causes[0]
    assert causes[0].startswith("cost ") == (version == "DoubledCost")


def test_a_rewording_passes_the_suite_the_baseline_and_compare(failures):
    assert failures("Reworded") == {}
