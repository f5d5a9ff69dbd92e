"""What a trial knows of a call's effect, of cost, and of whom a run acts for."""

import asyncio

import pytest

import agentguard as ag
from agentguard.testing import Trial, TrialMiddleware


def reply(model, tokens):
    choice = {"message": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": tokens, "completion_tokens": 0}
    return {"model": model, "choices": [choice], "usage": usage}


def test_an_undeclared_getter_is_a_read():
    guard = ag.Guard("shop")

    def get_order() -> int:
        return 1

    def refund() -> int:
        return 1

    tools = [guard.tool(get_order), guard.tool(refund)]
    tools.append(guard.tool(effect="idempotent", name="get_lock")(get_order))
    with Trial(test_mode=False) as trial, guard.run():
        for tool in tools:
            tool()
    assert [c.effect for c in trial.trajectory.tool_calls] == ["read", "write", "idempotent"]


def test_nested_and_concurrent_calls_are_each_priced_once():
    guard = ag.Guard("shop", prices={"a": (1, 0), "b": (10, 0)})

    @guard.decision
    async def inner(name: str):
        await asyncio.sleep(0)
        return reply(name, 1000)

    @guard.decision
    async def outer(name: str):
        return await inner(name)

    async def main():
        async with guard.run():
            await asyncio.gather(outer("a"), outer("b"), inner("a"))

    with Trial() as trial:
        asyncio.run(main())
    path = trial.trajectory
    assert {each.model: each.input_tokens for each in path.spending} == {"a": 2000, "b": 1000}
    assert path.cost == 0.012


def test_a_trials_principal_keeps_sessions_apart():
    guard = ag.Guard("shop")

    @guard.tool
    def refund() -> int:
        return 1

    keys = set()
    for name in ("ann", "bob"):
        with Trial(principal=ag.Principal(name), test_mode=False), guard.run("same") as run:
            keys.add(run.history_key)
            refund()
            keys.add(run.history_key)
            assert run.principal.id == name
    assert len(keys) == 2


def test_text_does_not_allow_principals():
    with pytest.raises(ag.ConfigError, match="allow_principal"):
        TrialMiddleware(None, "a-token-for-tests", allow_principal="false")
