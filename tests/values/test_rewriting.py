"""Rewriting the texts inside a value."""

from collections import namedtuple

import pytest
from sample_values import Login, Note

from agentguard.values.rewriting import map_texts

Pair = namedtuple("Pair", "left right")


def keyed(text, key):
    return f"{key}={text}"


@pytest.mark.parametrize(
    ("value", "rewritten"),
    [
        ({"a": ["x", 7, 1.5, None, True]}, {"None=a": ["a=x", "a=7", 1.5, None, True]}),
        (Pair("x", frozenset("y")), Pair("None=x", frozenset(["None=y"]))),
        (Login(), Login.model_construct(name="name=ann", key="key=k")),
        (Note("a"), Note("text=a", "tag=t")),
        (Note, f"None={Note}"),
    ],
)
def test_rewriting_keeps_the_types_and_leaves_the_original_alone(value, rewritten):
    before = repr(value)
    assert repr(map_texts(value, keyed)) == repr(rewritten)
    assert repr(value) == before
    assert map_texts(value, lambda text, key: "".join(text)) is value


def test_keys_that_become_the_same_are_kept_apart():
    assert map_texts({"a": None, "b": None}, lambda text, key: "x") == {"x": None, "x#1": None}


def test_a_change_to_a_value_alone_is_kept():
    upper = map_texts({"a": "x", "b": None}, lambda text, key: text.upper() if key else text)
    assert upper == {"a": "X", "b": None}
