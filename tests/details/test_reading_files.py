"""Users' files and modules: what is read, and what is said of the rest."""

import gzip
import sys
from pathlib import Path

import pytest
from probes import misuse, raised

import agentguard as ag
from agentguard.audit.figures import percentile, wilson_interval
from agentguard.gate.importing import import_object, with_place
from agentguard.values import files


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("my_agent", None)


def values(content):
    Path("f").write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(files.read_json_values(Path("f")))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_json_lines_are_read_however_they_were_saved(pack, encoding):
    content = pack('\ufeff"茶"\r\n\r\n1 2\n\ufeff[]'.encode(encoding))
    assert values(content) == [(1, "茶"), (3, 1), (3, 2), (4, [])]


def test_documents_of_many_lines_come_with_the_line_they_start_on():
    assert values("\n[\n1\n]\n\n[\n2]\n3\n") == [(2, [1]), (6, [2]), (8, 3)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1\n[\n2]", "f, line 2: not valid JSON (it ends too soon)"),
        ("\n[\n1,\n\n\n", "f, line 3: not valid JSON (it ends too soon)"),
        ("  [\n1\n x]\n\n", "f, line 3, column 2: not valid JSON (Expecting ',' delimiter)"),
        ("\n[\n]\n[\nx", "f, line 5, column 1: not valid JSON (Expecting value)"),
        ('1\n"abc', "f, line 2, column 1: not valid JSON (Unterminated string starting)"),
        ("[" * 100_000, "f: the JSON is nested too deeply"),
        (b'"\xe9"', "f: the text is not UTF-8 or UTF-16. Save it as UTF-8."),
        (
            gzip.compress(b"1")[:-9],
            "f: Compressed file ended before the end-of-stream marker was reached",
        ),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_read_says_where_and_why(content, message):
    assert misuse(values, content) == message


def test_a_number_too_long_to_read_is_placed_too():
    assert misuse(values, "1\n" + "9" * 5000).startswith("f, line 2: Exceeds the limit")


def test_a_record_may_be_only_so_long(monkeypatch):
    monkeypatch.setattr(files, "MAX_RECORD_CHARS", 6)
    assert values("12345\n123456") == [(1, 12345), (2, 123456)]
    for content in ("1234567", "[\n1,\n2]"):
        assert misuse(values, content) == "f, line 1: over the limit of 6 characters"


def test_text_is_read_up_to_a_limit():
    assert misuse(files.read_text, Path("f"), 9) == "f: No such file or directory"
    Path("f").write_text("\ufeffabc", "utf-8")
    assert files.read_text(Path("f"), 3) == "abc"
    assert misuse(files.read_text, Path("f"), 2) == "f: over the limit of 2 characters"


def load(path, source="class Shop:\n    size = 3\n    _own = 1"):
    Path("src").mkdir(exist_ok=True)
    Path("src/my_agent.py").write_text(source, "utf-8")
    folder = Path("." if ".py" in path else "src")
    return import_object(path, folder, lambda found: found == 3, "three")


@pytest.mark.parametrize("module", ["my_agent", "src/my_agent.py"])
def test_an_object_is_found_by_module_or_file_and_its_folder_goes_first_once(module):
    before = [sys.path[0], folder := str(Path("src").resolve())]
    sys.path[:1] = before
    assert load(f"{module}:Shop.size") == load(f"{module}:Shop.size") == 3
    assert sys.path[:3] == [folder, *before]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("my_agent", "'my_agent' should be written as module:name"),
        ("my_agent:", "'my_agent:' should be written as module:name"),
        ("my_agent:Shop.own", "my_agent has no Shop.own. Choose from: size."),
        ("my_agent:Shop.sise", "my_agent has no Shop.sise. Did you mean size?"),
        ("my_agent:Shop", "my_agent:Shop should be three, not type"),
        ("a:b:c", "importing a:b raised ModuleNotFoundError: No module named 'a:b'"),
    ],
)
def test_a_wrong_name_is_explained(path, message):
    assert misuse(load, path).partition(" (test_")[0] == message


@pytest.mark.parametrize(
    ("source", "how"),
    [
        ("def f():\n    raise SystemExit\nf()", "SystemExit (my_agent.py, line 2)"),
        ("\n\nexec('1 / 0')", "ZeroDivisionError: division by zero (my_agent.py, line 3)"),
        (
            "import importlib\nimportlib.import_module('no_such')",
            "ModuleNotFoundError: No module named 'no_such' (my_agent.py, line 2)",
        ),
        (
            "import agentguard\nagentguard.Principal(1)",
            "ConfigError: A principal's id must be a string, not int (my_agent.py, line 2)",
        ),
    ],
)
def test_a_module_that_crashes_is_shown_at_the_users_own_last_line(source, how):
    error = raised(ag.ConfigError, load, "my_agent:x", source)
    assert str(error) == f"importing my_agent raised {how}"


def test_an_error_that_was_never_raised_has_no_place():
    assert with_place(OSError("gone")) == "OSError: gone"


def test_a_pass_rate_has_wilsons_interval():
    intervals = [wilson_interval(passes, 10) for passes in (0, 8, 10)]
    assert intervals == [(0, 0.2775), (0.4902, 0.9433), (0.7225, 1)]


def test_a_percentile_is_a_value_that_occurred():
    shares = (0, 0.25, 0.26, 0.75, 1)
    assert [percentile([1, 2, 3, 4], share) for share in shares] == [1, 1, 2, 3, 4]
