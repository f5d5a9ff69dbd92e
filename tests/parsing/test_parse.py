"""Each kind of drift, with the one right value or with a refusal."""

import json
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict
from uuid import UUID

import pytest
from parsing_models import MODELS, Order, Ping, Refund, Search, TicketFilter, WriteFile
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    RootModel,
    create_model,
    model_validator,
)

import agentguard as ag

REFUSED = object()
CASES = [
    json.loads(line)
    for line in (Path(__file__).parents[1] / "data/parsing_cases.jsonl")
    .read_text("utf-8")
    .splitlines()
]


def outcome(text, contract):
    try:
        return ag.parse(text, contract)
    except ag.ContractError:
        return REFUSED


def holder(annotation):
    return create_model("Holder", value=(annotation, ...))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_a_recorded_kind_of_fault(case):
    value = outcome(case["text"], MODELS[case["model"]])
    assert (None if value is REFUSED else value.model_dump(mode="json")) == case["expect"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_a_json_schema_reads_the_same(case):
    model = MODELS[case["model"]]
    value = outcome(case["text"], model.model_json_schema())
    assert (None if value is REFUSED else model(**value).model_dump(mode="json")) == case["expect"]


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ('See [#12] and [the docs](x), or {slot}.\n{"query": "a"}', "a"),
        ('It returns {} if none.\n{"query": "a"}\nMeta: {"tokens": 5}', "a"),
        ('{{"query": "a"}}', "a"),
        ('{"query": "a"}}', "a"),
        ('[TOOL_CALLS] [{"name": "search", "arguments": {"query": "a"}}]', "a"),
        (
            '{"id": "1", "function": {"name": "s", "arguments": "{\\"query\\": \\"a\\"}"}}',
            "a",
        ),
        ('Here: "{\\"query\\": \\"a\\"}" as asked', "a"),
        (json.dumps(json.dumps('{"query": "a"}')), "a"),
        ('<think>{"query": </think>{"query": "a"}', "a"),
        ('I could try {"query": oops\n</think>{"query": "a"}', "a"),
        ('<think>x<think>y</think>{"query": "draft"}</think>{"query": "a"}', "a"),
        ('```thinking\n{"query": "draft"}\n```\n{"query": "a"}', "a"),
        ('{"data": {"result": {"query": "a"}}}', "a"),
        ('{"query": {"query": "a"}}', "a"),
        ('{"query": "a", "query": "a", "Query": "a"}', "a"),
        ('{\u200b"query"\u00a0:\u3000"a\u200b" /* c */ # d\n}', "a\u200b"),
        ('{"query": "a"\n "tags": []}', "a"),
        ('{"query": "He said "yes", then left"}', 'He said "yes", then left'),
        ('{"query": "f("a", "b")", "tags": []}', 'f("a", "b")'),
        ("{'query': 'it's fine'}", "it's fine"),
        ("{'query': 'a\\x00\\'b', 'tags': ('x', 'y')}", "a\x00'b"),
        ("{“query”: “他说“好”，然后”}", "他说“好”，然后"),
        ('{"query": "a，b：“c” // d,}",}', "a，b：“c” // d,}"),
        ('{"query": "\\ud83d\\ude00",}', "😀"),
        ('{"query": "null", "max_results": null, "tags": "null"}', "null"),
        ('{"query": "<title>", "explanation": "unrelated"}', "<title>"),
        ('{"query": "a"}, "max_results": 5}', REFUSED),
        ('"wanted": 1, "other": {"query": "a"}}', REFUSED),
        ('{"query": "say "hi"} more"}', REFUSED),
        ('{"query": "a" or "b"}', REFUSED),
        ('{"query": "a" + "b"}', REFUSED),
        ('{"query": "a"; "sort": "newest"}', REFUSED),
        ('{"query": "a, "sort": "newest"}', REFUSED),
        ('{"query": "a", "tags": ["x" "y"]}', REFUSED),
        ('{"query": "a", "tags": "x, y"}', REFUSED),
        ('{"query": "a", "tags": "[\\"x\\", "}', REFUSED),
        ('{"query": "a", "tags": ["x", // ... more\n]}', REFUSED),
        ('{"query": "C:\\Users\\new"}', REFUSED),
        ('{"query": "\\ud83d"}', REFUSED),
        ('{"query": "it\'s \\x1f"}', REFUSED),
        ('{"query": "a"}\n{"query": "b', REFUSED),
        ('{"query": "a"}\nOr rather: {"query": "a", "sort": "best"}', REFUSED),
        ('{"query": "a"}\n[{"query": "b"}, {"query": "c"}]', REFUSED),
        ('{..., "filter": {"query": "a"}}', REFUSED),
        ('<think>{"query": "draft"}', REFUSED),
        ('{"query": "draft"}</think>', REFUSED),
        ('{"path": "a </think> {"query": "x"}', REFUSED),
        ('{"query": "<your query here>"}', REFUSED),
        ('{"query": "a" // 其他字段使用默认值\n}', "a"),
        ('{"query": "a", // more results\n"max_results": 20}', "a"),
        ('{"query": "it\\\'s"}', "it's"),
        ('{"query": "s = \'it\\\'s\'"}', REFUSED),
        ("{'query': '\\033[0m'}", REFUSED),
        ('{\n"query": "posts tagged " #ai",\n"max_results": 3\n}', REFUSED),
        ('{"query": "a"}\n"max_results": 3', REFUSED),
        ('<思考>{"query": "a"}</思考>请问？', REFUSED),
        ('<thinking_process>{"query": "a"}</thinking_process>', REFUSED),
        ('{"thinking": {"query": "a"}}', REFUSED),
        ('<tool_call>{"query": "a"}</tool_call><tool_call>', REFUSED),
        ('{"query": "a", "arguments": {"max_results": 3}}', REFUSED),
        ('{"query": "<your search query>"}', REFUSED),
        ('{"query": "a", "tags": ["x" // 5 more\n]}', REFUSED),
        ('{"query": 7}', REFUSED),
        ('{"query": a}', REFUSED),
        ('{"query": "a", "max_result": 5}', REFUSED),
        ('{"query": "a", "max_resutls": 5}', REFUSED),
        ('{"query": "a", "sort_by": "newest"}', REFUSED),
        ('{"query": "a", "tag": "x"}', REFUSED),
        ('{"query": "a", "max_results": 1, "max_results": true}', REFUSED),
    ],
)
def test_finding_and_reading_the_payload(text, query):
    value = outcome(text, Search)
    assert getattr(value, "query", value) == query


class Level(IntEnum):
    LOW = 1


class Grade(Enum):
    A = "A"
    A_MINUS = "A-"
    ON_HOLD = "on_hold"


@pytest.mark.parametrize(
    ("annotation", "written", "expected"),
    [
        (int, "3.0", 3),
        (int, "1e3", 1000),
        (int, '" 1,200 "', 1200),
        (int, '"一百零五"', 105),
        (int, '"两万"', 20_000),
        (int, "１２", 12),
        (int, '"18446744073709551615"', 2**64 - 1),
        *[(int, bad, REFUSED) for bad in ("2.5", "true", '"1.000"', "007", '"5 kg"', '"²"', '""')],
        *[
            (int, bad, REFUSED)
            for bad in ('"三四"', '"一百五"', '"3万"', '"1-2"', "1,000", '"0x10"')
        ],
        (int, "9007199254740993.0", REFUSED),
        (float, '"1.234,56"', 1234.56),
        (float, '"1,234,567"', 1234567),
        (float, ".5", 0.5),
        *[(float, bad, REFUSED) for bad in ('"1,249"', '"12,5"', '"$5"', '"50%"', '"1,23,4"')],
        *[
            (float, bad, REFUSED)
            for bad in ("NaN", "-Infinity", "1e999", '"1e999"', '"inf"', "false")
        ],
        (Any, "[1e999]", REFUSED),
        (Decimal, "0.10000000000000000000001", Decimal("0.10000000000000000000001")),
        (Decimal, '"1,249.50"', Decimal("1249.50")),
        (Decimal, '"NaN"', REFUSED),
        (bool, '"False"', False),
        (bool, "1", True),
        *[(bool, bad, REFUSED) for bad in ("2", '"maybe"', "null")],
        (Level, '"1"', Level.LOW),
        (Level, "true", REFUSED),
        (Grade, '"a-"', Grade.A_MINUS),
        (Grade, '"On Hold"', Grade.ON_HOLD),
        (Grade, '"A+"', REFUSED),
        (Literal["Mb", "MB"], '"mb"', REFUSED),
        (Literal["15", "-1"], '"1-5"', REFUSED),
        (Literal["15", "-1"], '"1"', REFUSED),
        *[
            (date, f'"{spelling}"', date(2026, 3, 25))
            for spelling in (
                "2026.3.25",
                "20260325",
                "25/03/2026",
                "3/25/2026",
                "March 25th, 2026",
                "Wed, 25 Mar 2026",
                "25-Mar-2026",
                "the 25th of March, 2026",
                "二〇二六年三月二十五日",
                "２０２６年３月２５号（星期三）",
                "2026-03-25T00:00:00Z",
                "2026-03-25 00:00:00.000",
            )
        ],
        (date, '"03/03/2026"', date(2026, 3, 3)),
        *[
            (date, f'"{spelling}"', REFUSED)
            for spelling in (
                "03/04/2026",
                "25/03/26",
                "26年3月25日",
                "March 2026",
                "2026-02-30",
                "Monday, 25 March 2026",
                "2026-03-25T09:00:00",
                "2026-03-25 to 2026-03-26",
                "tomorrow",
                "0",
            )
        ],
        (date, "1774396800", REFUSED),
        (datetime, '"2026年3月25日下午三点半"', datetime(2026, 3, 25, 15, 30)),
        (datetime, '"March 25, 2026 at 12:05 AM UTC"', datetime(2026, 3, 25, 0, 5, tzinfo=UTC)),
        (datetime, '"2026/3/25 8:00 +08:00"', datetime(2026, 3, 25, tzinfo=UTC)),
        *[
            (datetime, f'"{spelling}"', REFUSED)
            for spelling in ("20260325", "2026-03-25", "2026年3月25日三点", "2026/3/25 3pm CST")
        ],
        (datetime, '"2026-03-25 10:00 to 11:00"', REFUSED),
        (datetime, '"March 5, 2027 09:00-10:30"', REFUSED),
        (datetime, '"2026-03-25 8am UTC+8"', datetime(2026, 3, 25, tzinfo=UTC)),
        (datetime, '"Tue, 24 Mar 2026 19:00:00 -0500"', datetime(2026, 3, 25, tzinfo=UTC)),
        (date | datetime, '"2026-03-25T00:00:00Z"', datetime(2026, 3, 25, tzinfo=UTC)),
        (Annotated[int | float, BeforeValidator(lambda v: v)], "true", REFUSED),
        (Annotated[int, BeforeValidator(lambda v: round(v))], "2.6", 3),
        (time, '"3pm"', time(15)),
        (time, "900", REFUSED),
        (timedelta, "true", REFUSED),
        (UUID | None, '"null"', None),
        (str | None, '"null"', "null"),
        (list[str] | None, '"None"', None),
        (int | str, '"5"', "5"),
        (int | float, '"5"', 5),
        (int | bool, '"1"', REFUSED),
        (int | list[int], '"5"', 5),
        (str | list[str], '"[\\"a\\"]"', '["a"]'),
        (list[int], "5", [5]),
        (set[int], '"[1, 2]"', {1, 2}),
        (tuple[int, str], '["1", "1"]', (1, "1")),
        (Sequence[int], '["1"]', [1]),
        (Sequence[int], "[true]", REFUSED),
        (deque[int], "[true]", REFUSED),
        (dict[str, int], '{"aB": "1"}', {"aB": 1}),
    ],
)
def test_a_value(annotation, written, expected):
    value = outcome(f'{{"value": {written}}}', holder(annotation))
    assert getattr(value, "value", value) == expected


@dataclass
class Point:
    x_pos: int
    y_pos: int = 0


class Pair(NamedTuple):
    left: int
    right: int


class Tree(TypedDict):
    node_id: int
    children: NotRequired[list["Tree"]]


class Aliased(BaseModel):
    model_config = ConfigDict(populate_by_name=True)
    sender: str = Field(alias="from")
    to: str = Field("", validation_alias=AliasChoices("to", "recipient"))
    city: str = Field("", validation_alias=AliasPath("address", "city"))


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    day: date


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    title: str = ""


class Legacy(BaseModel):
    tags: Annotated[
        list[str], BeforeValidator(lambda v: v.split() if isinstance(v, str) else v)
    ] = []
    max_count: int = 0
    colour: Literal["red"] = "red"

    @model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        return {key.replace("labels", "tags"): value for key, value in data.items()}


class Cat(BaseModel):
    kind: Literal["cat"]
    max_lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]


@pytest.mark.parametrize(
    ("contract", "text", "expected"),
    [
        (Point, '{"xPos": "1", "Y-POS": 2}', Point(1, 2)),
        (Pair, '["1", 2]', Pair(1, 2)),
        (Pair, "[true, 2]", REFUSED),
        (Tree, "{nodeId: 1, children: {nodeId: 2}}", {"node_id": 1, "children": [{"node_id": 2}]}),
        (Tree, '{"children": {"node_id": 2}}', REFUSED),
        (list[Point], '{"points": [{"x_pos": 1}]}', [Point(1)]),
        (list[Point], '{"x_pos": 1}', [Point(1)]),
        (list[Point], '[..., {"x_pos": 1}]', REFUSED),
        (list[int], "As [1] says, there are none.", REFUSED),
        (list[int], "Result: [1]", [1]),
        (RootModel[list[int]], "['1']", RootModel[list[int]]([1])),
        (
            Aliased,
            '{"sender": "a", "recipient": "b", "address": {"city": "c"}}',
            Aliased(sender="a", to="b", city="c"),
        ),
        (Aliased, '{"from": "a", "sender": "b"}', REFUSED),
        (Strict, '{"day": "2026/1/2"}', Strict(day=date(2026, 1, 2))),
        (Strict, '{"day": "2026-01-02", "more": 1}', REFUSED),
        (Open, '{"title": "a", "more": 1}', Open(title="a", more=1)),
        (Open, '{"titel": "a", "more": 1}', REFUSED),
        (Legacy, '{"labels": "a b", "maxCount": 2}', Legacy(tags=["a", "b"], max_count=2)),
        (Legacy, '{"colour": "RED"}', Legacy()),
        (Legacy, '{"max_count": true}', REFUSED),
        (Cat | Dog, '{"kind": "CAT", "maxLives": 1}', Cat(kind="cat", max_lives=1)),
        (Annotated[Cat | Dog, Field(discriminator="kind")], '{"Kind": "dog"}', Dog(kind="dog")),
        (TicketFilter, '{"colour": "red"}', REFUSED),
        (TicketFilter, "I would send {} but cannot.", REFUSED),
        (TicketFilter, "[]", REFUSED),
        (TicketFilter, "", REFUSED),
        (TicketFilter | None, "null", None),
        (WriteFile, '{"path": "string", "content": "string"}', REFUSED),
        (Ping, " \n", Ping()),
        (Literal["yes", "no"], "<think>no</think>\nYes", "yes"),
        (Literal["yes", "no"], "yes or no", REFUSED),
        (int, "```\n42\n```", 42),
        (str, 'Plain {"text"} ', 'Plain {"text"} '),
        (Order, None, REFUSED),
        (Legacy, '{"max_count": "1.000"}', REFUSED),
        (Legacy, '{"colour": "red", "max": 3}', REFUSED),
        (list[int], "Not [1, 2]. The answer is [5].", REFUSED),
        (list[int], "[1, 2]\nCorrection: [1, 2, three]", REFUSED),
        (list[Point], '1. {"x_pos": 1}\n2. {"x_pos": 1}', REFUSED),
        (Point | dict[str, Any], '{"x_pos": 1, "yPos": 5}', Point(1, 5)),
        (str | None, "<think>x</think>null", None),
        (int, "3 # or 4", REFUSED),
        (TicketFilter, '{"assignee": {"status": "open"}}', REFUSED),
        (TicketFilter, '{"exclude": {"assignee": "ops"}}', REFUSED),
        (WriteFile, '{"path": "<path>", "content": "<content>"}', REFUSED),
        ({"type": "string", "format": "date"}, '"2027-02-30"', REFUSED),
        ({"properties": {"n": {}}}, '{"error": "no"}', REFUSED),
    ],
)
def test_a_contract(contract, text, expected):
    assert outcome(text, contract) == expected


def test_feedback_names_the_field_what_came_and_what_is_expected():
    with pytest.raises(ag.ContractError) as caught:
        ag.parse('{"customer_id": 1, "items": [{"sku": "a", "quantity": "a few"}]}', Order)
    error = caught.value
    assert error.feedback == 'items[0].quantity: expected an integer, got "a few"'
    assert str(error) == "items[0].quantity: expected an integer, got text"
    assert error.violation.field == "items.*.quantity"


def test_feedback_is_brief_however_much_is_wrong():
    items = [{"sku": ["x" * 9999], "y" * 9999: 1}] * 99
    with pytest.raises(ag.ContractError) as caught:
        ag.parse(json.dumps({"customer_id": 1, "items": items}), Order)
    assert len(caught.value.feedback) < 1000


def test_each_repair_is_a_violation_with_its_kind_and_field(guard, run):
    text = "```json\n{'orderId': 'a', 'amount': '5', 'currency': 'usd', 'mood': 1,}\n```"
    guard.decision(Refund)(lambda prompt: text)("x")
    assert {violation.action for violation in run.violations} == {"repaired"}
    assert {(violation.repair, violation.field) for violation in run.violations} == {
        ("extracted", None),
        ("python_literal", None),
        ("trailing_comma", None),
        ("key_spelling", "order_id"),
        ("number", "amount"),
        ("enum", "currency"),
        ("unknown_key", "*"),
    }


def test_parse_records_its_repairs_in_the_run_around_it(run):
    assert (ag.parse("[1]", list[int]), run.violations) == ([1], [])
    ag.parse("[1,]", list[int])
    assert [(v.rule, v.repair) for v in run.violations] == [("parse.contract", "trailing_comma")]


# Late on Thursday in UTC, and already Friday 25 December in Shanghai.
RELATIVE = ag.RelativeTime("Asia/Shanghai", now=lambda: datetime(2026, 12, 24, 18, tzinfo=UTC))


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (datetime, "tomorrow 3pm", "2026-12-26T15:00"),
        (datetime, "3:30 p.m. the day after tomorrow", "2026-12-27T15:30"),
        (datetime, "tonight at 8", "2026-12-25T20:00"),
        (datetime, "tomorrow morning at 9:15", "2026-12-26T09:15"),
        (datetime, "in 2 hours", "2026-12-25T04:00"),
        (datetime, "in 3 days at noon", "2026-12-28T12:00"),
        (datetime, "后天上午十点", "2026-12-27T10:00"),
        (datetime, "明晚八点半", "2026-12-26T20:30"),
        (datetime, "下周三 14:00", "2026-12-30T14:00"),
        (datetime, "半小时后", "2026-12-25T02:30"),
        (datetime, "2027-01-01T09:00", "2027-01-01T09:00"),
        (date, "大后天", "2026-12-28"),
        (date, "2 weeks ago", "2026-12-11"),
        *[
            (datetime, text, REFUSED)
            for text in ("tomorrow", "tomorrow at 3", "明天三点", "明天下午")
        ],
        *[
            (datetime, text, REFUSED)
            for text in ("next friday 3pm", "今晚十二点", "in 2 hours or so")
        ],
        *[(date, text, REFUSED) for text in ("tomorrow 3pm", "not tomorrow", "两三天后", "周三")],
    ],
)
def test_a_relative_time(run, kind, text, expected):
    value = outcome(json.dumps({"value": text}), holder(Annotated[kind | None, RELATIVE]))
    if expected is REFUSED:
        assert value is REFUSED
        return
    assert value.value == kind.fromisoformat(expected + "+08:00" * (kind is datetime))
    assert [v.repair for v in run.violations] == ["relative_time"] * (text != expected)


def test_a_relative_time_follows_the_guards_clock_and_refuses_a_skipped_hour(run, clock):
    contract = Annotated[datetime, ag.RelativeTime("America/New_York")]
    clock.advance(datetime(2027, 3, 13, 17, tzinfo=UTC).timestamp() - clock.time())
    assert ag.parse("tomorrow 3:30am", contract) == datetime(2027, 3, 14, 7, 30, tzinfo=UTC)
    assert outcome("tomorrow 2:30am", contract) is REFUSED
    with pytest.raises(ag.ConfigError, match="no time zone 'Beijing'"):
        ag.RelativeTime("Beijing")


def test_a_repaired_number_is_a_plain_float():
    for contract in (
        dict[str, Any],
        {"additionalProperties": {"type": "number"}, "type": "object"},
    ):
        assert type(ag.parse("{price: 19.90}", contract)["price"]) is float


def test_a_schemas_integer_arrives_as_one():
    assert repr(ag.parse("[3.0]", {"type": "array", "items": {"type": "integer"}})) == "[3]"
