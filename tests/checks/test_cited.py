"""The ids that an answer may cite."""

import re

from helpers import within

import agentguard as ag
from agentguard import checks
from agentguard.checks.cited import ids_in


def test_ids_are_a_patterns_matches_or_its_first_group():
    assert ids_in(["see A-1", {"A-2": 1}], re.compile(r"A-\d"), bare=True) == {"A-1", "A-2"}
    marked = re.compile(r"\[(\w+)(!)?\]|<>")
    assert ids_in("[a] <> Doc_7.", marked) == {"a"}
    assert ids_in("[a] Doc_7.", marked, bare=True) == {"a", "Doc_7", "[a] Doc_7."}
    assert ids_in("é" * 300, marked, bare=True) == {"é" * 200}


def test_an_id_that_a_tool_gave_may_be_cited_in_that_run_and_the_runs_around_it():
    guard = ag.Guard(store="memory")
    answer = guard.output(checks=checks.references(r"\[(\w+)\]"))(lambda: "[a] and [b]")
    search = guard.tool(lambda text: text, effect="read")
    with guard.run():
        search("a")
        within(guard, search, "b")
        assert answer() == "[a] and [b]"
    assert isinstance(within(guard, answer)[0], ag.PolicyError)
