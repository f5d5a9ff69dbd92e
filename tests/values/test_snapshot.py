"""Telling whether a value has changed."""

import threading
import weakref
from array import array
from collections import OrderedDict
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import pytest
from sample_values import Login, Note, circular, nested

from agentguard.values.snapshot import snapshot


class Slots:
    __slots__ = ("__weakref__", "one", "unset")

    def __init__(self, one):
        self.one = one


class Plain:
    def __init__(self, value):
        self.value = value

    @cached_property
    def double(self):
        return self.value * 2


class Other(Plain):
    pass


class Code(str):
    pass


@pytest.mark.parametrize(
    "make",
    [
        lambda n: {"n": str(n)},
        lambda n: {"n": [n]},
        lambda n: [n + 0.5],
        lambda n: [n == 1, float("nan")],
        lambda n: [{n}],
        lambda n: [(1, True)[n - 1]],
        lambda n: [(1.0, True)[n - 1]],
        lambda n: [date(2027, 1, n)],
        lambda n: [Code(n)],
        lambda n: [Note([n])],
        lambda n: [Login(user=str(n))],
        lambda n: [Slots([n])],
        lambda n: [Plain([n])],
        lambda n: [array("i", [n])],
        lambda n: [(len, max)[n - 1]],
        lambda n: [circular(), n],
        lambda n: nested(65, n),
        lambda n: [(Plain, Other)[n - 1](0)],
    ],
)
def test_snapshots_are_equal_exactly_when_the_contents_are(make):
    assert snapshot(make(1)) == snapshot(make(1)) != snapshot(make(2))


def test_a_snapshot_stays_as_it_was_when_the_value_changes():
    flat, deep = {"n": 1}, Slots([1])
    before = snapshot(flat), snapshot(deep)
    flat["n"], deep.one[0] = 2, 2
    assert before[0] != snapshot(flat)
    assert before[1] != snapshot(deep)


def test_bookkeeping_is_no_change():
    before = snapshot(plain := Plain(1))
    assert (plain.double, snapshot(plain)) == (2, before)
    assert snapshot(Login()) == snapshot(Login(user="ann"))


@pytest.mark.parametrize("make", [threading.Lock, lambda: nested(66), lambda: iter([1])])
def test_what_cannot_be_looked_into_is_equal_only_to_itself(make):
    value = {"it": make()}
    assert snapshot(value) == snapshot(value) != snapshot({"it": make()})


def test_arguments_have_the_same_snapshot_whatever_else_is_among_them():
    assert snapshot({"n": float("nan")}) == snapshot({"n": float("nan")})
    assert snapshot({"n": 1}) == snapshot({"n": 1.0}) != snapshot({"n": True})
    assert snapshot([1]) == snapshot([1.0])
    assert snapshot(OrderedDict(n=1)) == snapshot({"n": 1}) != snapshot({("n", 1)})
    assert snapshot(["ab"]) != snapshot({"a": "b"})


def test_the_limit_on_depth_is_64_levels_below_the_value():
    assert snapshot(nested(64, [])) == snapshot(nested(64, []))
    assert snapshot(nested(65, [])) != snapshot(nested(65, []))


def test_a_change_inside_a_hashable_object_is_seen():
    @dataclass(unsafe_hash=True)
    class Cursor:
        page: int

    @dataclass(frozen=True, slots=True)
    class Rows:
        rows: list

    cursor, rows = Cursor(1), Rows([1])
    before = snapshot(cursor), snapshot(rows)
    cursor.page, rows.rows[0] = 2, 2
    assert before[0] != snapshot(cursor) == snapshot(Cursor(2))
    assert before[1] != snapshot(rows) == snapshot(Rows([2]))


def test_neither_a_weak_reference_nor_a_cached_property_changes_an_object_with_slots():
    class Both:
        __slots__ = ("__dict__", "__weakref__", "one")
        double = cached_property(lambda self: self.one * 2)

    (value := Both()).one = 1
    before, reference = snapshot(value), weakref.ref(value)
    assert (reference().double, snapshot(value)) == (2, before)
