"""A mistake in an option names the option, what it takes and what it was given."""

import math
import pickle
import re
import sys
import warnings
from pathlib import Path

import pytest
from helpers import misuse, raised
from wording import wording

import agentguard as ag
from agentguard.options import needing_extra


def tool(**options):
    return ag.Guard().tool(lambda n: n, name="t", **options)


def add_usage(**spent):
    ag.Guard().run().add_usage(**spent)


MISTAKES = [
    (ag.Budget, {}, wording()),
    (ag.Budget, {"tokens": -1}, wording("tokens", 0, -1)),
    (ag.Budget, {"model_calls": 1.5}, wording("model_calls", 0, 1.5)),
    (ag.Budget, {"tool_calls": True}, wording("tool_calls", 0, True)),
    (ag.Budget, {"cost": 0}, wording("cost")),
    (ag.Budget, {"cost": True}, wording("cost", True)),
    (ag.Budget, {"cost": "1"}, wording("cost", "'1'")),
    (ag.Budget, {"seconds": math.inf}, wording("seconds", "inf")),
    (ag.Budget, {"cost": 1, "per": 0}, wording("per")),
    (ag.Budget, {"cost": 1, "per": "week"}, wording("per", "week")),
    (ag.Budget, {"cost": 1, "scope": []}, wording("scope")),
    (ag.Budget, {"cost": 1, "weight": 2}, wording("weight")),
    (ag.Budget, {"tokens": 1, "weight": len}, wording("weight")),
    (ag.Budget, {"tokens": 1, "seconds": 1, "weight": len}, wording("weight")),
    (ag.Guard, {"budget": 5}, wording("budget")),
    (ag.Guard, {"budget": ag.Budget(cost=45_035_997)}, wording("budget", "45,035,996")),
    (
        ag.Guard,
        {"budget": ag.Budget(tool_calls=10**11, weight=len)},
        wording("budget", "45,035,996,273"),
    ),
    (tool, {"budget": ag.Budget(tokens=1)}, wording("tokens")),
    (tool, {"budget": ag.Budget(model_calls=1)}, wording("model_calls")),
    (tool, {"budget": ag.Budget(cost=1)}, wording("cost")),
    (ag.Guard, {"prices": [1]}, wording("prices")),
    (ag.Guard, {"prices": {"m": (1,)}}, wording("m", "prices")),
    (ag.Guard, {"prices": {"m": "12"}}, wording("m", "prices")),
    (ag.Guard, {"prices": {"m": (0, -1)}}, wording("m", -1)),
    (add_usage, {"input_tokens": -1}, wording("input_tokens", 0, -1)),
    (add_usage, {"output_tokens": -1}, wording("output_tokens", 0, -1)),
    (add_usage, {"cost": -1}, wording("cost", -1)),
    (ag.Loops, {"warn": 1}, wording("warn", 2, 1)),
    (ag.Loops, {"stop": 1}, wording("stop", 2, 1)),
    (ag.Loops, {"same_tool": 1}, wording("same_tool", 2, 1)),
    (ag.Guard, {"loops": 3}, wording("loops", 3)),
    (ag.Window, {"tokens": 0}, wording("tokens", 1, 0)),
    (ag.Window, {"tokens": 9, "warn": 0}, wording("warn")),
    (ag.Window, {"tokens": 9, "growth": 0}, wording("growth")),
    (ag.Window, {"tokens": 9, "keep": 0.9}, wording("keep", "trim")),
    (ag.Window, {"tokens": 9, "trim": 1.1}, wording("trim", 1)),
    (ag.Window, {"tokens": 9, "warn": 1.1}, wording("shares", 1)),
    (ag.Window, {"tokens": 9, "summarize": 1}, wording("summarize")),
    (ag.Window, {"tokens": 9, "tokenizer": 1}, wording("tokenizer")),
    (ag.Window(9).fit, {"messages": "hi"}, wording("messages")),
    (ag.Window(9).split, {"text": "hi", "tokens": 0}, wording("tokens", 1, 0)),
    (ag.Guard().run().pin, {"text": ""}, wording("text", "NoneType")),
    (ag.Retry, {"retries": -1}, wording("retries", 0, -1)),
    (ag.Retry, {"retries": 1, "wait": -1}, wording("wait", -1)),
    (ag.Retry, {"retries": 1, "max_wait": -1}, wording("max_wait", -1)),
    (ag.Retry, {"retries": 1, "on": int}, wording("on", "int")),
    (tool, {"retry": True}, wording("retry")),
    (ag.Breaker, {"failures": 0}, wording("failures", 1, 0)),
    (ag.Breaker, {"cooldown": -1}, wording("cooldown", -1)),
    (ag.Breaker, {"on": 3}, wording("on", 3)),
    (tool, {"breaker": 3}, wording("breaker", 3)),
    (ag.answer_without_tool, {}, wording()),
    (ag.Principal, {"id": 1}, wording("id")),
    (ag.Principal, {"id": "u", "tenant": 1}, wording("tenant")),
    (ag.Principal, {"id": "u", "scopes": 1}, wording("scopes")),
    (ag.Fail, {"message": 1}, wording("message")),
    (ag.Fail, {"message": "no", "kind": "x"}, wording("kind")),
    (ag.Fail, {"message": "no", "action": "x"}, wording("action")),
    (tool, {"checks": [len, 1]}, wording("checks")),
    (tool, {"ignore": "nn"}, wording("nn", "n")),
    (ag.Guard, {"shadow": ["Lop.Repeat"]}, wording("Lop.Repeat", "loop.repeat")),
]


@pytest.mark.parametrize(("make", "options", "message"), MISTAKES, ids=range(len(MISTAKES)))
def test_a_mistake_is_explained(make, options, message):
    assert misuse(make, **options) == message


def test_the_smallest_and_largest_values_are_taken():
    assert ag.Loops(2, 2, 2).stop == 2
    assert ag.Retry(0, wait=0, max_wait=0).max_wait == 0
    assert ag.Breaker(1, 0).cooldown == 0
    assert ag.Window(1, warn=1, trim=1, growth=None).trim == 1
    guard = ag.Guard(
        budget=[ag.Budget(cost=45_035_996), ag.Budget(tokens=2**60, per="day")], store="memory"
    )
    with guard.run() as run:
        run.add_usage(1, cost=0)
        assert tool(retry=False, breaker=False)(1) == 1
    assert (run.usage.total_tokens, run.ended) == (1, False)


def test_the_defaults_are_the_documented_ones():
    assert ag.Loops() == ag.Loops(3, 5, None)
    assert ag.Breaker() == ag.Breaker(5, 60, on=None)
    assert ag.Retry(1) == ag.Retry(1, on=None, wait=None, max_wait=60)
    assert ag.Fail("no") == ag.Fail("no", kind="business", action="block")
    assert ag.Replace(1) == ag.Replace(1, "a check rewrote the value")
    window = ag.Window(9)
    assert (window.warn, window.trim, window.keep, window.growth) == (0.8, 0.9, 0.5, 3)


def test_scopes_may_be_one_or_any_iterable():
    assert ag.Principal("u", scopes="read").scopes == ("read",)
    assert ag.Principal("u", scopes=iter("ab")).scopes == ("a", "b")


@pytest.mark.parametrize(
    ("error_type", "rule", "kind"),
    [
        (ag.GuardError, "guard.refused", "technical"),
        (ag.ContractError, "contract.broken", "technical"),
        (ag.PolicyError, "policy.refused", "business"),
        (ag.SecurityError, "security.refused", "security"),
        (ag.ApprovalRequired, "guard.refused", "business"),
    ],
)
def test_an_error_made_from_a_message_has_a_whole_violation(error_type, rule, kind):
    error = pickle.loads(pickle.dumps(error_type("why")))
    assert error.violation == ag.Violation("decision", rule, "", kind, "blocked", True, "why")
    assert (str(error), error.feedback, error.private) == ("why", "why", True)
    optional = ("trace_id", "session_id", "version", "field", "repair")
    assert {getattr(error.violation, name) for name in optional} == {None}


def test_a_missing_extra_gives_the_command_that_installs_it():
    def start():
        with needing_extra("cli", "The command"):
            raise ModuleNotFoundError("no typer")

    assert str(raised(ImportError, start)) == wording('".[cli]"', "no typer")


def test_a_warning_points_at_the_users_line():
    guard = ag.Guard()
    with warnings.catch_warnings(record=True) as caught, guard.run("s") as run:
        warnings.simplefilter("always")
        line = run.pin("Be brief.") or sys._getframe().f_lineno
    assert [(each.filename, each.lineno) for each in caught] == [(__file__, line)]


def test_every_documented_rule_can_be_shadowed():
    page = (Path(__file__).parents[2] / "docs/reference/rules.md").read_text("utf-8")
    ag.Guard(shadow=["check.mine", *re.findall(r"^\| `([a-z]+\.[a-z_]+)`", page, re.MULTILINE)])
