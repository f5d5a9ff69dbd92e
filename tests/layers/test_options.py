"""A mistake in an option names the option, what it takes and what it was given."""

import math
import pickle
import re
import sys
import warnings
from pathlib import Path

import pytest
from helpers import misuse, raised

import agentguard as ag
from agentguard.options import needing_extra

PRICES = 'Write prices={"model": (input, output)}, per million tokens'
SHARES = "A Window's shares are of its tokens, with keep below trim, up to 1"
WEIGHT = "weight is for a budget of calls, or for a tool's cost"


def whole(option, least, given):
    return f"{option} must be a whole number of at least {least}, not {given}"


def positive(option, given):
    return f"{option} must be a number, above 0, not {given}"


def not_negative(option):
    return f"{option} must be a number, 0 or more, not -1"


def tool(**options):
    return ag.Guard().tool(lambda n: n, name="t", **options)


def add_usage(**spent):
    ag.Guard().run().add_usage(**spent)


MISTAKES = [
    (
        ag.Budget,
        {},
        "A Budget needs a limit: one of tokens, model_calls, tool_calls, cost, seconds",
    ),
    (ag.Budget, {"tokens": -1}, whole("tokens", 0, -1)),
    (ag.Budget, {"model_calls": 1.5}, whole("model_calls", 0, 1.5)),
    (ag.Budget, {"tool_calls": True}, whole("tool_calls", 0, True)),
    (ag.Budget, {"cost": 0}, positive("cost", 0)),
    (ag.Budget, {"cost": True}, positive("cost", True)),
    (ag.Budget, {"cost": "1"}, positive("cost", "'1'")),
    (ag.Budget, {"seconds": math.inf}, positive("seconds", "inf")),
    (ag.Budget, {"cost": 1, "per": 0}, positive("per", 0)),
    (
        ag.Budget,
        {"cost": 1, "per": "week"},
        "per must be one of 'run', 'session', 'minute', 'hour', 'day', not 'week'",
    ),
    (
        ag.Budget,
        {"cost": 1, "scope": []},
        "scope must be one of 'global', 'tenant', 'principal', not []",
    ),
    (ag.Budget, {"cost": 1, "weight": 2}, "weight must be a function of the call, not int"),
    (ag.Budget, {"tokens": 1, "weight": len}, WEIGHT),
    (ag.Budget, {"tokens": 1, "seconds": 1, "weight": len}, WEIGHT),
    (ag.Guard, {"budget": 5}, "budget must be a Budget or a list of them, not int"),
    (
        ag.Guard,
        {"budget": ag.Budget(cost=45_035_997)},
        "a budget can count up to 45,035,996, so use a larger unit",
    ),
    (
        ag.Guard,
        {"budget": ag.Budget(tool_calls=10**11, weight=len)},
        "a budget can count up to 45,035,996,273, so use a larger unit",
    ),
    (
        tool,
        {"budget": ag.Budget(tokens=1)},
        "t: a tool spends no tokens; set that limit on the Guard",
    ),
    (
        tool,
        {"budget": ag.Budget(model_calls=1)},
        "t: a tool spends no model_calls; set that limit on the Guard",
    ),
    (
        tool,
        {"budget": ag.Budget(cost=1)},
        "t: a tool's cost needs weight=, to say what each call costs",
    ),
    (ag.Guard, {"prices": [1]}, PRICES),
    (ag.Guard, {"prices": {"m": (1,)}}, f"The price of 'm' is not a pair. {PRICES}"),
    (ag.Guard, {"prices": {"m": "12"}}, f"The price of 'm' is not a pair. {PRICES}"),
    (ag.Guard, {"prices": {"m": (0, -1)}}, not_negative("a price of 'm'")),
    (add_usage, {"input_tokens": -1}, whole("input_tokens", 0, -1)),
    (add_usage, {"output_tokens": -1}, whole("output_tokens", 0, -1)),
    (add_usage, {"cost": -1}, not_negative("cost")),
    (ag.Loops, {"warn": 1}, whole("warn", 2, 1)),
    (ag.Loops, {"stop": 1}, whole("stop", 2, 1)),
    (ag.Loops, {"same_tool": 1}, whole("same_tool", 2, 1)),
    (ag.Guard, {"loops": 3}, "loops must be False or a Loops, not 3"),
    (ag.Window, {"tokens": 0}, whole("tokens", 1, 0)),
    (ag.Window, {"tokens": 9, "warn": 0}, positive("warn", 0)),
    (ag.Window, {"tokens": 9, "growth": 0}, positive("growth", 0)),
    (ag.Window, {"tokens": 9, "keep": 0.9}, SHARES),
    (ag.Window, {"tokens": 9, "trim": 1.1}, SHARES),
    (ag.Window, {"tokens": 9, "warn": 1.1}, SHARES),
    (ag.Window, {"tokens": 9, "summarize": 1}, "summarize must be a callable, not int"),
    (ag.Window, {"tokens": 9, "tokenizer": 1}, "tokenizer must be a callable, not int"),
    (ag.Window(9).fit, {"messages": "hi"}, "messages must be a list, not str"),
    (ag.Window(9).split, {"text": "hi", "tokens": 0}, whole("tokens", 1, 0)),
    (ag.Guard().run().pin, {"text": ""}, "A pin must be text that is not empty, not NoneType"),
    (ag.Retry, {"retries": -1}, whole("retries", 0, -1)),
    (ag.Retry, {"retries": 1, "wait": -1}, not_negative("wait")),
    (ag.Retry, {"retries": 1, "max_wait": -1}, not_negative("max_wait")),
    (
        ag.Retry,
        {"retries": 1, "on": int},
        "Retry's on takes exception types or a predicate, not <class 'int'>",
    ),
    (tool, {"retry": True}, "t: retry must be a whole number or a Retry, not True"),
    (ag.Breaker, {"failures": 0}, whole("failures", 1, 0)),
    (ag.Breaker, {"cooldown": -1}, not_negative("cooldown")),
    (ag.Breaker, {"on": 3}, "Breaker's on takes exception types or a predicate, not 3"),
    (tool, {"breaker": 3}, "t: breaker must be True or a Breaker, not 3"),
    (
        ag.answer_without_tool,
        {},
        "Pass answer_without_tool as a tool's fallback=; it is not for calling.",
    ),
    (ag.Principal, {"id": 1}, "A principal's id must be a string, not int"),
    (ag.Principal, {"id": "u", "tenant": 1}, "A principal's tenant must be a string, not int"),
    (ag.Principal, {"id": "u", "scopes": 1}, "each of scopes must be a string, not int"),
    (ag.Fail, {"message": 1}, "A Fail's message must be a string, not int"),
    (
        ag.Fail,
        {"message": "no", "kind": "x"},
        "kind must be one of 'technical', 'business', 'security', not 'x'",
    ),
    (
        ag.Fail,
        {"message": "no", "action": "x"},
        "action must be one of 'block', 'blocked', 'warn', 'warned', not 'x'",
    ),
    (tool, {"checks": [len, 1]}, "t: checks takes callables, not int"),
    (tool, {"ignore": "nn"}, "t has no parameter 'nn'. Did you mean n?"),
    (
        ag.Guard,
        {"shadow": ["Lop.Repeat"]},
        "shadow: no rule matches 'Lop.Repeat'. "
        "Did you mean loop.repeat or once.repeat or checkpoint.repeat?",
    ),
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

    assert str(raised(ImportError, start)) == (
        "The command needs the 'cli' extra. In a clone of agentguard, run: pip install \".[cli]\"  "
        '(or: pip install "agentguard[cli] @ git+<repository URL>") [no typer]'
    )


def test_a_warning_points_at_the_users_line():
    guard = ag.Guard()
    with warnings.catch_warnings(record=True) as caught, guard.run("s") as run:
        warnings.simplefilter("always")
        line = run.pin("Be brief.") or sys._getframe().f_lineno
    assert [(each.filename, each.lineno) for each in caught] == [(__file__, line)]


def test_every_documented_rule_can_be_shadowed():
    page = (Path(__file__).parents[2] / "docs/rules.md").read_text("utf-8")
    ag.Guard(shadow=["check.mine", *re.findall(r"^\| `([a-z]+\.[a-z_]+)`", page, re.MULTILINE)])
