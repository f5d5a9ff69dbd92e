"""A tool's arguments and result, held to its annotations."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from typing import TypedDict

import pytest
from helpers import Script, seen
from pydantic import BaseModel

import agentguard as ag


class Order(BaseModel):
    id: int
    total: float


class Row(TypedDict):
    id: int


@dataclass
class Point:
    x: int


class Colour(StrEnum):
    RED = "red"


class Connection:
    pass


def test_building_the_annotated_type_is_no_repair(guard, run, either):
    @either(guard.tool)
    def book(order: Order, day: date, colours: list[Colour]) -> Order:
        assert (order, day) == (Order(id=1, total=2), date(2027, 1, 2))
        assert colours[0] is Colour.RED
        return {"id": 1, "total": 2, "extra": "passes"}

    assert book({"id": 1, "total": 2}, "2027-01-02", ["red"]) == Order(id=1, total=2)
    assert run.violations == []


@pytest.mark.parametrize("bad", ["x", True, 2.5, None, float("nan"), [1]])
def test_a_bad_argument_names_its_place_and_never_reaches_the_tool(guard, run, either, bad):
    body = Script(1)

    @either(guard.tool)
    def get(order_id: int):
        return body()

    with pytest.raises(ag.ContractError, match="for get: order_id: expected an integer"):
        get(bad)
    assert (body.count, seen(run)) == (0, [("tool.arguments", "blocked")])


def test_the_callers_containers_arrive_as_they_are(guard, run):
    @guard.tool
    def keep(rows: list[Row], orders: list[Order], lazy: Iterable[int]):
        return rows, orders, lazy

    given = [{"id": 1}], [Order(id=1, total=1)], iter([1, 2])
    assert all(got is sent for got, sent in zip(keep(*given), given, strict=True))
    assert list(given[2]) == [1, 2]


def test_a_repair_leaves_the_callers_list_alone(guard, run):
    @guard.tool
    def add(numbers: list[int]) -> int:
        return sum(numbers)

    numbers = ["1", "2"]
    assert (add(numbers), numbers) == (3, ["1", "2"])
    assert [(v.repair, v.field) for v in run.violations] == [("number", "numbers.*")]


def test_an_iterator_is_not_used_up_to_check_it(guard, run):
    items = iter([1, 2])
    with pytest.raises(ag.ContractError):
        guard.tool(lambda: items, returns=list[int])()
    assert guard.toolset([guard.tool(lambda: {"rows": items}, name="t")]).dispatch("t").ok
    assert list(items) == [1, 2]


@pytest.mark.parametrize(
    ("returns", "value"),
    [
        (Order, None),
        (Order, {"id": 1, "total": None}),
        (Order, {"id": 1, "total": float("inf")}),
        (Row, {"id": "x"}),
        (Point, Point(None)),
        (list[Point], [Point("1")]),
        (list[str], "Error: connection refused"),
        (Connection, None),
        ({"type": "object", "required": ["id"]}, {}),
        ({"properties": {"id": {"type": "string"}}}, Order(id=1, total=1)),
    ],
)
def test_a_wild_result_is_refused(guard, run, either, returns, value):
    with pytest.raises(ag.ContractError):
        either(guard.tool(returns=returns, effect="read"))(lambda: value)()
    assert seen(run) == [("tool.result", "blocked")]


@pytest.mark.parametrize(
    ("returns", "value"),
    [
        (Order | None, None),
        (None, None),
        (Row, {"id": 1, "more": 2}),
        (list[Row], [{"id": 1, "more": 2}]),
        (Point, Point(1)),
        (Connection, Connection()),
        ({"properties": {"id": {"type": "integer"}}}, {"id": 1, "day": date(2027, 1, 1)}),
    ],
)
def test_a_healthy_result_is_left_alone(guard, run, either, returns, value):
    assert either(guard.tool(returns=returns))(lambda: value)() is value
    assert run.violations == []


def test_postponed_local_and_later_annotations_are_resolved(guard, run):
    class Local(BaseModel):
        id: int

    @guard.tool
    def get(number: "int") -> "Local":
        return {"id": number}

    assert get("1") == Local(id=1)
    assert get.__annotations__ == {"number": int, "return": Local}
    assert defined_early({"id": 1}) == DefinedLater(id=1)


@ag.Guard().tool
def defined_early(value: "DefinedLater"):
    return value


class DefinedLater(BaseModel):
    id: int


def test_an_annotation_that_never_resolves_is_named(guard, run):
    @guard.tool
    def get(db: "Missing"):  # noqa: F821
        raise AssertionError

    with pytest.raises(ag.ConfigError, match=r"annotation of 'db'.*Missing"):
        get(1)
