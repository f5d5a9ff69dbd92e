"""Middleware, checks, control flow and shadow mode: what holds for every layer."""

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


@pytest.mark.parametrize(
    ("verdict", "error", "kind"),
    [
        (False, ag.PolicyError, "business"),
        ("too high", ag.PolicyError, "business"),
        ("", ag.PolicyError, "business"),
        (ag.Fail("x", kind="security"), ag.SecurityError, "security"),
        (ag.Fail("x", kind="technical"), ag.ContractError, "technical"),
        (1, ag.PolicyError, "technical"),
        ([], ag.PolicyError, "technical"),
        (KeyError("x"), ag.PolicyError, "technical"),
    ],
)
def test_a_check_that_fails_or_crashes_stops_the_call(guard, run, either, verdict, error, kind):
    body = Script("ran")
    tool = either(guard.tool(before=[Script(verdict)]))(lambda: body())
    with pytest.raises(error):
        tool()
    assert body.count == 0
    assert [(v.kind, v.action) for v in run.violations] == [(kind, "blocked")]


def test_checks_pass_warn_and_rewrite_in_order(guard, run, either):
    last = Script(True)
    steps = [
        Script(None),
        Script(ag.Fail("hm", action="warn")),
        lambda t: ag.Replace(t + "!"),
        last,
    ]
    assert either(guard.output(checks=steps))(lambda: "hi")() == "hi!"
    assert last.calls == [("hi!",)]
    assert [violation.action for violation in run.violations] == ["warned", "repaired"]


def test_fail_open_excuses_a_crash_but_not_a_verdict(guard, run):
    answer = guard.output(checks=[checks.fail_open(Script(OSError(), False))])(lambda: "hi")
    assert answer() == "hi"
    with pytest.raises(ag.PolicyError):
        answer()
    assert seen(run) == [("check.crashed", "warned"), ("check.Script", "blocked")]


def test_an_async_check_works_on_any_function(guard, run, either):
    async def remote(text):
        await asyncio.sleep(0.001)
        return "no"

    answer = either(guard.output(checks=[remote]))(lambda: "hi")
    with pytest.raises(ag.PolicyError, match="no"):
        answer()


def test_an_async_check_works_on_a_sync_function_inside_an_event_loop(guard, run):
    async def remote(text):
        await asyncio.sleep(0)
        return ag.Replace(ag.current_run().session_id)

    async def main():
        return guard.output(checks=[remote])(lambda: "hi")()

    assert asyncio.run(main()) == "session"


def test_the_third_business_violation_of_one_rule_ends_the_run(guard, run):
    def limit(call):
        return "over the limit"

    tools = guard.toolset([guard.tool(lambda amount: 1, name="pay", before=[limit])])
    assert "over the limit" in tools.dispatch("pay", {"amount": 1}).content
    assert not tools.dispatch("pay", {"amount": 2}).ok
    with pytest.raises(ag.PolicyError):
        tools.dispatch("pay", {"amount": 3})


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
        (lambda g: g.toolset([]).schemas("gemini"), "format must be one of"),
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


def test_unrelated_lambdas_do_not_add_up_to_three_strikes(guard, run):
    for check in (lambda call: "a", lambda call: "b", lambda call: "c"):
        with pytest.raises(ag.PolicyError):
            guard.tool(lambda: 1, before=check)()
    assert not run.ended
