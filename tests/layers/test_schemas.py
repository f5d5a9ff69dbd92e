"""Tool definitions that each provider accepts."""

import copy
import hashlib
import json
import re
import warnings
from typing import Any, NamedTuple

import pytest
from helpers import misuse
from histories import guard_with

from agentguard.providers.names import valid_name
from agentguard.providers.registry import BUILT_IN
from agentguard.providers.tuples import add_tuple_items
from agentguard.testing import Recording

INTEGER, STRING = {"type": "integer"}, {"type": "string"}


def find(key: str) -> str:
    """Find a record."""
    return f"found {key}"


def named(guard, *names):
    return guard.toolset([guard.tool(name=name)(find) for name in names])


@pytest.mark.parametrize(
    "name", ["openai", "responses", "anthropic", "gemini", "bedrock", "ollama", "mistral", "cohere"]
)
def test_each_provider_reads_back_what_it_describes(guard, name):
    tools = guard.toolset([find])
    (definition,) = tools.schemas(name)
    assert BUILT_IN.read_tools(definition) == {"find": tools.schemas()[0]["function"]["parameters"]}


def test_a_users_provider_describes_tools_too(guard):
    assert named(guard_with(), "crm.find").schemas("own")[0]["verb"] == valid_name("crm.find")
    assert "'gemini'" in misuse(guard.toolset([find]).schemas, "own")


def test_valid_names_are_valid_distinct_and_never_change():
    names = [
        "crm.find",
        "crm/find",
        "crm_find",
        "查询",
        "删除",
        "a" * 65,
        "a" * 66,
        "1.x",
        "\ud800",
        "a\n",
    ]
    valid = [valid_name(name) for name in names]
    assert all(re.fullmatch(r"[a-zA-Z][a-zA-Z0-9_-]{0,63}", each) for each in valid)
    assert len(set(valid)) == len(names)
    assert valid[2] == "crm_find"
    assert (valid[0], valid[3]) == ("crm_find_928d234f", "tool_bcd6771e")


@pytest.mark.parametrize("api", ["anthropic", "bedrock"])
def test_either_name_dispatches_even_where_no_schema_was_asked_for(guard, api):
    (sent,) = BUILT_IN.read_tools(named(guard, "查询").schemas(api)[0])
    elsewhere = guard_with()
    tools = named(elsewhere, "查询")
    with elsewhere.run() as run:
        assert [tools.dispatch(name, {"key": name}).ok for name in (sent, "查询")] == [True, True]
    assert sent != "查询"
    assert [step.name for step in run.steps] == ["查询", "查询"]


def test_a_call_written_for_another_tool_is_refused_under_either_name(guard, run):
    tools = named(guard, "crm.find", "delete")
    assert not tools.dispatch("delete", {valid_name("crm.find"): {"key": "a"}}).ok


def test_a_name_that_is_taken_is_misuse_only_where_it_would_be_sent(guard):
    tools = named(guard, "crm.find", valid_name("crm.find"))
    assert "Rename" in misuse(tools.schemas, "anthropic")
    assert len(tools.schemas("ollama")) == 2


def test_openais_formats_keep_the_name_and_warn_once(guard):
    with pytest.warns(UserWarning, match="crm.find") as caught:
        assert named(guard, "crm.find").schemas()[0]["function"]["name"] == "crm.find"
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert named(guard, "crm.find").schemas("responses")[0]["name"] == "crm.find"


def test_a_tuple_has_items_at_any_depth(guard):
    class Point(NamedTuple):
        x: int
        y: int = 0

    def draw(line: list[tuple[tuple[int, int], str]] | None, at: Point, bag: tuple[int, Any]): ...

    schema = guard.toolset([draw]).schemas("anthropic")[0]["input_schema"]
    pair = schema["properties"]["line"]["anyOf"][0]["items"]
    assert pair["prefixItems"][0]["items"] == INTEGER
    assert pair["items"] == {"anyOf": pair["prefixItems"]}
    assert schema["$defs"]["Point"]["items"] == INTEGER
    assert schema["properties"]["bag"]["items"] == {}


@pytest.mark.parametrize(
    "schema", [{"prefixItems": [INTEGER]}, {"maxItems": 0}, {"prefixItems": [True], "maxItems": 1}]
)
def test_items_forbid_nothing_that_was_allowed(schema):
    add_tuple_items(schema)
    assert schema["items"] == {}


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array"},
        {"prefixItems": [INTEGER], "items": STRING},
        {"prefixItems": [INTEGER], "unevaluatedItems": False},
        {"default": {"prefixItems": [INTEGER]}, "properties": {"prefixItems": STRING}},
    ],
)
def test_every_other_schema_stays_as_it_is(schema):
    add_tuple_items(after := copy.deepcopy(schema))
    assert after == schema


def test_a_recording_from_before_tuples_had_items_still_plays(guard, tmp_path):
    def draw(line: tuple[tuple[int, int], list[str]]): ...

    request = {"tools": guard.toolset([draw]).schemas()}
    old = copy.deepcopy(request)
    line = old["tools"][0]["function"]["parameters"]["properties"]["line"]
    del line["items"], line["prefixItems"][0]["items"]
    key = hashlib.sha256(json.dumps(["completions", old], sort_keys=True).encode()).hexdigest()
    entry = {"version": 1, "request": key, "status": 200, "content_type": "", "body": "Drawn."}
    (path := tmp_path / "model.jsonl").write_text(json.dumps(entry))
    assert Recording(path).answer("/v1/chat/completions", request, {}).body == "Drawn."
