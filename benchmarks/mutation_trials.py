"""Running tests in forks: first to see which lines each reaches, then against each mutant."""

import ast
import importlib
import inspect
import os
import pickle
import re
import resource
import signal
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from contextvars import copy_context
from functools import cache, partial
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol
from mutation_edits import mutants_of, parsed, put_in

FOLDERS = ("engine", "rules", "runtime", "values")
QUICK_SECONDS = 0.75  # while it is traced
CPU_SECONDS, WALL_SECONDS = 1, 2  # for one test
MOST_BYTES = 4 << 30  # for one fork, since a mutant may lift any limit on size

TESTS = {}  # by id
SECONDS = {}  # by id, for the tests that are used
REACHING = defaultdict(lambda: defaultdict(set))  # file: line: ids


def in_fork(work, *arguments):
    """Everything that the generator ``work`` yields in a fork, and whether it was cut short."""
    reader, writer = os.pipe()
    with tempfile.TemporaryDirectory(dir=".", ignore_cleanup_errors=True) as folder:
        if not (child := os.fork()):
            try:
                resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
                os.environ["PYTEST_DEBUG_TEMPROOT"] = folder
                for stream in range(3):
                    os.dup2(os.open(os.devnull, os.O_RDWR), stream)
                for each in work(*arguments):
                    os.write(writer, pickle.dumps(each))
                os._exit(0)
            finally:
                os._exit(1)
        os.close(writer)
        said = []
        with open(reader, "rb") as pipe, suppress(EOFError):
            while True:
                said.append(pickle.load(pipe))
        return said, os.waitpid(child, 0)[1] != 0


def outcome_of(test):
    reports = copy_context().run(runtestprotocol, TESTS[test], log=False)
    return next((report.outcome for report in reports if not report.passed), "passed")


def traced(tests):
    """Run tests on the original code, and note the lines that each reaches."""
    folders = tuple(str(Path("agentguard", folder).resolve()) + os.sep for folder in FOLDERS)
    lines = set()

    def trace(frame, _event, _argument):
        if frame.f_code.co_filename.startswith(folders):
            lines.add((frame.f_code.co_filename, frame.f_lineno))
            return trace
        return None

    def leave_out(event, _arguments):
        if event in ("subprocess.Popen", "os.fork", "socket.bind"):
            pytest.skip("it starts a process or a server")

    sys.addaudithook(leave_out)
    threading.settrace(trace)
    for test in tests:
        lines.clear()
        loaded = set(sys.modules)
        for _ in range(2):  # the first time, it may be slow only for what it imports
            signal.alarm(2 * WALL_SECONDS)
            started = time.perf_counter()
            sys.settrace(trace)
            outcome = outcome_of(test)
            sys.settrace(None)
            seconds = time.perf_counter() - started
            if seconds < QUICK_SECONDS or len(sys.modules) == len(loaded):
                break
        yield test, outcome, seconds, set(lines), set(sys.modules) - loaded


def surveyed():
    """What ``traced`` says of each test. One that is far too slow ends its fork, and is dropped."""
    by_file = defaultdict(list)
    for test, item in TESTS.items():
        by_file[item.path].append(test)
    for tests in by_file.values():
        while tests:
            said, _ = in_fork(traced, tests)
            yield from said
            tests = tests[len(said) + 1 :]


def survey():
    package = str(Path("agentguard").resolve()) + os.sep
    for test, outcome, seconds, lines, modules in surveyed():
        if outcome == "failed":
            print(f"Left out, as it fails with no mutant: {test}")
        if outcome != "passed":
            continue
        if seconds < QUICK_SECONDS:
            SECONDS[test] = seconds
            words_in(test)  # once, and not in every fork
            for path, line in lines:
                REACHING[path.removeprefix(package)][line].add(test)
        for module in modules:  # or each fork would import it
            with suppress(Exception):
                importlib.import_module(module)
    print(f"{len(SECONDS)} of {len(TESTS)} tests are quick and pass with no mutant", flush=True)


@cache
def words_in(test):
    """Those of its source and of its case's values."""
    case = getattr(TESTS[test], "callspec", None)
    return set(re.findall(r"\w+", f"{inspect.getsource(TESTS[test].obj)} {case and case.params}"))


def first_to_fail(file, source, index, tests):
    parsed(source)  # a mutant that is not Python is the runner's fault, and no kill
    for number, test in enumerate(tests):
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        signal.alarm(WALL_SECONDS)
        try:
            if number == 0:
                put_in(file, source, index)
        except Exception:  # as the import would
            return test
        if outcome_of(test) == "failed":
            return test
    return None


class Trials:
    """The mutants of one file. A fork takes them in turn, while it is known to be sound."""

    def __init__(self, file, earlier, options):
        self.file, self.earlier, self.options = file, earlier, options
        self.source = Path("agentguard", file).read_text("utf-8")
        self.results, self.killed_at = {}, {}
        # First the tests that go where few others do, but not every case of one before the next.
        rarity, cases, worth = Counter(), Counter(), {}
        for tests in REACHING[file].values():
            rarity.update(dict.fromkeys(tests, 1 / len(tests)))
        for test in sorted(SECONDS, key=lambda test: -rarity[test]):
            cases[name := test.partition("[")[0]] += 1
            worth[test] = rarity[test] / (SECONDS[test] + 0.01) / cases[name]
        self.ranked = sorted(worth, key=worth.get, reverse=True)

    def run(self):
        """Each mutant's fate, its line and the test that killed it."""
        pending, every = [], self.options.every
        # A sample does not start at the top of each file, where the type aliases are.
        for mutant in list(mutants_of(self.source))[len(self.source) % every :: every]:
            fate, _, killer = self.earlier.get(mutant.name, (None, None, None))
            self.results[mutant.name] = fate, mutant.line, killer
            if not (self.options.again and fate in ("killed", "timed out")):
                pending.append(mutant)
        while pending:
            said, cut_short = in_fork(self.in_turn, pending[:50])
            for fate, killer in [*said, ("timed out", None)] if cut_short else said:
                if fate == "unsure" and not self.holds_in_new_forks(pending[0], killer):
                    print(f"Left out for {self.file}, as it is erratic: {killer}", flush=True)
                    self.ranked.remove(killer)
                else:
                    self.note(pending.pop(0), "killed" if killer else fate, killer)
        return self.file, self.results

    def note(self, mutant, fate, killer):
        self.results[mutant.name] = fate, mutant.line, killer
        self.killed_at[killer] = time.monotonic()

    def in_turn(self, mutants):
        threads = threading.active_count()
        for mutant in mutants:
            failing = partial(first_to_fail, self.file, index=mutant.index)
            killer = failing(mutant.source, tests=self.tests_for(mutant))
            if killer and (
                failing(self.source, tests=[killer]) or not failing(mutant.source, tests=[killer])
            ):
                yield "unsure", killer
                return
            yield "killed" if killer else "survived", killer
            is_constant = not hasattr(parsed(self.source).body[mutant.index], "name")
            if is_constant or threading.active_count() > threads + 20:
                return
            self.note(mutant, None, killer)
            put_in(self.file, self.source, mutant.index)

    def holds_in_new_forks(self, mutant, killer):
        def alone(source):
            yield first_to_fail(self.file, source, mutant.index, [killer])

        return [in_fork(alone, each)[0] for each in (mutant.source, self.source)] == [
            [killer],
            [None],
        ]

    def tests_for(self, mutant):
        """Those that may notice it.

        First its last killer, then the latest killers of others, then tests that name its text.
        """
        statement = parsed(self.source).body[mutant.index]
        around = [
            node
            for node in ast.walk(statement)
            if isinstance(node, ast.stmt) and node.lineno <= mutant.line <= node.end_lineno
        ]
        inner, by_line = around[-1], REACHING[self.file]
        words = set(re.findall(r'"(\w+)"', mutant.name))
        if any(isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) for node in around):
            lines, otherwise = range(inner.lineno, inner.end_lineno + 1), ()
        else:
            name = re.match(r"\w+", ast.unparse(inner))[0]
            words.add(name)
            numbered = enumerate(self.source.split("\n"), 1)
            lines, otherwise = [at for at, text in numbered if name in text], SECONDS
        near = set().union(*(by_line.get(at, ()) for at in lines)) or set(otherwise)
        near.update(test for test in otherwise if not words.isdisjoint(words_in(test)))
        tests, last = [test for test in self.ranked if test in near], self.results[mutant.name][2]
        tests.sort(key=lambda test: words.isdisjoint(words_in(test)))
        tests.sort(key=lambda test: (test != last, -self.killed_at.get(test, 0)))
        return tests[: self.options.most]


def judge(job):
    return Trials(*job).run()
