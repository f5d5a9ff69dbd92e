"""The ids that an answer may cite."""

import re

import pytest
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


@pytest.mark.parametrize(
    ("question", "result", "reply", "passes"),
    [
        ("Can I return it?", "Nothing found for DOC-99", "Yes, DOC-99 allows it.", False),
        ("Can I return it?", {"error": "DOC-99 is gone"}, "Yes, DOC-99 allows it.", False),
        ("Can I return it?", "未找到 DOC-99", "根据 DOC-99，可以退货。", False),
        ("Can I return it?", "Nothing found for DOC-99", "I could not find DOC-99.", True),
        ("Can I return it?", "DOC-99 not found; see DOC-12", "DOC-12 allows it.", True),
        ("What does DOC-99 say?", "Returns are free.", "DOC-99 says that it is free.", True),
        ("What does DOC-991 say?", "Returns are free.", "DOC-99 says that it is free.", False),
    ],
)
def test_an_id_is_real_if_it_was_given_and_not_only_echoed(guard, question, result, reply, passes):
    look_up = guard.tool(effect="read", name="look_up")(lambda key: result)

    @guard.input
    @guard.output(checks=checks.references(r"DOC-\d+", action="warn"))
    def answer(question):
        look_up("DOC-99")
        return reply

    with guard.run() as run:
        answer(question)
    assert all(each.rule != "check.references" for each in run.violations) == passes
