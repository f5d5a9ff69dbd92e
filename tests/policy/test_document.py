"""Reading a policy as people write it."""

import json

import jsonschema_rs
import pytest
from helpers import misuse

from agentguard.layers.tool_options import ToolOptions
from agentguard.policy.document import json_schema, parse_policy
from agentguard.values.documents import Document

WHOLE = """
version: 1.10
shadow: [loop.*]
enforce: grounding.claim
loops: {warn: 4, stop: 6, same_tool: false}
budget:
  - {tokens: 50000, model_calls: 30}
  - {cost: 2.5, per: day, scope: tenant}
tools:
  "get_*": {effect: read, timeout: 5, retry: 2, breaker: true}
  退款:
    risk: dangerous
    approve_for: session
    once: [order_id]
    budget: {tool_calls: 3, per: 90}
"""


def stated(text):
    return parse_policy(text).stated()


def test_a_whole_policy_is_understood():
    assert parse_policy(WHOLE).version() == "1.10"
    assert stated(WHOLE) == {
        "shadow": ("loop.*",),
        "enforce": ("grounding.claim",),
        "loops": {"warn": 4, "stop": 6, "same_tool": None},
        "budget.tokens per run": 50_000,
        "budget.model_calls per run": 30,
        "budget.cost per day and tenant": 2.5,
        "tools.get_*.effect": "read",
        "tools.get_*.timeout": 5,
        "tools.get_*.retry": {"retries": 2},
        "tools.get_*.breaker": {},
        "tools.退款.risk": "dangerous",
        "tools.退款.approve_for": "session",
        "tools.退款.once": ("order_id",),
        "tools.退款.budget.tool_calls per 90": 3,
    }


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("Shadow: Yes", "shadow: true"),
        ("shadow: off", "shadow: []"),
        ("tools: {a: {once: no}}", "tools: {a: {once: false}}"),
        ("tools: {a: {Max-Result-Chars: '500'}}", "tools: {a: {max_result_chars: 500}}"),
        ("tools: {a: {risk: Critical}}", "tools: {a: {risk: critical}}"),
        ("tools: {a: {retry: {retries: 0}}}", "tools: {a: {retry: off}}"),
        ("budget: {tokens: 1e5}", "budget: [{tokens: 100_000, per: RUN}]"),
        ('\ufeff{"loops": {"stop": 7}}\r\n', "loops:\n  stop: 7"),
    ],
)
def test_another_spelling_means_the_same(typed, clean):
    assert stated(typed) == stated(clean) != {}


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("loops: true\nbudgets: {tokens: 5}", 2, "Did you mean budget?"),
        ("budget:\n  tokens:\n", 2, "no value"),
        ("budget:\n  tokens: 1,000", 2, "no unit or separator"),
        ("budget:\n  tokens: 1.000", 2, "'1.000'"),
        ("budget:\n  tokens: true", 2, "whole number"),
        ("budget:\n  cost: .inf", 2, "above 0"),
        ("budget:\n  per: day", 1, "needs a limit"),
        ("budget:\n  tokens: 5\n  scope: tenant", 3, "needs a period"),
        ("budget:\n- {cost: 1, per: day}\n- {cost: 2, per: 86400}", 3, "limited twice"),
        ("shadow: loop.*, budget.*", 1, "write a list"),
        ("shadow:\n- loop.*\n- loop.repaet", 3, "loop.repeat"),
        ("enforce: true", 1, "must be text"),
        ("enforce: yes", 1, "name of a rule"),
        ("tools:\n  a:\n    timeout: 5s", 3, "'5s'"),
        ("tools:\n  a:\n    timeout: 5\n    Timeout: 6", 4, "twice"),
        ("tools:\n  a:\n  timeout: 5", 2, "no value"),
        ("tools:\n  a, b: {timeout: 5}", 2, "not one name"),
        ("tools:\n  a:\n    before: os.system", 3, "only data"),
        ("tools:\n  a:\n    enabled: false", 3, "disabled: true"),
        ("tools:\n  a:\n    budget: {tokens: 5}", 3, "A tool spends none"),
        ("tools:\n  a: {effect: write, retry: 2}", 2, "never retried"),
        ("tools:\n  a: {risk: critical, approve_for: 3}", 2, "each call"),
        ("tools:\n  a: !!python/object/apply:os.getcwd []", 2, "needs quotes"),
        ("tools:\n  *: {timeout: 5}", 2, "not valid YAML"),
        ("tools: [a]", 1, "not a list"),
    ],
)
def test_an_error_names_the_line_and_the_cause(text, line, cause):
    message = misuse(parse_policy, text, "agentguard.yaml")
    assert f"agentguard.yaml, line {line}" in message
    assert cause in message


@pytest.mark.parametrize("text", ["", "# nothing\n", "[]", "shadow"])
def test_an_empty_file_is_not_taken_for_a_policy_that_lifts_everything(text):
    assert "write {}" in misuse(parse_policy, text)


def test_a_policy_past_the_size_limit_is_refused():
    assert "200,000" in misuse(parse_policy, "#" * 200_001)


def test_the_schema_takes_what_the_reader_takes_and_knows_the_same_options(tmp_path):
    validator = jsonschema_rs.validator_for(schema := json_schema())
    data = json.loads(json.dumps(Document(tmp_path, WHOLE.replace("1.10", "v1")).data))
    assert validator.is_valid(data)
    assert not validator.is_valid(data | {"budgets": {}})
    assert not validator.is_valid({"tools": {"a": {"timeout": 0}}})
    options = schema["properties"]["tools"]["additionalProperties"]["properties"]
    assert options.keys() < ToolOptions.__annotations__.keys()
