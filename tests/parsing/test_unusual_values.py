"""Types, schemas and texts that are rare, and still read one way or refused."""

from collections import deque
from dataclasses import InitVar, dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated, Literal, NamedTuple, Protocol, TypedDict

import pytest
import typing_extensions
from helpers import seen
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

import agentguard as ag

Local = Annotated[datetime, ag.RelativeTime("America/New_York")]
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


class Item(BaseModel):
    sku: str
    count: int = 1


class Tree(BaseModel):
    size: int
    children: list["Tree"] = []


class Cat(BaseModel):
    lives: int


@pytest.fixture
def passed(guard, run):
    """What a program gets from a tool that returns a value under a contract."""
    return lambda contract, value: guard.tool(lambda: value, name="look", returns=contract)()


@pytest.mark.parametrize(
    ("text", "contract", "value"),
    [
        ('"2027年1月15日 9时30分"', datetime, datetime(2027, 1, 15, 9, 30)),
        ('["12.50", "１２"]', list[Decimal], [Decimal("12.50"), Decimal(12)]),
        ('["null"]', list[Literal["low", None]], [None]),
        ('{"sku": "a"}<think>or {"sku": "b"}</think>', Item, Item(sku="a")),
        ('["1", "2"]', deque[int], deque([1, 2])),
        ('["7"]', list[Annotated[int, {"unit": "days"}]], [7]),
        ('["7", null]', {"type": "array", "items": {"type": ["integer", "null"]}}, [7, None]),
        ('["7", "7"]', DRAFT_7 | {"type": "array", "items": [{"type": "integer"}]}, [7, "7"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_it_has_one_reading(text, contract, value):
    assert ag.parse(text, contract) == value


@pytest.mark.parametrize(
    ("text", "contract"),
    [
        ('"2027/1/15 10:00 +19:00"', datetime),
        ('"2027/1/15 13:00 pm"', datetime),
        ('"2027年1月15日下午三四点"', datetime),
        ('"at 3pm tomorrow at 4pm"', Local),
        ('"2027-03-14T02:30:00"', Local),  # the clocks skip it
        (f'"{"1" * 5000}"', int),
        ('"九千万万"', int),
        ("[1e999,]", list[float]),
        ("('a')", list[str]),
        ('["\ud800"]', list[str]),
        ("[1] [2]", list[int]),
        ("{}" * 1001, Item),
        ("]" * 20_001, Item),
        ('{"sku": "' + 'a "b" ' * 500 + 'c"}', Item),
        ('{"name": 7, "arguments": {"sku": "a"}}', Item),
        ('{"line": "{\\"sku\\": \\"a\\"} or so"}', dict[str, Item]),
        ('{"childen": {"size": 1}}', Tree),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_it_is_refused(text, contract):
    with pytest.raises(ag.ContractError):
        ag.parse(text, contract)


@pytest.mark.parametrize(
    ("contract", "complaint"),
    [
        ("int", "must be a type or a JSON Schema"),
        ({"type": int}, "the schema is not JSON"),
        (Annotated[int, ag.RelativeTime("UTC")], "goes on a datetime or a date"),
    ],
)
def test_a_contract_that_is_none_is_misuse(contract, complaint):
    with pytest.raises(ag.ConfigError, match=complaint):
        ag.parse("1", contract)


def test_a_validator_that_crashes_refuses_the_value():
    with pytest.raises(ag.ContractError, match="a validator raised ZeroDivisionError"):
        ag.parse("0", Annotated[int, AfterValidator(lambda number: 1 // number)])


def test_a_repair_inside_a_guarded_call_is_that_calls(guard, run):
    assert guard.tool(lambda: ag.parse("[1,]", list[int]), name="read")() == [1]
    assert [violation.target for violation in run.violations] == ["read"]


def test_keys_that_only_a_dependent_schema_declares_are_known(guard, run):
    schema = {
        "properties": {"card": {"type": "string"}},
        "dependentSchemas": {"card": {"properties": {"cvc": {"type": "string"}}}},
    }
    tools = guard.toolset([guard.tool(lambda **given: sorted(given), name="pay", args=schema)])
    assert tools.dispatch("pay", {"card": "1", "cvc": "2"}).value == ["card", "cvc"]
    assert not tools.dispatch("pay", {"card": "1", "pin": "2"}).ok


@pytest.mark.parametrize(
    ("contract", "given", "got"),
    [
        (datetime, 1_800_000_000, datetime(2027, 1, 15, 8, tzinfo=UTC)),
        (datetime, "2027-01-15", datetime(2027, 1, 15)),
        (list[int], range(3), [0, 1, 2]),
        (list[int], (1, 2), [1, 2]),
        (dict[int, str], {"1": "a"}, {1: "a"}),
        (set[date], {"2027-01-15"}, {date(2027, 1, 15)}),
        (tuple[int, str], ["1", "a"], (1, "a")),
        (Tree, {"size": 1, "children": [{"size": "2"}]}, Tree(size=1, children=[Tree(size=2)])),
        (Item | Cat, {"lives": 9}, Cat(lives=9)),
        (Annotated[int, BeforeValidator(len)], "abc", 3),
        (Annotated[int | None, BeforeValidator(len)], "abc", 3),
        (
            Annotated[Item | Cat, BeforeValidator(lambda d: d["pet"])],
            {"pet": {"lives": 9}},
            Cat(lives=9),
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_programs_value_is_built_into_its_type(passed, contract, given, got):
    assert passed(contract, given) == got


def test_a_programs_text_that_is_no_moment_is_refused(passed):
    with pytest.raises(ag.ContractError):
        passed(datetime, "soon")


def test_a_row_of_an_orm_is_read_by_its_attributes(passed):
    class Row(Item):
        model_config = ConfigDict(from_attributes=True)

    assert passed(Row, SimpleNamespace(sku="a", count=2)) == Row(sku="a", count=2)


def test_a_schema_judges_the_json_form_and_the_program_keeps_its_objects(passed):
    schema = {"properties": {"line": {"required": ["sku"]}, "due": {"type": "string"}}}
    result = {"line": Item(sku="a"), "due": date(2027, 1, 15)}
    assert passed(schema, result) is result
    with pytest.raises(ag.ContractError, match="sku"):
        passed(schema, {"line": Cat(lives=9)})


def test_a_dataclass_has_its_fields_checked_and_is_not_rebuilt(passed):
    @dataclass
    class Booking:
        day: date
        secret: InitVar[str]

    booking = Booking(date(2027, 1, 15), "a")
    assert passed(Booking, booking) is booking
    with pytest.raises(ag.ContractError, match="day"):
        passed(Booking, Booking("soon", "a"))


def test_a_state_that_lost_a_field_is_refused(guard, run):
    @guard.state
    def forget(item: Item) -> Item:
        del item.sku
        return item

    with pytest.raises(ag.ContractError, match="sku"):
        forget(Item(sku="a"))


def test_a_named_tuple_with_no_fields():
    class Nothing(NamedTuple):
        pass

    assert ag.parse("[]", Nothing) == ()


def test_a_field_as_a_default_brings_its_constraints(guard, run):
    def page(size: int = Field(gt=0), start: int = Field(default=0, ge=0)) -> str:
        return f"{size} from {start}"

    tools = guard.toolset([page])
    assert tools.schemas()[0]["function"]["parameters"]["required"] == ["size"]
    assert tools.dispatch("page", {"size": 5}).value == "5 from 0"
    assert not tools.dispatch("page", {"size": 0}).ok


def test_arguments_may_be_a_dataclass(guard, run):
    @dataclass
    class Query:
        limit: int

    search = guard.tool(lambda limit: limit, name="search", args=Query)
    assert guard.toolset([search]).dispatch("search", '[{"limit": "5"}]').value == 5


def test_a_recursive_model_is_described_as_an_object(guard):
    plant = guard.tool(lambda size, children=(): size, name="plant", args=Tree)
    parameters = guard.toolset([plant]).schemas()[0]["function"]["parameters"]
    assert (parameters["type"], "$ref" in parameters) == ("object", False)


def test_a_protocol_that_cannot_be_tested_for_takes_anything(guard, run):
    class Store(Protocol):
        def get(self, key): ...

    @guard.tool
    def read(store: Store) -> str:
        return store.get("a")

    assert (read({"a": "found"}), seen(run)) == ("found", [])


@pytest.mark.parametrize("base", [TypedDict, BaseModel, NamedTuple])
def test_a_type_that_names_an_undefined_one_is_misuse_at_the_first_call(guard, run, base):
    class Line(base):
        item: "Undefined"  # noqa: F821

    @guard.tool
    def add(line: Line) -> str: ...

    @guard.tool
    def last(line: int) -> Line: ...

    for tool in (add, last):
        with pytest.raises(ag.ConfigError, match="Undefined"):
            tool(1)


def test_a_wrapper_is_not_opened_for_a_tool_that_takes_any_keyword(guard, run):
    def tag(name: str, **labels: str) -> str:
        return name

    result = guard.toolset([tag]).dispatch("tag", {"arguments": {"name": "a"}})
    assert not result.ok


def test_a_list_that_is_wrong_is_no_aside_beside_one_that_is_right():
    with pytest.raises(ag.ContractError, match="differ"):
        ag.parse('["many"] or [1]', list[int])


def test_a_dataclass_field_is_held_to_its_exact_keys(passed):
    class Address(typing_extensions.TypedDict):
        post_code: str

    @dataclass
    class Parcel:
        to: Address

    with pytest.raises(ag.ContractError, match="post_code"):
        passed(Parcel, Parcel({"postCode": "100000"}))


def test_a_parameter_that_no_model_could_write_must_be_ignored(guard):
    def query(connection: SimpleNamespace) -> str: ...

    with pytest.raises(ag.ConfigError, match="ignore="):
        guard.toolset([query]).schemas()


def test_arguments_that_a_framework_has_typed_meet_a_schema(guard, run):
    schema = {"properties": {"line": {"required": ["sku"]}}}
    tools = guard.toolset([guard.tool(lambda line: line, name="add", args=schema)])
    assert tools.dispatch("add", {"line": Item(sku="a")}).value == {"sku": "a", "count": 1}
    assert not tools.dispatch("add", {"line": Cat(lives=9)}).ok


def test_a_schema_that_takes_anything_still_needs_an_object(guard, run):
    tools = guard.toolset([guard.tool(lambda **given: given, name="echo", args={})])
    assert "expected an object" in tools.dispatch("echo", "[1, 2]").content


def test_an_interrupt_inside_a_validator_passes_through():
    def interrupted(value):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ag.parse("1", Annotated[int, AfterValidator(interrupted)])
