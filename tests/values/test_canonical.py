"""Values as an approver is shown them."""

from collections import deque
from datetime import date
from decimal import Decimal
from enum import Enum

import pytest
from helpers import raised
from pydantic import RootModel, SecretStr
from sample_values import Login, Note, Shown

from agentguard.values.canonical import NotData, canonical, comparable


class Colour(Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (Colour.RED, "red"),
        ({Colour.RED: (1, deque([None]))}, {"red": [1, [None]]}),
        ({1: True}, {"1": True}),
        ({"b", 1, "a"}, ["a", "b", 1]),
        (Decimal("10.500"), "10.5"),
        (Decimal("10.00"), "10"),
        (Decimal("1E+99"), "1" + "0" * 99),
        (Decimal("1.50E+100"), "1.50E+100"),
        (Decimal("1.5E-100"), "1.5E-100"),
        (RootModel([date(2027, 1, 2)]), ["2027-01-02"]),
        (Login(), {"user": "ann", "key": "k"}),
        (Note("a"), {"text": "a", "tag": "t"}),
        (SecretStr("hunter2"), "hunter2"),
        ("é".encode() + b"\xff", "é\udcff"),
    ],
)
def test_an_approver_is_shown_data_that_loses_nothing(value, data):
    assert canonical(value) == data


def test_what_has_no_such_form_is_named_by_its_type():
    assert str(raised(NotData, canonical, Shown())) == "Shown"


def test_whole_floats_compare_as_integers_at_any_depth():
    assert repr(comparable({"a": [5.0, 5.5, "5.0"]})) == "{'a': [5, 5.5, '5.0']}"
