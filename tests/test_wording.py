"""The one test of the exact words that models and users see."""

import json
from pathlib import Path

import pytest
from helpers import run_python
from wording import snapshot

TESTS = Path(__file__).parent


@pytest.mark.heavy
def test_the_wording_is_that_of_the_snapshot(tmp_path):
    """If the change is meant, run ``make wording`` and read the diff."""
    names = {name.partition("[")[0] for name in snapshot()}
    sources = {file: file.read_text("utf-8") for file in TESTS.rglob("test_*.py")}
    tests = [
        f"{file}::{name}"
        for file, source in sources.items()
        for name in sorted(names)
        if f"def {name}(" in source
    ]
    recorded = tmp_path / "wording.json"
    options = ["-p", "no:cacheprovider", f"--basetemp={tmp_path / 'inner'}"]
    run_python("-m", "pytest", *options, f"--record-wording={recorded}", *tests)
    assert json.loads(recorded.read_text("utf-8")) == snapshot()
