"""The exact words that models and users see are kept in one file, tests/wording.json.

A test writes ``wording()`` where it expects such a text, and passes the facts that the text must
give. tests/test_wording.py alone compares the words, and ``make wording`` updates the file.
"""

import functools
import json
import re
from pathlib import Path

import pytest

SNAPSHOT = Path(__file__).parents[1] / "wording.json"
REQUEST_ID = re.compile("[0-9a-f]{32}-[0-9a-f]{8}")

_of_this_test, _by_test = [], {}


class Wording:
    def __init__(self, facts):
        self.facts = facts

    def __eq__(self, text):
        if not isinstance(text, str) or not text.strip():
            return False
        _of_this_test.append(REQUEST_ID.sub("<id>", text))
        return all(re.search(rf"(?<!\w){re.escape(str(fact))}(?!\w)", text) for fact in self.facts)

    def __repr__(self):
        return f"wording({', '.join(map(repr, self.facts))})"


def wording(*facts):
    """Equal to any text that has each fact as a whole word, such as a count or a name."""
    return Wording(facts)


@functools.cache
def snapshot():
    return json.loads(SNAPSHOT.read_text("utf-8"))


def pytest_addoption(parser):
    parser.addoption("--record-wording", type=Path, help="Write what wording() met to this file.")
    parser.addoption(
        "--exact-wording", action="store_true", help="Hold each test to the snapshot's words."
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    _of_this_test.clear()
    yield
    if not _of_this_test:
        return
    if item.config.getoption("record_wording"):
        assert item.name not in _by_test, "Two tests that use wording() have this name."
        _by_test[item.name] = list(_of_this_test)
        return
    assert item.name in snapshot(), "The snapshot lacks this test's texts. Run `make wording`."
    if item.config.getoption("exact_wording"):
        assert _of_this_test == snapshot()[item.name]


def pytest_sessionfinish(session, exitstatus):
    if (file := session.config.getoption("record_wording")) and exitstatus == 0:
        text = json.dumps(_by_test, ensure_ascii=False, indent=2, sort_keys=True)
        file.write_text(text + "\n", "utf-8")
