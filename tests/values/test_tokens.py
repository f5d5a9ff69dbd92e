"""The estimate of a text's tokens."""

import pytest

import agentguard as ag


@pytest.mark.parametrize(
    ("unit", "tokens"),
    [
        ("word ", 1020),
        ("a.", 1345),
        ("a\n", 1495),
        ("a1", 1995),
        (" \t\r", 0),
        ("\x7f", 550),
        ("中文", 1240),
        ("aé", 1395),
        ("À", 600),
        ("\ud800", 550),
    ],
)
def test_the_estimate_for_a_thousand_of_each_kind_of_text(unit, tokens):
    assert ag.Window(1).count(unit * 1000) == tokens


def test_an_estimate_is_rounded_up():
    assert [ag.Window(1).count(text) for text in ("", "a", "1")] == [0, 1, 2]
