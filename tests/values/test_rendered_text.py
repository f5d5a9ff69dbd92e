from collections.abc import Mapping
from datetime import date

import pytest
from pydantic import BaseModel, Field, SecretStr

from agentguard.values.rendering import render


class Account(BaseModel):
    opened: date = date(2020, 1, 2)
    key: SecretStr = SecretStr("hunter2")
    notes: str = Field("private", exclude=True)


class Proxy:
    __class__ = dict

    def items(self):
        return [("a", 1)]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"a": [1, True, None], 2: "é"}, '{"a": [1, true, null], "2": "é"}'),
        ([1e16, 1e-7, float("nan")], '[1e+16, 1e-07, "nan"]'),
        (Account(), '{"opened": "2020-01-02", "key": "**********"}'),
    ],
)
def test_the_text_that_a_model_gets(value, text):
    assert render(value, 1000) == text


def test_a_proxy_is_shown_as_what_it_stands_for():
    assert isinstance(Proxy(), Mapping)
    assert render([Proxy()], 1000) == '[{"a": 1}]'


def test_a_value_may_come_twice_but_not_inside_itself():
    shared, cycle = [1], []
    cycle += [shared, shared, cycle]
    assert render(cycle, 1000) == '[[1], [1], "[nested too deeply to show]"]'
