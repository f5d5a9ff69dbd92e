"""Seeded properties of ``parse``."""

import contextlib
import json
import re
from datetime import date
from typing import Annotated, Any, Literal

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from parsing_models import MODELS, Search
from pydantic import BaseModel, Field
from searching import searching

import agentguard as ag
from agentguard.parsing.contract import MAX_CHARS
from agentguard.parsing.syntax import MAX_DEPTH

pytestmark = pytest.mark.heavy

PIECES = [
    *"{}[]():,\"'\\ \n\t#“”‘’｛｝［］，：\ufeff\u200b",
    *("```", "```json\n", "<think>", "</think>", "//", "/*", "*/", "...", "\\u", "\\n"),
    *("null", "None", "true", "NaN", "1e999", "-", "0", "1.5", "十二", "2026-01-02", "a", "查询"),
    *('"query"', '"tags"', '"name"', '"arguments"', '{"query": "x"}', '": "', '", "'),
]
texts = st.text(max_size=20) | st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
json_data = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


class Line(BaseModel):
    item_name: str
    unit_count: int


class Document(BaseModel):
    free_text: str
    unit_price: float
    due_date: date
    priority: Literal["low", "very_high"]
    is_done: bool = False
    lines: list[Line] = []
    maybe_note: str | None = None
    anything: dict[str, Any] = {}


documents = st.builds(
    Document,
    free_text=texts,
    unit_price=st.floats(allow_nan=False, allow_infinity=False),
    due_date=st.dates(date(1000, 1, 1)),
    is_done=st.booleans(),
    lines=st.lists(st.builds(Line, item_name=texts), max_size=2),
    maybe_note=st.none() | texts,
    anything=st.dictionaries(texts, json_data, max_size=2),
)


def outside_strings(text, change):
    return re.sub(r'("(?:[^"\\]|\\.)*")|[^"]+', lambda m: m[1] or change(m[0]), text)


def dumps(data, **options):
    return json.dumps(data, ensure_ascii=False, **options)


def camel(key):
    return re.sub("_(.)", lambda found: found[1].upper(), key)


SHAPES = {
    "as it is": lambda d: d,
    "camel case": lambda d: {camel(key): value for key, value in d.items()},
    "shouted keys": lambda d: {key.upper().replace("_", "-"): value for key, value in d.items()},
    "wrapper": lambda d: {"结果": d},
    "envelope": lambda d: {"name": "tool", "arguments": dumps(d)},
    "list of one": lambda d: [d],
    "fields as JSON text": lambda d: d | {k: dumps(d[k]) for k in ("lines", "anything", "is_done")},
    "one item": lambda d: (
        d | {"lines": d["lines"][0] if len(d["lines"]) == 1 else d["lines"] or None}
    ),
    "scalars": lambda d: (
        d | {"unit_price": repr(d["unit_price"]), "priority": d["priority"].upper()}
    ),
    "Chinese date": lambda d: (
        d | {"due_date": "{}年{}月{}日".format(*map(int, d["due_date"].split("-")))}
    ),
    "midnight": lambda d: d | {"due_date": d["due_date"] + "T00:00:00"},
}
SYNTAXES = {
    "JSON": json.dumps,
    "Python": repr,
    "trailing commas": lambda d: re.sub(r"(?<![\[{,])\n(?= *[\]}])", ",\n", dumps(d, indent=1)),
    "comments": lambda d: dumps(d, indent=1).replace("\n", ' // don\'t\n/* "x" */'),
    "bare keys": lambda d: re.sub(r'(?m)^( *)"([a-z_]+)":', r"\1\2:", dumps(d, indent=1)),
    "full width": lambda d: outside_strings(
        dumps(d), lambda t: t.translate(str.maketrans("{}[]:,", "｛｝［］：，"))
    ),
    "invisible": lambda d: (
        "\ufeff" + outside_strings(dumps(d), lambda t: t.replace(" ", "\u200b\u00a0"))
    ),
    "raw newlines": lambda d: re.sub(r"\\(.)", lambda m: "\n" if m[1] == "n" else m[0], dumps(d)),
    "double encoded": lambda d: json.dumps(dumps(d)),
}
FRAMES = (
    "{0}",
    "```json\n{0}\n```",
    "好的：{0}。",
    "See [1] for {{this}}.\n{0}\nDone (I think).",
    '<think>Maybe {{"free_text": "draft"}}</think>\n{0}',
    "<tool_call>{0}</tool_call>",
    "{0}\n{0}",
)


@pytest.mark.parametrize("syntax", SYNTAXES)
@searching
@given(documents, st.sampled_from(list(SHAPES)), st.sampled_from(FRAMES))
def test_a_valid_value_survives_every_drift(syntax, document, shape, frame):
    text = frame.format(SYNTAXES[syntax](SHAPES[shape](document.model_dump(mode="json"))))
    assert ag.parse(text, Document) == document


@searching
@given(documents, st.sampled_from(list(SHAPES)), st.sampled_from(list(SYNTAXES)))
def test_no_strict_prefix_of_a_document_parses(document, shape, syntax):
    text = SYNTAXES[syntax](SHAPES[shape](document.model_dump(mode="json")))
    for end in range(1, len(text)):
        with pytest.raises(ag.ContractError):
            ag.parse(text[:end], Document)


@searching
@given(
    st.lists(json_data, max_size=3) | st.dictionaries(texts, json_data, max_size=3),
    st.sampled_from([dumps, repr]),
)
@example(["</think>", []], dumps)
def test_no_strict_prefix_parses_even_when_anything_would_do(data, write):
    data = {"key": data} if write is repr else data  # its quotes show that this is Python
    text = write(data)
    assert ag.parse(text, Any) == data
    for end in range(1, len(text)):
        with pytest.raises(ag.ContractError):
            ag.parse(text[:end], Any)


CONTRACTS = [*MODELS.values(), Document, Any, int, date, list[str], Search.model_json_schema()]


@searching
@given(
    st.text(st.characters(codec=None)) | st.lists(st.sampled_from(PIECES), max_size=40).map("".join)
)
def test_any_text_raises_nothing_but_contract_error(text):
    for contract in CONTRACTS:
        with contextlib.suppress(ag.ContractError):
            ag.parse(text, contract)


@searching
@given(st.dictionaries(st.sampled_from([*Document.model_fields, "other"]), json_data))
def test_any_data_raises_nothing_but_contract_error(data):
    for contract in (Document, Document.model_json_schema(), list[Document] | Line):
        with contextlib.suppress(ag.ContractError):
            ag.parse(dumps(data), contract)


def test_the_limits_on_size_and_nesting():
    assert len(ag.parse(f'{{"query": "{"x" * 2**21}",}}', Search).query) == 2**21
    with pytest.raises(ag.ContractError, match="limit of 4,000,000"):
        ag.parse(" " * MAX_CHARS + "1", int)
    for tail in ("", " and prose"):
        assert ag.parse("[" * MAX_DEPTH + "]" * MAX_DEPTH + tail, Any)
        with pytest.raises(ag.ContractError, match="nested"):
            ag.parse("[" * (MAX_DEPTH + 2) + "]" * (MAX_DEPTH + 2) + tail, Any)


class Negate(BaseModel):
    of: "Annotated[Negate | Double, Field(discriminator='op')] | None"
    op: Literal["negate"]


class Double(BaseModel):
    of: "Annotated[Negate | Double, Field(discriminator='op')] | None"
    op: Literal["double"]


class Left(BaseModel):
    of: "Left | Right | None"
    op: Literal["negate"]


class Right(BaseModel):
    of: "Left | Right | None"
    op: Literal["double"]


def test_recursive_unions_do_not_take_exponential_time():
    """If they did, forty levels would never finish."""

    def nested(levels):
        return '{"op": "DOUBLE", "of": ' * levels + "null" + "}" * levels

    assert ag.parse(nested(40), Double).of.op == "double"
    assert ag.parse(nested(8), Right).of.op == "double"
    with pytest.raises(ag.ContractError, match="no discriminator"):
        ag.parse(nested(40), Right)


def test_a_recursive_schema_does_not_take_exponential_time():
    node = [
        {"type": "object", "properties": {"of": {"$ref": "#"}, "op": {"const": op}}} for op in "ab"
    ]
    schema = {"anyOf": [*node, {"type": "integer", "minimum": 5}]}
    with pytest.raises(ag.ContractError, match="constraint"):
        ag.parse('{"op": "b", "of": ' * 18 + "1" + "}" * 18, schema)
