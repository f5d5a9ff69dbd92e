"""Finding a user's object by its module or file."""

import sys
from pathlib import Path

import pytest
from helpers import misuse, raised
from wording import wording

import agentguard as ag
from agentguard.gate.importing import import_object, with_place


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("my_agent", None)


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
        ("my_agent", wording("module:name")),
        ("my_agent:", wording("module:name")),
        ("my_agent:Shop.own", wording("Shop.own", "size")),
        ("my_agent:Shop.sise", wording("Shop.sise", "size")),
        ("my_agent:Shop", wording("three", "type")),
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
