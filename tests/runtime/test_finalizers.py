"""Streams, coroutines and blocks that are dropped half-way, and closed by a finaliser."""

import asyncio
import gc
import sqlite3
import threading
from contextlib import closing
from contextvars import Context

import pytest
from helpers import run_python
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

import agentguard as ag
from agentguard.testing import FakeClock

CHUNK = {"object": "chat.completion.chunk", "model": "m"}


def chunk(text, **more):
    return CHUNK | {"choices": [{"index": 0, "delta": {"content": text}}]} | more


def reply():
    yield chunk("one ", usage={"prompt_tokens": 70, "completion_tokens": 30})
    yield chunk("two")


class Cycle:
    def __init__(self, held):
        self.held, self.itself = held, self


class Spans(SpanProcessor):
    def __init__(self):
        self.ended = []

    def on_end(self, span):
        self.ended.append((span.name.split()[0], threading.current_thread()))


@pytest.fixture(autouse=True)
def no_automatic_collection():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def spans():
    return Spans()


@pytest.fixture
def make(tmp_path, spans):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(spans)
    budget = ag.Budget(tokens=100, per="day")
    defaults = {"store": "memory", "audit": tmp_path / "audit.db", "tracer_provider": provider}
    return lambda **options: ag.Guard(**defaults | {"budget": budget} | options)


def rows(tmp_path, query):
    with closing(sqlite3.connect(tmp_path / "audit.db")) as connection:
        return connection.execute(query).fetchall()


def delegating(stream):
    yield from stream


def looping(stream):
    for item in stream:  # noqa: UP028 - this drops the stream, where delegating closes it
        yield item


@pytest.mark.parametrize("around", [iter, delegating, looping])
@pytest.mark.parametrize("is_returned", [False, True])
def test_a_collected_stream_is_counted_and_recorded_but_not_by_the_collector(
    make, store, spans, tmp_path, around, is_returned
):
    guard = make(store=store)
    think = guard.decision((lambda: reply()) if is_returned else reply, breaker=ag.Breaker(1))
    with guard.run("s") as run:
        next(Cycle(around(think())).held)
    gc.collect()
    assert (run.usage.total_tokens, run.violations) == (100, [])
    with pytest.raises(ag.BudgetError):
        next(think())
    assert guard.flush()
    by_others = [name for name, thread in spans.ended if thread is not threading.current_thread()]
    assert by_others == ["chat", "invoke_agent"]
    assert rows(tmp_path, "SELECT input_tokens FROM runs WHERE session_id = 's'") == [(70,)]
    assert rows(tmp_path, "SELECT outcome FROM steps WHERE session_id = 's'") == [("interrupted",)]


def test_leaving_a_loop_early_closes_the_source_at_once_and_counts_before_the_run_ends(
    make, tmp_path
):
    guard, closed = make(), []

    @guard.decision
    def think():
        try:
            yield from reply()
        finally:
            closed.append(threading.current_thread())

    with guard.run():
        stream = think()
    for _ in stream:
        break
    del stream
    assert closed == [threading.current_thread()]
    assert guard.flush()
    assert rows(tmp_path, "SELECT output_tokens FROM runs") == [(30,)]


def test_a_finaliser_does_not_wait_for_a_locked_store(make, tmp_path):
    guard = make(store=f"sqlite:///{tmp_path}/guard.db")
    think = guard.decision(reply)
    next(Cycle(think()).held)
    with closing(sqlite3.connect(tmp_path / "guard.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        gc.collect()
        assert not guard.flush(0.05)
    assert guard.flush()
    with pytest.raises(ag.BudgetError):
        next(make(store=f"sqlite:///{tmp_path}/guard.db").decision(reply)())


@pytest.mark.parametrize("mode", ["memory", "sqlite"])
def test_collections_at_every_allocation_cause_no_deadlock(tmp_path, mode):
    program = f"""if True:
        import faulthandler, gc, agentguard as ag
        faulthandler.dump_traceback_later(200, exit=True)
        store = "memory" if {mode == "memory"} else "sqlite:///guard.db"
        guard = ag.Guard(store=store, audit="audit.db", budget=ag.Budget(tokens=10**9, per="day"))
        think = guard.decision(lambda: (yield from [{chunk("a")}] * 2), breaker=True)
        runs = []
        gc.freeze()
        for threshold in range(1, 150):
            gc.set_threshold(threshold, 1, 1)
            with guard.run() as run:
                next(stream := think())
                cycle = [stream]
                cycle.append(cycle)
                del stream, cycle
                list(think())
            runs.append(run)
        gc.collect()
        print(guard.flush(100), {{len(run.steps) for run in runs}})
        next(left_open_at_exit := think())
    """
    assert run_python("-c", program, cwd=tmp_path).strip() == "True {2}"


@pytest.mark.parametrize("is_returned", [False, True])
async def test_an_async_stream_in_a_cycle_is_counted_and_closed(make, store, is_returned):
    guard, closed, complaints = make(store=store), asyncio.Event(), []
    asyncio.get_running_loop().set_exception_handler(lambda _, facts: complaints.append(facts))

    async def source():
        try:
            for each in reply():
                yield each
        finally:
            await asyncio.sleep(0)
            closed.set()

    think = guard.decision((lambda: source()) if is_returned else source, breaker=ag.Breaker(1))
    async with guard.run() as run:
        await anext(Cycle(think()).held)
    gc.collect()
    await closed.wait()
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
    assert (run.usage.total_tokens, run.violations, complaints) == (100, [], [])
    with pytest.raises(ag.BudgetError):
        await anext(think())


def test_a_dropped_probe_is_handed_back(make, store):
    clock, is_down = FakeClock(), [True]
    guard = make(store=store, clock=clock, budget=None)

    @guard.decision(breaker=ag.Breaker(1, 60))
    def think():
        if is_down:
            raise ConnectionError
        yield from reply()

    with pytest.raises(ConnectionError):
        next(think())
    is_down.clear()
    clock.advance(60)
    next(Cycle(think()).held)
    with pytest.raises(ag.CircuitOpenError):
        next(think())
    gc.collect()
    assert len(list(think())) == 2


def test_a_dropped_streams_cost_is_counted(make):
    guard = make(budget=ag.Budget(cost=1, per="day"), prices={"m": (10_000, 10_000)})
    think = guard.decision(reply)
    with guard.run() as run:
        next(think())
    assert (guard.flush(), run.usage.cost) == (True, 1)
    with pytest.raises(ag.BudgetError):
        next(think())


def test_a_collected_coroutine_leaves_its_write_unknown(make, spans):
    guard = make()

    @guard.tool(once=True)
    async def send():
        await asyncio.sleep(0)

    async def request():
        with guard.run("s"):
            await send()

    Context().run(Cycle(request()).held.send, None)
    gc.collect()
    assert guard.flush()
    assert [write.tool for write in guard.unknown_writes()] == ["send"]
    assert threading.current_thread() not in dict(spans.ended).values()


def test_a_collected_transaction_is_undone_on_another_thread(make):
    guard, undone = make(), threading.Event()
    hold = guard.tool(lambda: 1, undo=lambda: (threads.append(threading.get_ident()), undone.set()))
    threads = []

    def booking():
        with guard.run("s"), guard.transaction():
            yield hold()

    Context().run(next, Cycle(booking()).held)
    gc.collect()
    undone.wait()
    assert threads != [threading.get_ident()]


async def test_a_collected_async_transaction_is_undone_on_its_loop(make):
    guard, loops = make(), asyncio.Queue()

    async def release():
        await loops.put(asyncio.get_running_loop())

    hold = guard.tool(lambda: 1, undo=release)

    async def booking():
        async with guard.run("s"), guard.transaction():
            hold()
            await asyncio.sleep(0)

    Context().run(Cycle(booking()).held.send, None)
    gc.collect()
    assert await loops.get() is asyncio.get_running_loop()
