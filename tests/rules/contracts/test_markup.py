"""Tool-call markup in a tool's arguments. The arguments are model-written."""

import json
from collections.abc import Callable

import pytest
from helpers import seen

import agentguard as ag

SWALLOWED = [
    'Monday.</body>\n<parameter name="private">true',
    'Monday.</parameter>\n<parameter name="private">true</parameter>\n</invoke>',
    'Monday.\n<parameter name="private">true',
    "Monday.\n<parameter=private>\ntrue",
    "Monday.<arg_key>private</arg_key><arg_value>true",
    "Monday.</arg_value><arg_key>private</arg_key><arg_value>true</arg_value>",
    'Monday.</｜DSML｜parameter>\n<｜DSML｜parameter name="private" string="false">true',
    "Monday.</body>\n<private>true</private>",
]
LEGITIMATE = [
    "<html><body>Monday.</body><private>no</private></html>",
    '<job>\n<parameter name="a">1</parameter>\n<parameter name="private">1</parameter>\n</job>',
    '<parameter name="private">true</parameter>',
    '<parameter name="private">',
    'Monday.</body>\n<parameter name="colour">red',
    'Write <parameter name="private"> to hide a note.',
    "Qwen writes `<parameter=private>` and then the value.",
    'assert parse("<parameter=private>true") == {}',
    "</p></body></html>",
    '<parameter name="private">1</parameter>' * 30,
]


def notes(guard):
    saved = []

    @guard.tool
    def save_note(body: str, private: bool = False) -> None:
        saved.append((body, private))

    return save_note, guard.toolset([save_note]), saved


def test_by_default_it_is_only_recorded_with_the_line_that_turns_it_on(guard, run):
    _, tools, saved = notes(guard)
    assert tools.dispatch("save_note", {"body": SWALLOWED[0]}).ok
    assert (saved, seen(run)) == ([(SWALLOWED[0], False)], [("decision.markup", "warned")])
    assert 'enforce=["decision.*"]' in run.violations[0].message


@pytest.mark.parametrize("body", SWALLOWED)
def test_when_enforced_the_call_is_refused_on_every_way_in(body):
    guard = ag.Guard(enforce=["decision.*"])
    save_note, tools, saved = notes(guard)
    with guard.run() as run:
        result = tools.dispatch("save_note", json.dumps({"body": body}))
        with pytest.raises(ag.ContractError):
            save_note(body)
    assert (saved, seen(run)) == ([], [("decision.markup", "blocked")] * 2)
    assert "private as an argument of its own" in result.content
    assert "Monday" not in result.violation.message
    call = {"id": "1", "function": {"name": "save_note", "arguments": {"body": body}}}
    replayed = guard.replay([{"role": "assistant", "tool_calls": [call]}], tools.schemas())
    assert seen(replayed) == [("decision.markup", "blocked")]


@pytest.mark.parametrize("body", LEGITIMATE)
def test_documents_and_code_are_left_alone(guard, run, body):
    _, tools, saved = notes(guard)
    tools.dispatch("save_note", {"body": body})
    assert (saved, seen(run)) == ([(body, False)], [])


def test_an_argument_that_was_also_given_needs_more_evidence(guard, run):
    _, tools, _ = notes(guard)
    tools.dispatch("save_note", {"body": "Text:\n<parameter=private>\ntrue", "private": True})
    assert seen(run) == []
    tools.dispatch("save_note", {"body": SWALLOWED[0], "private": False})
    assert seen(run) == [("decision.markup", "warned")]


def add_task(title: str, parent: dict | None = None, days: int = 0) -> list:
    return [title, parent, days]


@pytest.mark.parametrize(
    "form",
    [
        "<arg_key>{}</arg_key>\n<arg_value>{}</arg_value>",
        "<parameter={}>\n{}\n</parameter>\n",
        ' <parameter name="{}">{}</parameter>',
    ],
)
def test_arguments_written_as_tags_are_read_by_the_schema(guard, run, form):
    written = {"title": "41", "parent": '{"title": "Spring"}', "days": "3"}
    text = "".join(form.format(*each) for each in written.items())
    result = guard.toolset([add_task]).dispatch("add_task", text)
    assert result.value == ["41", {"title": "Spring"}, 3]
    assert [(v.rule, v.repair) for v in run.violations] == [("tool.arguments", "argument_tags")]


@pytest.mark.parametrize(
    "text",
    [
        "<parameter=title>a</parameter><parameter=days>3",
        "<parameter=title>a</parameter><parameter=title>b</parameter>",
        "<parameter=title>a<parameter=days>3</parameter>",
        "<parameter=title>a</parameter> or else b",
        "<parameter=title>a</parameter><parameter=colour>red</parameter>",
    ],
)
def test_tags_with_no_single_reading_are_refused(guard, run, text):
    assert not guard.toolset([add_task]).dispatch("add_task", text).ok
    assert seen(run) == [("tool.arguments", "blocked")]


def test_tags_are_read_for_a_tool_that_has_no_json_schema(guard, run):
    def shout(word: str, how: Callable[[str], str] = str.upper) -> str:
        return how(word)

    assert guard.toolset([shout]).dispatch("shout", "<parameter=word>a</parameter>").value == "A"
