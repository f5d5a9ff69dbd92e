"""Values as a model is shown them."""

from datetime import date
from enum import Enum

import pytest
from sample_values import Login, Note, Shown, circular, nested

from agentguard.values.rendering import jsonable, measured, render, texts_in


class Broken:
    def __str__(self):
        raise OSError


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({1: [None, True, 1.5, "茶"]}, '{"1": [null, true, 1.5, "茶"]}'),
        ([float("nan")], '["nan"]'),
        ("é".encode() + b"\xff", "é\ufffd"),
        ("a\ud800", "a?"),
        (Login(), '{"name": "ann"}'),
        (Login.model_construct(name=1), '{"name": 1}'),
        (Note("a"), '{"text": "a", "tag": "t", "late": null}'),
        (Note, str(Note)),
        (date(2027, 1, 2), "2027-01-02"),
        (Shown(), "shown"),
        (Broken(), "[a Broken that cannot be shown]"),
        (iter([1]), "[a list_iterator, not read]"),
        (circular(), '["[nested too deeply to show]"]'),
        ([[1]] * 2, "[[1], [1]]"),
        (nested(101), "[" * 101 + '"x"' + "]" * 101),
        (nested(102), "[" * 101 + '"[nested too deeply to show]"' + "]" * 101),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.filterwarnings("error")
def test_a_model_is_shown_any_value_as_text(value, text):
    assert render(value, 1000) == text


def test_no_more_is_copied_than_is_asked_for():
    assert render("abcdef", 3) == render(b"abcdef", 3) == "abcd"
    assert jsonable("😀😀😀".encode(), 2) == "😀😀"
    assert jsonable([1] * 9, 6) == jsonable([1] * 9, 5) == [1] * 3
    assert jsonable(dict.fromkeys("abcd", 1), 12) == {"a": 1, "b": 1}
    assert jsonable(dict.fromkeys("abcd", b"xy"), 15) == {"a": "xy", "b": "xy", "c": ""}
    assert measured({"ab": ["cde", 1, 1.5, None]}, 100)[1] == 16


def test_every_text_inside_a_value_is_found_once():
    value = [{"key": ("a", {"b"})}, Login(), Note("c"), Note, 7, loop := circular()]
    loop.append("d")
    assert sorted(texts_in(value)) == ["a", "ann", "b", "c", "d", "k", "key", "t"]


def test_a_text_of_a_class_of_its_own_is_shown_as_its_value():
    class Level(str, Enum):  # noqa: UP042 - its str() is not its value
        HIGH = "high"

    shown = render(Level.HIGH, 100)
    assert (shown, type(shown)) == ("high", str)


def test_the_depth_that_is_shown_is_the_same_for_data_and_for_text():
    for depth, core in ((101, "x"), (102, "[nested too deeply to show]")):
        assert jsonable(nested(depth)) == measured(nested(depth), 10**6)[0] == nested(101, core)


def test_keys_that_are_not_text_are_shown_as_text():
    assert render({(1, 2): b"x", date(2027, 1, 2): 1}, 100) == '{"[1, 2]": "x", "2027-01-02": 1}'
