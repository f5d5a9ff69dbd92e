"""What can be guarded, and what passes through every layer untouched."""

import asyncio
import functools
import inspect

import pytest
from helpers import Script, seen
from pydantic import BaseModel

import agentguard as ag
from agentguard import checks


class Order(BaseModel):
    id: int


def test_a_business_violation_is_never_degraded(guard, run):
    tool = guard.tool(lambda: 1, effect="read", checks=[lambda r: r != 1], fallback=lambda: 2)
    with pytest.raises(ag.PolicyError):
        tool()


GraphBubbleUp = type("GraphBubbleUp", (Exception,), {"__module__": "langgraph.errors"})
GraphInterrupt = type("GraphInterrupt", (GraphBubbleUp,), {})


@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.parametrize(
    "signal",
    [
        KeyboardInterrupt(),
        SystemExit(),
        asyncio.CancelledError(),
        StopIteration(1),
        GraphInterrupt(),
        ExceptionGroup("", [GraphInterrupt()]),
    ],
)
def test_control_flow_passes_untouched_unretried_and_uncounted(guard, run, signal, timeout):
    body = Script(signal)
    tool = guard.tool(
        lambda: body(),
        effect="read",
        retry=ag.Retry(2, on=BaseException),
        breaker=ag.Breaker(1),
        fallback=lambda: 1,
        timeout=timeout,
    )
    for _ in range(6):
        with pytest.raises(type(signal)) as caught:
            tool()
        assert caught.value is signal
    assert (body.count, run.violations, run.usage.tool_calls) == (6, [], 0)


@pytest.mark.parametrize("layer", ["input", "decision", "tool", "state", "output"])
def test_a_decorator_keeps_the_signature_and_the_kind(guard, layer):
    def plain(prompt: str, /, count: int = 1, *, flag: bool = False):
        """Doc."""

    async def coroutine(prompt: str):
        pass

    def generator(prompt: str):
        yield

    async def async_generator(prompt: str):
        yield

    kinds = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    for function in (plain, coroutine, generator, async_generator):
        for guarded in (getattr(guard, layer)(function), getattr(guard, layer)()(function)):
            assert inspect.signature(guarded) == inspect.signature(function)
            assert (guarded.__name__, guarded.__doc__) == (function.__name__, function.__doc__)
            assert [is_kind(guarded) for is_kind in kinds] == [
                is_kind(function) for is_kind in kinds
            ]


def test_every_kind_of_callable_can_be_guarded(guard, run):
    class Service:
        @guard.tool
        def method(self, n: int) -> int:
            return n

        @guard.tool
        @classmethod
        def of_class(cls, n: int) -> int:
            return n

        @guard.tool
        @staticmethod
        def static(n: int) -> int:
            return n

        def __call__(self, n: int) -> int:
            return n

    def variadic(first: int, /, *rest: int, scale: int = 1, **named: int) -> int:
        return (first + sum(rest) + sum(named.values())) * scale

    partial = guard.tool(functools.partial(variadic, scale=1))
    for tool in (
        Service().method,
        Service.of_class,
        Service.static,
        guard.tool(Service()),
        partial,
    ):
        assert tool("4") == 4
    assert guard.tool(variadic)(1, "2", 3, scale=2, more="4") == 20


def test_work_that_would_escape_the_guard_is_refused(guard, run):
    async def fetch():
        return 1

    with pytest.raises(ag.ConfigError, match="return await"):
        guard.tool(lambda: fetch())()
    with pytest.raises(ag.ConfigError, match="yield from"):
        guard.output(lambda: type("MessageStreamManager", (), {})())()


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda g: g.tool(lambda: 1, timout=1), "no option 'timout'. Did you mean timeout"),
        (lambda g: g.tool(lambda: 1, timeout=0), "timeout must be a number, above 0"),
        (lambda g: g.tool(lambda: 1, timeout="5"), "timeout must be a number"),
        (lambda g: g.tool(lambda: 1, effect="reed"), "effect must be one of"),
        (lambda g: g.tool(lambda: 1, retry=2), "a write is never retried"),
        (lambda g: g.tool(lambda: 1, effect="read", retry=-1), "at least 0"),
        (lambda g: g.tool(lambda: 1, checks=["x"]), "checks takes callables"),
        (lambda g: g.tool(lambda a: 1, fallback=lambda: 1), "must take the same arguments"),
        (lambda g: g.tool(lambda: 1, fallback=asyncio.sleep), "is async"),
        (lambda g: g.tool(lambda a: 1, ignore=["b"]), "no parameter 'b'"),
        (lambda g: g.tool(lambda a: 1, args={"type": "thing"}), "not a valid JSON Schema"),
        (lambda g: g.tool(lambda a: 1, args=Order), "no parameter 'id'"),
        (lambda g: g.tool(lambda: 1, budget=ag.Budget(tokens=5)), "on the Guard"),
        (lambda g: g.tool(lambda: 1, budget=ag.Budget(cost=5)), "needs weight"),
        (lambda g: g.tool(lambda: 1, risk="high"), "risk must be one of"),
        (lambda g: g.tool(lambda: 1, risk="critical", approve_for=5), "for each call"),
        (lambda g: g.tool(lambda order_id: 1, once=["order"]), "Did you mean order_id"),
        (lambda g: g.tool(lambda a: 1, before=checks.same_tenant("b")), "no argument 'b'"),
        (lambda g: g.tool(lambda a: 1, undo=lambda: 1), "must take the same arguments"),
        (lambda g: g.transaction().__enter__(), "belongs to a run"),
        (lambda g: g.approve("nothing", by="ops"), "no approval request"),
        (lambda g: g.approve("nothing", by=" "), "answerer's name"),
        (lambda g: ag.Guard(store="postgres://user:secret@db"), "^store must be[^@]*$"),
        (lambda g: ag.Guard(prices={"m": 1}), "not a pair"),
        (lambda g: ag.Budget(tokens=1, per="week"), "per must be one of"),
        (lambda g: g.tool("search"), "Options go by keyword"),
        (lambda g: g.decision(Order)(lambda question: ""), "param="),
        (lambda g: g.decision(param="text")(lambda prompt: ""), "no parameter 'text'"),
        (lambda g: g.state(Order, frozen=["idd"])(lambda s: s), "Did you mean id"),
        (lambda g: g.input(max_chars=0)(lambda q: q), "max_chars"),
        (lambda g: g.output(fallback=ag.answer_without_tool)(lambda: ""), "a tool's last fallback"),
        (lambda g: g.toolset([lambda: 1, lambda: 2]), "Two tools are named"),
        (lambda g: g.toolset([]).schemas("palm"), "format must be one of"),
        (lambda g: g.run(principal="someone"), "must be a Principal"),
        (lambda g: ag.Guard(shadow=["loops.*"]), "no rule matches 'loops"),
        (lambda g: ag.Guard(middleware=[print]), "async def"),
        (lambda g: ag.Guard(budget=30), "must be a Budget"),
        (lambda g: ag.Budget(), "needs a limit"),
        (lambda g: ag.Breaker(failures=0), "failures"),
        (lambda g: ag.Retry(1, on="TimeoutError"), "exception types"),
    ],
)
def test_misuse_is_explained_where_it_is_written(guard, make, says):
    with pytest.raises(ag.ConfigError, match=says):
        make(guard)


async def test_a_future_would_escape_the_guard(guard, run):
    future = asyncio.get_running_loop().create_future()
    with pytest.raises(ag.ConfigError, match="returned an awaitable"):
        guard.tool(lambda: future, name="later")()


def test_stop_iteration_passes_through_dispatch(guard, run):
    tools = guard.toolset([guard.tool(lambda: next(iter(())), name="first")])
    with pytest.raises(StopIteration):
        tools.dispatch("first")
    assert seen(run) == []


async def test_a_coroutine_under_another_decorator_is_guarded_once(guard, run):
    @guard.tool(effect="read")
    async def look() -> str:
        return "found"

    @functools.wraps(look)
    async def loud() -> str:
        return (await look()).upper()

    assert (await guard.toolset([loud]).adispatch("look")).value == "FOUND"
    assert run.usage.tool_calls == 1
