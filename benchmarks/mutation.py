"""Would the tests notice a small mistake in engine/, rules/, runtime/ or values/?

The mutants are mutmut's. Its runner starts pytest anew for each, and passes over constants, class
attributes and decorated functions, so they are run here: the tests are collected once, in a scratch
copy, and a fork puts each mutant in place and runs the quick tests that reach it until one fails.

A kill counts if that test then passes with the original put back, and fails with the mutant again.
A mutant that no test reaches has survived, and one that hangs is not counted as killed. As in
mutmut, annotations, decorators, f-strings' text and calls of len and isinstance are left alone.
Last, a sample of the kills is confirmed the slow way: the file is edited and pytest started anew.

Needs the `test` and `mutation` extras, and a system that can fork.
"""

import argparse
import gc
import importlib
import json
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import chdir
from pathlib import Path

import pytest
from mutation_edits import module_name, mutants_of
from mutation_trials import FOLDERS, TESTS, judge, survey
from timing import verdict

ROOT = Path(__file__).resolve().parent.parent
SLOW_TESTS = (
    "cli/test_audit.py cli/test_check.py console docs gate integrations parsing/test_properties.py "
    "providers/test_streams.py service/test_service.py stores/test_fork.py test_project.py "
    "test_wording.py"
)
PYTEST = ["-qs", "--assert=plain", "--exact-wording", "--frameworks=none", "-p", "no:cacheprovider"]


class Plugin:
    def __init__(self, files, options):
        self.files, self.options, self.results = files, options, {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item, call):
        """With no traceback, which takes longer to write than a test does to run."""
        skipped = call.excinfo and call.excinfo.errisinstance(pytest.skip.Exception)
        outcome = "skipped" if skipped else "failed" if call.excinfo else "passed"
        return pytest.TestReport(item.nodeid, item.location, {}, outcome, None, call.when)

    def pytest_runtestloop(self, session):
        assert not session.testsfailed, "the tests could not be collected"
        # The package imports some of these on first use, and a mutant goes into a loaded module.
        for file in files_in(Path("agentguard")):
            assert Path.cwd() in Path(importlib.import_module(module_name(file)).__file__).parents
        TESTS.update((i.nodeid, i) for i in session.items if not hasattr(i.obj, "hypothesis"))
        gc.freeze()
        survey()
        gc.freeze()
        record = self.options.record
        known = json.loads(record.read_text("utf-8")) if record and record.exists() else {}
        jobs = [(file, known.get(file, {}), self.options) for file in self.files]
        with multiprocessing.get_context("fork").Pool(self.options.jobs) as pool:
            for file, results in pool.imap_unordered(judge, jobs):
                known[file] = self.results[file] = results
                if record:
                    record.write_text(json.dumps(known), "utf-8")
                for name, (fate, line, _) in results.items():
                    if self.options.survivors and fate != "killed":
                        print(f"{fate} {file}:{line} {name}", flush=True)
        return True


def files_in(root):
    """The largest first, so that jobs end together."""
    paths = [path for folder in FOLDERS for path in (root / folder).rglob("[!_]*.py")]
    paths.sort(key=lambda path: -path.stat().st_size)
    return [path.relative_to(root).as_posix() for path in paths]


def unconfirmed(results, count):
    """Of ``count`` random kills, those that do not hold when the mutant is written to its file."""
    kills = [
        (file, name, killer)
        for file, mutants in sorted(results.items())
        for name, (fate, _, killer) in mutants.items()
        if fate == "killed"
    ]
    # With no bytecode for these folders, an edit cannot be mistaken for the file that it replaced.
    for cache in [
        each for name in FOLDERS for each in Path("agentguard", name).rglob("__pycache__")
    ]:
        shutil.rmtree(cache)
    for file, name, killer in random.sample(kills, min(count, len(kills))):
        path = Path("agentguard", file)
        source = path.read_text("utf-8")
        path.write_text(next(m.source for m in mutants_of(source) if m.name == name), "utf-8")
        command = [sys.executable, "-B", "-m", "pytest", *PYTEST, killer]
        failed = subprocess.run(command, capture_output=True).returncode != 0
        path.write_text(source, "utf-8")
        if not failed or subprocess.run(command, capture_output=True).returncode != 0:
            yield f"{file} {name}, by {killer}"


def tabulate(results):
    """Prints a row for each folder, and returns the share that was killed in all."""
    counts = defaultdict(Counter)
    for file, mutants in results.items():
        for row in (file.partition("/")[0], "all"):
            counts[row].update(fate for fate, _, _ in mutants.values())
    print(f"{'':12}{'mutants':>8}{'killed':>8}{'':7}{'timed out':>11}{'survived':>10}")
    for row in filter(counts.get, (*FOLDERS, "all")):
        total, count = counts[row].total(), counts[row]
        killed = f"{count['killed']:8}{count['killed'] / total:7.1%}"
        print(f"{row:12}{total:8}{killed}{count['timed out']:11}{count['survived']:10}")
    return counts["all"]["killed"] / max(counts["all"].total(), 1)


def main(options):
    files = [file for file in files_in(ROOT / "agentguard") if file.startswith(tuple(options.only))]
    plugin = Plugin(files, options)
    quick = ["-m", "not slow", *(f"--ignore=tests/{each}" for each in SLOW_TESTS.split())]
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        shutil.copytree(ROOT, ".", ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
        sys.path.insert(0, os.getcwd())
        if failure := pytest.main([*PYTEST, "--timeout=0", *quick, *options.tests], [plugin]):
            raise SystemExit(failure)
        share = tabulate(plugin.results)
        doubts = list(unconfirmed(plugin.results, options.confirm))
    for doubt in doubts:
        print("Not confirmed:", doubt)
    print(f"{time.monotonic() - started:.0f} s")
    verdict(
        {
            "The tests kill at least 90% of the mutants": share >= 0.9,
            f"{options.confirm} random kills hold when the file is really edited": not doubts,
        }
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("only", nargs="*", default=FOLDERS, help="such as rules/loops or engine/run.py")
    add("--jobs", type=int, default=os.cpu_count())
    add("--survivors", action="store_true", help="list the mutants that were not killed")
    add("--most", type=int, default=200, help="tests to try before a mutant has survived")
    add("--every", type=int, default=1, help="take a sample, such as every 10th mutant")
    add("--tests", nargs="+", default=["tests"], help="use only these files or folders")
    add("--record", type=lambda path: Path(path).resolve(), help="a JSON file to keep results in")
    add("--again", action="store_true", help="of the record's mutants, try only the survivors")
    add("--confirm", type=int, default=20, help="kills to try again by editing the file")
    main(parser.parse_args())
