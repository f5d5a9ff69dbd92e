"""What one guarded tool call costs, beside the libraries that one would stack by hand.

The guard has contracts, a before check, retry, a breaker, the loop guard and a budget on.
"""

import asyncio
import inspect
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps

import pybreaker
import tenacity
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from pydantic import BaseModel, validate_call
from timing import microseconds, repeating, verdict

import agentguard as ag


class Order(BaseModel):
    order_id: int
    status: str
    total: float


WRITTEN = '{"order_id": %d, "region": "%s"}'
PAGE = "x" * 100_000
ROWS = [{"order_id": n, "status": "shipped", "total": n + 0.5} for n in range(1800)]


def small(order_id: int, region: str = "eu") -> Order:
    return Order(order_id=order_id, status="shipped", total=9.5)


def as_dict(order_id: int, region: str = "eu") -> Order:
    return {"order_id": order_id, "status": "shipped", "total": 9.5}


def text(order_id: int, region: str = "eu") -> str:
    return PAGE


def rows(order_id: int, region: str = "eu") -> list[Order]:
    return ROWS


def is_in_europe(call):
    return call.arguments["region"] == "eu"


def as_async(function):
    @wraps(function)
    async def twin(*args, **kwargs):
        return function(*args, **kwargs)

    return twin


def stacked(function, is_async, provider):
    """validate_call, tenacity, pybreaker and one span."""
    tracer, breaker = trace.get_tracer("peer", tracer_provider=provider), pybreaker.CircuitBreaker()
    validated = validate_call(validate_return=True)(function)
    retry = tenacity.retry(stop=tenacity.stop_after_attempt(3), reraise=True)

    @retry
    def attempt(*args):
        return breaker.call(validated, *args)

    @retry
    async def attempt_async(*args):
        with breaker.calling():
            return await validated(*args)

    def call(*args):
        with tracer.start_as_current_span("execute_tool"):
            return attempt(*args)

    async def call_async(*args):
        with tracer.start_as_current_span("execute_tool"):
            return await attempt_async(*args)

    return call_async if is_async else call


class Discard(SpanExporter):
    def export(self, spans):
        return SpanExportResult.SUCCESS


def with_sdk():
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(Discard(), max_queue_size=100_000))
    return provider


def time_out_costs():
    """What each adds to a call: the guard's time-out, and a reused executor."""
    guard = ag.Guard("bench", budget=ag.Budget(tool_calls=10**9), loops=False)
    plain, timed = (guard.tool(small, effect="read", timeout=limit) for limit in (None, 5))
    with guard.run(), ThreadPoolExecutor(1) as pool:
        contenders = (plain, timed, small, lambda number: pool.submit(small, number).result(5))
        times = microseconds({n: repeating(each, 1) for n, each in enumerate(contenders)}, 1000)
    return times[1] - times[0], times[3] - times[2]


def json_dumps(order):
    return json.dumps(order.model_dump())


def from_text(tool, to_text):
    """As an agent's loop calls a tool by hand: from a model's JSON, to text for the model."""

    def call(*values):
        return to_text(tool(*json.loads(WRITTEN % values).values()))

    async def call_async(*values):
        return to_text(await tool(*json.loads(WRITTEN % values).values()))

    return call_async if inspect.iscoroutinefunction(tool) else call


def dispatching(guard, tool):
    tools, name = guard.toolset([tool]), tool.__name__

    def call(*values):
        return tools.dispatch(name, WRITTEN % values).content

    async def call_async(*values):
        return (await tools.adispatch(name, WRITTEN % values)).content

    return call_async if inspect.iscoroutinefunction(tool) else call


def compare(function, *, is_async=False, calls=3000, provider=None, to_text=None):
    """With ``to_text``, the peers' way to write a result, calls are dispatched."""
    function = as_async(function) if is_async else function
    guard = ag.Guard("bench", budget=ag.Budget(tool_calls=10**9), tracer_provider=provider)

    def loop(tool):
        async def repeat_async(count):
            for number in range(count):
                await tool(number, "eu")

        def repeat(count):
            with guard.run() as run:
                if is_async:
                    asyncio.run(repeat_async(count))
                else:
                    for number in range(count):
                        tool(number, "eu")
            assert not run.violations

        return repeat

    tools = {
        "validate_call": validate_call(validate_return=True)(function),
        "stack": stacked(function, is_async, provider),
        "agentguard": guard.tool(
            function,
            effect="read",
            retry=2,
            breaker=True,
            before=is_in_europe,
            max_result_chars=10**6,
        ),
    }
    if to_text:
        ours = dispatching(guard, tools["agentguard"])
        tools = {name: from_text(tool, to_text) for name, tool in tools.items()} | {
            "agentguard": ours
        }
    return microseconds({name: loop(tool) for name, tool in tools.items()}, calls)


def main():
    """Each case has its target, as a share of the stack, if it has one."""
    dispatch = partial(compare, small, to_text=Order.model_dump_json)
    built = partial(compare, as_dict, to_text=json_dumps)
    cases = {
        "dispatch": (0.6, dispatch),
        "dispatch, dict to model": (0.5, built),
        "adispatch, dict to model": (0.38, partial(built, is_async=True)),
        "direct": (0.38, partial(compare, small)),
        "direct, async": (None, partial(compare, small, is_async=True)),
        "dispatch, tracing SDK": (None, partial(dispatch, calls=1000, provider=with_sdk())),
        "100 kB of text": (None, partial(compare, text)),
        "100 kB of rows": (1.15, partial(compare, rows, calls=20)),
    }
    print(f"{'µs per call':26}{'validate_call':>14}{'stack':>9}{'agentguard':>12}{'of stack':>10}")
    targets = {}
    for name, (most, case) in cases.items():
        alone, stack, ours = case().values()
        print(f"{name:26}{alone:14.1f}{stack:9.1f}{ours:12.1f}{ours / stack:10.2f}")
        if most is not None:
            targets[f"{name}: at most {most:.2f} of the stack"] = ours / stack <= most
    ours, executor = time_out_costs()
    print(f"a sync time-out adds {ours:.1f} µs, and a reused executor {executor:.1f}")
    verdict(targets)


if __name__ == "__main__":
    main()
