"""Schemas and dispatch: a tool as a model sees and calls it."""

import asyncio
import functools
import json
import threading
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Generic, TypeVar

import pytest
from helpers import Script
from pydantic import BaseModel, Field
from wording import wording

import agentguard as ag


class Order(BaseModel):
    id: int
    total: float


class Connection:
    pass


class RunContext(Generic[TypeVar("T")]):
    pass


def search(query: Annotated[str, Field(description="Words to find")], limit: int = 10) -> list[str]:
    """Search the catalogue."""
    return [query] * limit


def test_schemas_describe_the_tools(guard):
    tools = guard.toolset([search])
    parameters = {
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "Words to find"},
            "limit": {"type": "integer", "default": 10},
        },
        "required": ["query"],
        "additionalProperties": False,
    }
    named = {"name": "search", "description": "Search the catalogue."}
    assert tools.schemas() == [{"type": "function", "function": named | {"parameters": parameters}}]
    assert tools.schemas(format="anthropic") == [named | {"input_schema": parameters}]


def test_injected_parameters_stay_out_of_the_models_reach(guard, run):
    @guard.tool(ignore=["db"])
    def look(context: RunContext[int], db: Connection, word: str, **options: int):
        return [context, db, word, options]

    tools, inject = guard.toolset([look]), {"context": "c", "db": "d", "unused": 1}
    assert list(tools.schemas()[0]["function"]["parameters"]["properties"]) == ["word"]
    assert tools.dispatch("look", {"word": "w", "n": 1}, inject=inject).value == [
        "c",
        "d",
        "w",
        {"n": 1},
    ]
    assert not tools.dispatch("look", {"word": "w", "db": 1}, inject=inject).ok
    with pytest.raises(ag.ConfigError, match="inject="):
        tools.dispatch("look", {"word": "w"})


def test_a_partials_keywords_cannot_be_overridden(guard, run):
    tools = guard.toolset([functools.partial(search, limit=1)])
    assert tools.dispatch("search", {"query": "a"}).value == ["a"]
    assert not tools.dispatch("search", {"query": "a", "limit": 9}).ok


@pytest.mark.parametrize(
    ("name", "arguments", "rule", "says"),
    [
        ("serach", "{}", "tool.unknown", "Did you mean search?"),
        (None, "{}", "tool.unknown", "no tool named None"),
        ("search", '{"query": "a", "limt": 1}', "tool.arguments", "Did you mean limit?"),
        ("search", '{"query": "a", "colour": 1}', "tool.arguments", "colour: unknown key"),
        ("search", '{"query": "a", "limit": "many"}', "tool.arguments", 'got "many"'),
        ("search", '{"query": "a', "tool.arguments", "cut off"),
        ("search", "", "tool.arguments", "query: missing"),
        ("search", "[1, 2]", "tool.arguments", "expected an object"),
        ("search", 7, "tool.arguments", "expected an object"),
        (
            "search",
            {"name": "delete", "arguments": {"query": "a"}},
            "tool.arguments",
            "unknown key",
        ),
    ],
)
def test_dispatch_tells_the_model_what_to_mend(guard, run, name, arguments, rule, says):
    result = guard.toolset([search]).dispatch(name, arguments)
    assert (result.ok, result.value, result.violation.rule) == (False, None, rule)
    assert says in result.content
    assert run.violations == [result.violation]


def test_dispatch_gives_the_value_and_its_json(guard, run):
    result = guard.toolset([search]).dispatch("search", '{"query": "茶", "limit": 2}')
    assert result == ag.ToolResult(True, ["茶", "茶"], '["茶", "茶"]', None)


def test_content_hides_excluded_fields_and_can_always_be_sent(guard, run):
    class Account(BaseModel):
        opened: date
        password: str = Field(exclude=True)

    loop = []
    loop.append(loop)
    value = [Account(opened="2027-01-02", password="p"), b"\xff", "\ud800", float("nan"), loop]
    content = guard.toolset([guard.tool(lambda: value, name="t")]).dispatch("t").content
    assert json.loads(content.encode())[:4] == [{"opened": "2027-01-02"}, "\ufffd", "?", "nan"]


def test_the_model_learns_only_the_type_of_an_exception_but_the_reason_of_a_refusal(guard, run):
    body = Script(KeyError("postgres://user:secret@db"), *[ag.Refuse(f"no {n}") for n in range(4)])
    tools = guard.toolset([guard.tool(lambda: body(), name="t", effect="read")])
    assert tools.dispatch("t").content == wording("KeyError")
    assert [tools.dispatch("t").content[-4:] for _ in range(4)] == [f"no {n}" for n in range(4)]


@pytest.mark.parametrize(
    ("schema", "allowed"),
    [
        ({}, False),
        ({"additionalProperties": False}, False),
        ({"additionalProperties": True}, True),
        ({"additionalProperties": {"type": "integer"}}, True),
        ({"patternProperties": {"^x_": {}}}, True),
        ({"allOf": [{"properties": {"x_more": {}}}]}, True),
    ],
)
def test_a_json_schema_says_whether_more_arguments_may_come(guard, run, schema, allowed):
    args = {"type": "object", "properties": {"city": {"type": "string"}}, **schema}
    tools = guard.toolset([guard.tool(lambda **given: given, name="t", args=args)])
    assert tools.dispatch("t", {"city": "a", "x_more": 1}).ok is allowed
    assert tools.schemas()[0]["function"]["parameters"] == args


def test_a_remote_ref_is_never_fetched(guard, tmp_path):
    (target := tmp_path / "schema.json").write_text("{}")
    with pytest.raises(ag.ConfigError, match="nothing is fetched"):
        guard.tool(lambda **given: 1, args={"$ref": target.as_uri()})


def test_args_can_be_a_model(guard, run):
    tools = guard.toolset([guard.tool(lambda id, total: id + total, name="t", args=Order)])
    assert tools.dispatch("t", '{"id": 1, "total": 0.5}').value == 1.5
    assert not tools.dispatch("t", '{"id": 1, "total": 0.5, "more": 1}').ok


def test_bound_methods_keep_their_instance_and_are_guarded_once(guard, run):
    @dataclass
    class Store:
        name: str

        @guard.tool
        def decorated(self, key: str) -> str:
            return self.name + key

        def plain(self, key: str) -> str:
            return self.name + key

    for store in (Store("a"), Store("b")):
        tools = guard.toolset([store.decorated, store.plain])
        for name in ("decorated", "plain"):
            assert tools.dispatch(name, {"key": "1"}).value == store.name + "1"
    assert run.usage.tool_calls == 4


def test_dispatch_goes_through_decorators_outside_the_guards(guard, run):
    def shouting(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs).upper())

    @shouting
    @guard.tool
    def greet(name: str) -> str:
        return f"hi {name}"

    assert guard.toolset([greet]).dispatch("greet", {"name": "x"}).value == "HI X"
    assert run.usage.tool_calls == 1


def test_adispatch_keeps_sync_tools_off_the_loop(guard, run):
    together = threading.Barrier(2, timeout=30)

    def meet(number: int) -> str:
        together.wait()
        return ag.current_run().session_id

    async def main():
        tools = guard.toolset([meet])
        return await asyncio.gather(*(tools.adispatch("meet", {"number": n}) for n in range(2)))

    assert [result.value for result in asyncio.run(main())] == ["session"] * 2


def test_dispatch_of_an_async_tool_is_misuse(guard, run):
    async def fetch():
        pass

    with pytest.raises(ag.ConfigError, match="adispatch"):
        guard.toolset([fetch]).dispatch("fetch")


@pytest.mark.parametrize(
    "form", ['<function={}>{{"query": "a"}}', '{}({{"query": "a"}})', '{{"{}": {{"query": "a"}}}}']
)
def test_a_call_written_for_one_tool_is_not_unwrapped_for_another(guard, run, form):
    tools = guard.toolset([search, guard.tool(lambda query: 1, name="delete")])
    assert tools.dispatch("search", form.format("search")).ok
    assert not tools.dispatch("delete", form.format("search")).ok


@pytest.mark.parametrize(("words", "differs"), [(1, False), (100, True)])
def test_a_result_says_whether_the_model_is_told_anything_else(guard, run, words, differs):
    tool = guard.tool(lambda: "word " * words, name="t", effect="read", max_result_chars=200)
    result = guard.toolset([tool]).dispatch("t")
    assert (result.content_differs, result.violation is None) == (differs, not differs)
