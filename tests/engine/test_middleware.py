"""A user's middleware."""

import asyncio

import pytest
from helpers import (
    Script,
    misuse,
    raised,
)
from wording import wording

import agentguard as ag


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.usefixtures("run")
def test_a_functions_own_want_of_an_event_loop_is_not_blamed_on_middleware(is_async):
    async def through(call, proceed):
        return await proceed(call)

    async def awaited():
        raise error

    error, guard = RuntimeError("no running event loop"), ag.Guard(middleware=[through])
    tool = guard.tool(awaited if is_async else lambda: Script(error)())
    assert raised(RuntimeError, (lambda: asyncio.run(tool())) if is_async else tool) is error


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.usefixtures("run")
def test_any_other_runtime_error_of_a_middleware_is_passed_on(is_async):
    async def breaks(call, proceed):
        raise error

    async def awaited():
        pass

    error = RuntimeError("no running event loop" if is_async else "something else")
    tool = ag.Guard(middleware=[breaks]).tool(awaited if is_async else lambda: None)
    assert raised(RuntimeError, (lambda: asyncio.run(tool())) if is_async else tool) is error


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize("seconds", [0, 1])
def test_a_middleware_that_waits_after_a_sync_function_is_told_what_to_do(seconds):
    async def waits(call, proceed):
        await proceed(call)
        await asyncio.sleep(seconds)

    tool = ag.Guard(middleware=[waits]).tool(lambda: 1)
    assert str(raised(ag.ConfigError, tool)) == wording("call.is_async")


@pytest.mark.parametrize("streams", [False, True])
def test_a_middleware_that_waits_around_a_sync_function_is_told_what_to_do(streams):
    async def waits(call, proceed):
        await asyncio.sleep(0)

    def talk():
        yield "hello"

    function = ag.Guard(middleware=[waits]).output(talk if streams else lambda: "hello")
    assert misuse(lambda: list(function())) == wording("call.is_async")


def test_middleware_runs_once_a_call_and_first_is_outermost(either, clock):
    log = []

    def named(name):
        async def middleware(call, proceed):
            log.append((name, call.layer, dict(call.arguments)))
            call.arguments["number"] += 1
            return f"{name}({await proceed(call)})"

        return middleware

    guard, body = (
        ag.Guard(middleware=[named("a"), named("b")], clock=clock),
        Script(TimeoutError(), "x"),
    )
    tool = either(guard.tool(effect="read", retry=1))(lambda number: body(number))
    with guard.run():
        assert tool(1) == "a(b(x))"
    assert log == [("a", "tool", {"number": 1}), ("b", "tool", {"number": 2})]
    assert body.calls == [(3,), (3,)]


@pytest.mark.parametrize("seconds", [0, 0.01])
def test_a_middleware_may_not_suspend_around_a_sync_function(seconds):
    async def naps(call, proceed):
        await asyncio.sleep(seconds)
        return await proceed(call)

    with pytest.raises(ag.ConfigError, match="event loop"):
        ag.Guard(middleware=[naps]).output(lambda: "x")()
    assert ag.current_call() is None


def test_a_middlewares_refusal_is_recorded():
    async def closed(call, proceed):
        raise ag.PolicyError("closed on Sundays")

    guard = ag.Guard(middleware=[closed])
    with guard.run() as run:
        result = guard.toolset([guard.tool(lambda: 1, name="buy")]).dispatch("buy")
    assert "closed on Sundays" in result.content
    assert [(v.rule, v.layer, v.target) for v in run.violations] == [
        ("policy.refused", "tool", "buy")
    ]
