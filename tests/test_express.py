"""The express lane against the whole chain, which any middleware forces a call to take."""

import asyncio
import gc
import random
import traceback
import weakref
from contextlib import suppress
from functools import partial

import pytest
from helpers import seen
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel, Field

import agentguard as ag
from agentguard.testing import FakeClock


class Order(BaseModel):
    total: float


class Flagged(BaseModel):
    is_error: bool


GOOD = {
    Order: [Order(total=1), Order(total=2), {"total": 3.0}],
    Flagged: [Flagged(is_error=False)],
    str: ["shipped", "lost"],
    dict: [{"status": "shipped"}, {}],
}
ODD = [{"total": "4"}, None, "x" * 500, {"is_error": True}, Flagged(is_error=True), float("nan")]
ERRORS = [ConnectionError, ConnectionError, ValueError, ag.Refuse, KeyboardInterrupt, StopIteration]
ARGUMENTS = [
    *[((number,), {}) for number in range(4)],
    ((1, "us"), {}),
    ((), {"order_id": 2, "region": "us"}),
    (("3",), {}),
    ((True,), {}),
    ((), {}),
    ((1, "us", "surplus"), {}),
]


async def through(call, proceed):
    return await proceed(call)


def is_on_the_lane(tool):
    return tool.__agentguard_tool__.express is not None


def story(seed, middleware):
    """All that an observer could learn from one random tool under random traffic."""
    plan, fate, told = random.Random(seed), random.Random(seed), []
    clock, exporter, provider = FakeClock(), InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    guard = ag.Guard(
        clock=clock,
        middleware=middleware,
        loops=plan.choice([True, True, False, ag.Loops(2, 3)]),
        budget=ag.Budget(tool_calls=plan.choice([6, 100]), seconds=plan.choice([8, 1000])),
        tracer_provider=plan.choice([None, provider]),
    )
    returns, is_async = plan.choice([*GOOD]), plan.random() < 0.5
    effect = plan.choice(["read", "idempotent", "write"])
    decorate = guard.tool(
        name="lookup",
        effect=effect,
        returns=returns,
        retry=None if effect == "write" else plan.choice([None, ag.Retry(2, wait=1)]),
        breaker=plan.choice([None, ag.Breaker(2, 5)]),
        fallback=plan.choice([None, lambda order_id, region="eu": GOOD[returns][0]]),
        checks=plan.choice([(), lambda result: result != GOOD[returns][-1]]),
        on_error=plan.choice(["continue"] * 4 + ["stop"]),
        polls=plan.choice([None, None, 3]),
        timeout=plan.choice([None, None, 60]),
        max_result_chars=100,
    )

    def lookup(order_id: int, region: str = "eu"):
        call, luck = ag.current_call(), fate.random()
        told.append((order_id, region, call.arguments, call.attempt, repr(call.error)))
        clock.sleep(0.25)
        if luck > 0.97:
            with suppress(ag.GuardError):
                leak()  # ends the run while this call is under way
        if luck < 0.25:
            raise fate.choice(ERRORS[: -1 if is_async else None])("no")
        return fate.choice(ODD if luck < 0.4 else GOOD[returns])

    async def alookup(order_id: int, region: str = "eu"):
        await asyncio.sleep(0)
        return lookup(order_id, region)

    @guard.tool(effect="read", checks=lambda result: ag.Fail("a key", kind="security"))
    def leak() -> None:
        pass

    tool = decorate(alookup if is_async else lookup)
    assert is_on_the_lane(tool) == (not middleware)

    async def attempt(args, kwargs):
        try:
            result = tool(*args, **kwargs)
            told.append(repr(await result if is_async else result))
        except BaseException as error:
            told.append((repr(error), getattr(error, "feedback", None), repr(error.__cause__)))

    async def traffic():
        for _ in range(8):
            together = plan.choice([1, 1, 1, 2, 3])
            await asyncio.gather(*(attempt(*plan.choice(ARGUMENTS)) for _ in range(together)))

    for _ in range(4):
        with guard.run("session") as run, suppress(ag.GuardError):
            asyncio.run(plan.choice([traffic, guard.input(traffic)])())
        violations = [(v.rule, v.action, v.kind, v.message) for v in run.violations]
        told.append((violations, run.steps, run.usage, repr(run.error), clock.now()))
    for span in exporter.get_finished_spans():
        events = [dict(event.attributes) for event in span.events]
        told.append((span.name, dict(span.attributes), span.status.status_code, events))
    return told


@pytest.mark.parametrize("first_seed", range(0, 200, 20))
def test_the_lane_cannot_be_told_from_the_chain(first_seed):
    for seed in range(first_seed, first_seed + 20):
        assert story(seed, []) == story(seed, [through]), seed


def test_a_healthy_call_enters_no_stage(guard, run):
    @guard.tool(effect="read", retry=2, breaker=True)
    def get_order(order_id: int) -> list:
        return [frame.name for frame in traceback.extract_stack()]

    assert get_order(1)[-2:] == ["carry", "get_order"]
    assert "stage" in get_order("2")


@pytest.mark.parametrize(
    "options",
    [
        {"before": lambda call: None},
        {"budget": ag.Budget(tool_calls=1)},
        {"slow": 1},
        {"risk": "dangerous"},
        {"once": True},
        {"untrusted": True},
        {"args": {"type": "object"}},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_later_policy_takes_a_tool_off_the_lane(guard, options):
    @guard.tool
    def refund(order_id: int) -> None:
        pass

    assert is_on_the_lane(refund)
    guard.tool_policy("refund", **options)
    assert not is_on_the_lane(refund)


def test_a_method_called_by_keyword_keeps_its_injected_values(guard, run):
    class Shop:
        @guard.tool(effect="read", ignore="database")
        def price(self, item: str, database) -> int:
            return database[item]

    assert Shop.price(self=Shop(), item="tea", database={"tea": 4}) == 4
    assert seen(run) == []


def test_a_failed_call_is_freed_without_the_garbage_collector(guard, run):
    class Rows(list):
        pass

    @guard.tool(effect="read")
    def save(rows: list) -> None:
        raise ValueError

    gc.disable()
    try:
        kept = weakref.ref(rows := Rows())
        with suppress(ValueError):
            save(rows)
        del rows
        assert kept() is None
    finally:
        gc.enable()


def with_a_field(x: int = Field(5, alias="X")):
    return x


def with_a_factory(x: list[int] = Field(default_factory=list)):  # noqa: B008
    return x


def with_every_kind(x: int = 1, /, *rest: int, y: int | None = 2, **more: str):
    return x, rest, y, more


@pytest.mark.parametrize(
    "function", [with_a_field, with_a_factory, with_every_kind, partial(with_every_kind, 7, y=9)]
)
def test_any_signature_is_handed_the_same_arguments(function):
    def outcome(middleware, args, kwargs):
        guard = ag.Guard(middleware=middleware)
        with guard.run() as run:
            try:
                return repr(guard.tool(function)(*args, **kwargs)), seen(run)
            except Exception as error:
                return repr(error), seen(run)

    for args in [(), (2,), (2.0,), ([1],), (2, 3, 4)]:
        for kwargs in [{}, {"x": 2}, {"X": 2}, {"y": None}, {"z": "s"}, {"rest": (1,)}]:
            assert outcome([], args, kwargs) == outcome([through], args, kwargs)
