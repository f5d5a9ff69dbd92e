import asyncio
import functools
import json
import threading
import tracemalloc
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from typing import Annotated, Generic, TypedDict, TypeVar

import pytest
from helpers import Script, seen
from pydantic import BaseModel, Field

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


class RunContext(Generic[TypeVar("T")]):
    pass


def search(query: Annotated[str, Field(description="Words to find")], limit: int = 10) -> list[str]:
    """Search the catalogue."""
    return [query] * limit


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
    assert tools.dispatch("t").content == "Error: t failed with KeyError."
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


def test_policies_apply_by_specificity_to_tools_defined_before_or_after(guard, run):
    early = guard.tool(lambda: "x" * 999, name="db_early")
    guard.tool_policy("db_*", max_result_chars=200)
    guard.tool_policy("*", max_result_chars=300)
    other = guard.tool(lambda: "x" * 999, name="other")
    own = guard.tool(lambda: "x" * 999, name="db_own", max_result_chars=400)
    assert [len(tool()) for tool in (early, other, own)] == [200, 300, 400]


def test_a_policys_checks_are_not_dropped_by_a_tools_own(guard, run):
    guard.tool_policy("*", before=[lambda call: "not allowed"])
    with pytest.raises(ag.PolicyError, match="not allowed"):
        guard.tool(lambda: 1, before=[lambda call: True])()


def test_a_globs_retry_passes_over_writes_and_a_named_one_is_refused(guard, run):
    guard.tool_policy("*", retry=2)
    body = Script(ConnectionError())
    write = guard.tool(lambda: body(), name="write")
    with pytest.raises(ag.ConfigError, match="never retried"):
        guard.tool_policy("write", retry=2)
    with pytest.raises(ConnectionError):
        write()
    assert body.count == 1


def test_oversized_text_is_cut_visibly_and_keeps_both_ends(guard, run, either):
    text = either(guard.tool(max_result_chars=500))(lambda: "start" + "x" * 9990 + "final")()
    assert (len(text), text[:5], text[-5:]) == (500, "start", "final")
    assert "truncated: the full result is 10,000 characters" in text
    assert seen(run) == [("tool.oversized", "degraded")]


@pytest.mark.parametrize("wrap", [lambda t: t, lambda t: {"log": t}, lambda t: [t[:50]] * 400_000])
def test_an_oversized_result_is_not_copied(guard, run, wrap):
    value = wrap("x" * 20_000_000)
    tools = guard.toolset([guard.tool(lambda: value, name="t")])
    tracemalloc.start()
    result = tools.dispatch("t")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(result.content), "truncated" in result.content) == (100_000, True)
    assert peak < 2_000_000


def test_a_summary_is_marked_and_a_failed_one_gives_way_to_a_cut(guard, run):
    tool = guard.tool(lambda: "x" * 999, max_result_chars=200, summarize=Script("all x", OSError()))
    assert tool().endswith("too long to show in full]\nall x")
    assert "truncated" in tool()


class McpResult(BaseModel):
    isError: bool
    text: str


@pytest.mark.parametrize(
    "value", [{"is_error": True, "text": "boom"}, McpResult(isError=True, text="boom")]
)
def test_a_result_that_reports_an_error_is_a_failure(guard, run, value):
    result = guard.toolset([guard.tool(lambda: value, name="t", effect="read")]).dispatch("t")
    assert (result.ok, result.violation.rule, "boom" in result.content) == (
        False,
        "tool.error",
        True,
    )


def test_on_error_stop_ends_the_run_unless_the_failure_was_recovered(guard, run):
    body = Script(TimeoutError(), "ok", KeyError())
    tools = guard.toolset(
        [guard.tool(lambda: body(), name="t", effect="read", retry=1, on_error="stop")]
    )
    assert tools.dispatch("t").ok
    with pytest.raises(ag.GuardError, match="KeyError") as caught:
        tools.dispatch("t")
    assert isinstance(caught.value.__cause__, KeyError)
    with pytest.raises(ag.GuardError):
        guard.output(lambda: "All done!")()


def test_a_broken_result_is_not_quoted_to_the_model(guard, run):
    tool = guard.tool(lambda: {"id": "sk-secret"}, name="t", returns=Row)
    assert "sk-secret" not in guard.toolset([tool]).dispatch("t").content


def test_shadow_mode_does_not_hand_the_model_a_hidden_parameter():
    guard = ag.Guard(shadow=True)
    with guard.run():
        tools = guard.toolset([functools.partial(search, limit=1)])
        assert not tools.dispatch("search", {"query": "a", "limit": 9}).ok


@pytest.mark.parametrize(
    "form", ['<function={}>{{"query": "a"}}', '{}({{"query": "a"}})', '{{"{}": {{"query": "a"}}}}']
)
def test_a_call_written_for_one_tool_is_not_unwrapped_for_another(guard, run, form):
    tools = guard.toolset([search, guard.tool(lambda query: 1, name="delete")])
    assert tools.dispatch("search", form.format("search")).ok
    assert not tools.dispatch("delete", form.format("search")).ok
