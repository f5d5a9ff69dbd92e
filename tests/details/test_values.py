"""Values as a model is shown them, as an approver is, as checks rewrite them and as compared."""

import re
import threading
import weakref
from array import array
from collections import OrderedDict, deque, namedtuple
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import cached_property

import pytest
from probes import raised, within
from pydantic import AliasPath, BaseModel, Field, RootModel, SecretStr

import agentguard as ag
from agentguard import checks
from agentguard.checks.cited import ids_in
from agentguard.engine.spans import Span, SpanCheck, merged, redact
from agentguard.text import clip, encodable, nearest, printable, suggest
from agentguard.values.canonical import NotData, canonical, comparable
from agentguard.values.rendering import jsonable, measured, render, texts_in
from agentguard.values.rewriting import map_texts
from agentguard.values.snapshot import snapshot

Pair = namedtuple("Pair", "left right")


class Colour(Enum):
    RED = "red"


class Login(BaseModel):
    name: str = Field("ann", alias="user")
    key: str = Field("k", exclude=True, validation_alias=AliasPath("keys", 0))


@dataclass(frozen=True)
class Note:
    text: str
    tag: str = "t"
    late: str = field(init=False, repr=False, compare=False)


class Shown:
    def __str__(self):
        return "shown"


class Broken:
    def __str__(self):
        raise OSError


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


def nested(depth, core="x"):
    for _ in range(depth):
        core = [core]
    return core


def circular():
    (value := []).append(value)
    return value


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


def test_spans_that_overlap_are_redacted_as_one_and_weak_ones_not_at_all():
    spans = [
        Span(6, 8, "next"),
        Span(1, 3, "a"),
        Span(0, 9, "weak", weak=True),
        Span(1, 4, "card number"),
        Span(3, 6, "c"),
        Span(4, 5, "d"),
    ]
    assert merged(spans) == [Span(1, 6, "card number"), Span(6, 8, "next")]
    assert redact("012345678", merged(spans)) == "0[CARD_NUMBER][NEXT]8"


def test_in_a_stream_a_marker_comes_once_where_its_span_starts():
    spans = [Span(1, 4, "a"), Span(6, 7, "b")]
    pieces = [redact("012345678"[at : at + 3], spans, at) for at in (0, 3, 6)]
    assert pieces == ["0[A]", "45", "[B]78"]
    assert redact("45", spans, 4) == "45"


def test_a_span_check_holds_everything_back_unless_it_knows_better():
    check = SpanCheck("mine", len)
    assert (check.settled("text", 4), check.redacts, check.only_warns) == (0, False, False)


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


def test_text_is_made_fit_to_show():
    assert [clip(text, 3) for text in ("abc", "abcd")] == ["abc", "ab…"]
    assert printable("é\x1b[0m\n") == "é\\x1b[0m\\n"
    assert encodable("é\ud800") == "é?"


def test_a_wrong_name_is_answered_with_the_nearest_or_with_all():
    assert nearest("GET", ["Get1", "get22", "get333", "gets", "put"]) == ["gets", "Get1", "get22"]
    assert nearest("abcd", ["abxy", "axyz"]) == ["abxy"]
    assert nearest("a" * 100 + "b" * 900, ["a" * 34]) == ["a" * 34]
    assert suggest("x", []) == "There are none."
    names = [str(number) for number in range(31)]
    listed = "Choose from: " + ", ".join(names[:30])
    assert [suggest("x", names[:30]), suggest("x", names)] == [f"{listed}.", f"{listed}, …."]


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


def test_arguments_are_pictured_alike_whatever_else_is_among_them():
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
