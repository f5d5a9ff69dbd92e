"""A reply that no provider can read is never passed without a word."""

import warnings
from dataclasses import dataclass
from datetime import date
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from completions import HELLO, deciding
from helpers import seen
from pydantic import BaseModel

from agentguard import checks

RECORDED = ("decision.unreadable", "warned")


class Shortlist(BaseModel):
    candidates: list[str]
    usage: str = "internal"


@dataclass
class Row:
    name: str


@pytest.mark.parametrize(
    "reply",
    [
        {"text": "hi", "finishReason": "LENGTH"},
        {"results": [{"generated_text": "hi"}]},
        SimpleNamespace(answer="hi", usage=SimpleNamespace(input_tokens=3)),
        SimpleNamespace(status_code=200),
        b'{"choices": []}',
        {"stream": type("EventStream", (), {})()},
    ],
)
def test_each_is_recorded_and_the_first_is_warned_of(guard, run, reply):
    think = deciding(guard, reply)
    with pytest.warns(UserWarning, match="think.*tokens are not counted.*Provider") as warned:
        assert [think(HELLO), think(HELLO)] == [reply, reply]
    assert (len(warned), warned[0].filename) == (1, __file__)
    assert seen(run) == [RECORDED] * 2


@pytest.mark.parametrize(
    "value",
    [
        "text",
        7,
        (1, 2),
        date(2026, 1, 1),
        {"usage": "daily"},
        Shortlist(candidates=["a"]),
        Row("a"),
    ],
)
def test_a_value_that_the_function_parsed_is_readable(guard, run, value):
    with warnings.catch_warnings(action="error"):
        assert deciding(guard, value)(HELLO) == value
    assert seen(run) == []


def test_a_stream_of_unknown_events_is_recorded_once(guard, run):
    with pytest.warns(UserWarning, match="No provider"):
        assert len(list(deciding(guard, [{"token": "a", "stop_reason": None}] * 3)(HELLO))) == 3
    assert seen(run) == [RECORDED]


@pytest.mark.parametrize("layer", ["decision", "output"])
def test_so_are_dicts_under_checks_which_could_split_a_match(guard, run, layer):
    def answer():
        yield from ({"token": text} for text in ("he", "lp@exam", "ple.com"))

    assert len(list(getattr(guard, layer)(answer)())) == 3
    assert seen(run) == []
    with pytest.warns(UserWarning, match="miss a match"):
        list(getattr(guard, layer)(checks=checks.pii("redact"))(answer)())
    assert seen(run) == [RECORDED]


def test_items_of_the_users_own_class_are_whole_values(guard, run):
    stream = deciding(guard, [Row("a"), Row("b")], checks=checks.pii())(HELLO)
    assert (list(stream), seen(run)) == ([Row("a"), Row("b")], [])


def test_an_instance_of_the_decisions_type_is_no_reply_whatever_its_fields(guard, run):
    class Booking(BaseModel):
        done: bool = True
        model: str = "Civic"
        response: str = "Booked"
        stop_reason: str = "fraud"

    assert (deciding(guard, Booking(), spec=Booking)(HELLO), seen(run)) == (Booking(), [])


def test_a_mock_in_a_users_test_is_read_as_what_it_stands_for(guard, run):
    reply = Mock(choices=[Mock(message=Mock(content="7"))])
    assert (deciding(guard, reply, spec=int)(HELLO), seen(run)) == (7, [])
    assert deciding(guard, bare := Mock())(HELLO) is bare
