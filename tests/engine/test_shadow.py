"""Shadow mode records what the guard would have done."""

import pytest
from helpers import Script, seen
from pydantic import BaseModel

import agentguard as ag


class Order(BaseModel):
    id: int


def test_shadow_runs_the_function_once_as_if_unguarded(either, clock):
    guard, body = ag.Guard(shadow=True, clock=clock, budget=ag.Budget(tool_calls=1)), Script(None)

    @either(guard.tool(before=[lambda c: False], checks=[lambda r: ag.Replace(1)], timeout=1))
    def look(order: Order, count: int) -> Order:
        clock.advance(2)
        return body(order, count)

    with guard.run() as run:
        assert [look({"id": 1}, "2") for _ in range(6)] == [None] * 6
    assert body.calls == [({"id": 1}, "2")] * 6
    assert not run.ended
    assert not any(violation.enforced for violation in run.violations)
    would = {"tool.arguments", "tool.result", "tool.timeout", "check.lambda", "budget.tool_calls"}
    assert {violation.rule for violation in run.violations} == would | {"loop.repeat"}


def test_shadow_neither_retries_nor_falls_back(either):
    guard, body = ag.Guard(shadow=True), Script(ConnectionError())
    tool = either(guard.tool(effect="read", retry=2, fallback=lambda: 1))(lambda: body())
    with guard.run() as run, pytest.raises(ConnectionError):
        tool()
    assert (body.count, seen(run)) == (1, [("tool.error", "retried")])


def test_shadow_decision_parses_what_it_can_and_never_asks_again():
    guard, model = ag.Guard(shadow=True), Script('{"id": 1}', "junk")
    think = guard.decision(Order)(lambda prompt: model())
    with guard.run() as run:
        assert [think("x"), think("x")] == [Order(id=1), "junk"]
    assert (model.count, seen(run)) == (2, [("decision.contract", "retried")])


def test_shadow_for_some_rules_enforces_the_rest():
    guard = ag.Guard(shadow=["loop.*"])

    @guard.tool
    def look(number: int) -> int:
        return 1

    with guard.run() as run:
        assert [look(1) for _ in range(8)] == [1] * 8
        with pytest.raises(ag.ContractError):
            look("x")
    assert [(v.action, v.enforced) for v in run.violations] == [
        ("warned", False),
        ("blocked", False),
        ("blocked", True),
    ]
