import asyncio
import functools
import gc
from collections.abc import Iterator

import pytest
from helpers import Script, seen

import agentguard as ag


@pytest.fixture(params=["sync", "async"])
def streamed(request):
    """Guard a generator function or its async twin. Either way the result is a sync iterator."""
    if request.param == "sync":
        yield lambda decorator: decorator
        return
    loop = asyncio.new_event_loop()

    def drain(stream):
        try:
            while (item := loop.run_until_complete(anext(stream, stream))) is not stream:
                yield item
        finally:
            loop.run_until_complete(stream.aclose())

    def apply(decorator):
        def decorate(function):
            @functools.wraps(function)
            async def twin(*args, **kwargs):
                source = function(*args, **kwargs)
                try:
                    for item in source:
                        await asyncio.sleep(0)
                        yield item
                finally:
                    source.close()

            guarded = decorator(twin)
            return lambda *args, **kwargs: drain(guarded(*args, **kwargs))

        return decorate

    yield apply
    gc.collect()
    loop.close()


@pytest.mark.parametrize("layer", ["input", "decision", "tool", "output"])
def test_a_generator_keeps_the_run_that_it_was_called_in(guard, streamed, layer):
    @streamed(getattr(guard, layer))
    def speak(prompt):
        yield ag.current_run().session_id
        yield ag.current_run().session_id

    with guard.run("mine") as run:
        stream = speak("hi")
    with guard.run("other"):
        assert next(stream) == "mine"
        assert (ag.current_run().session_id, ag.current_call()) == ("other", None)
    assert not run.closed
    assert (list(stream), run.closed) == (["mine"], True)


def test_a_stream_that_is_never_read_lets_go_of_its_run(guard):
    with guard.run() as run:
        stream = guard.output(lambda: (yield "x"))()
    del stream
    assert run.closed


def test_a_retry_is_possible_until_the_first_item(guard, run, streamed):
    connect = Script(ConnectionError(), None)

    @streamed(guard.tool(effect="read", retry=5, fallback=lambda: 0))
    def rows() -> Iterator[int]:
        connect()
        yield 1
        raise ConnectionError

    stream = rows()
    assert next(stream) == 1
    with pytest.raises(ConnectionError):
        next(stream)
    assert connect.count == 2


def test_each_item_meets_the_contract(guard, run, streamed):
    @streamed(guard.tool(effect="read"))
    def rows() -> Iterator[int]:
        yield from (1, None)

    with pytest.raises(ag.ContractError):
        list(rows())


@pytest.mark.parametrize("timeout", [None, 60])
def test_closing_early_closes_the_source_and_still_counts(guard, run, streamed, timeout):
    closed = Script(None)

    @streamed(guard.decision(timeout=timeout))
    def speak():
        try:
            yield from "abc"
        finally:
            closed()

    stream = speak()
    next(stream)
    stream.close()
    assert (closed.count, run.usage.model_calls, run.violations) == (1, 1, [])
    assert run.steps[0].outcome == "interrupted"


def test_send_throw_and_return_reach_through(guard, run):
    @guard.tool(effect="read", breaker=ag.Breaker(1))
    def echo():
        sent = yield "ready"
        try:
            yield sent
        except KeyError:
            yield "caught"
        return "done"

    stream = echo()
    assert [next(stream), stream.send("x"), stream.throw(KeyError())] == ["ready", "x", "caught"]
    with pytest.raises(StopIteration, match="done"):
        next(stream)
    next(stream := echo())
    with pytest.raises(ConnectionError):
        stream.throw(ConnectionError())
    assert run.violations == []


def test_a_stalled_stream_times_out(guard, run, hang):
    @guard.tool(effect="read", timeout=0.2)
    def rows():
        yield 1
        hang()

    @guard.tool(effect="read", timeout=0.2)
    async def async_rows():
        yield 1
        await asyncio.Event().wait()

    async def drain():
        return [row async for row in async_rows()]

    with pytest.raises(ag.GuardTimeoutError):
        list(rows())
    with pytest.raises(ag.GuardTimeoutError):
        asyncio.run(drain())


def test_a_check_sees_the_whole_answer_before_any_of_it_is_sent(guard, run, streamed):
    @streamed(guard.output(checks=[lambda text: "secret" not in text]))
    def speak(*pieces):
        yield from pieces

    assert list(speak("sec", "ond")) == ["sec", "ond"]
    with pytest.raises(ag.PolicyError):
        next(speak("sec", "ret"))


def test_an_empty_stream_gives_way_to_the_fallback(guard, run, streamed):
    @streamed(guard.output(fallback=lambda: "Sorry."))
    def speak():
        yield from ("", " ")

    assert (list(speak()), seen(run)) == (["Sorry."], [("output.empty", "degraded")])


def test_a_typed_decision_gathers_its_stream_and_can_ask_again(guard, run, streamed):
    model = Script("[1, ", "[1, 2]")

    @streamed(guard.decision(list[int]))
    def think(prompt):
        yield from model()

    assert list(think("x")) == [[1, 2]]


def test_dispatch_gives_the_model_as_much_of_a_stream_as_fits(guard, run):
    @guard.tool(effect="read", max_result_chars=200)
    def count(up_to: int) -> Iterator[int]:
        yield from range(up_to)

    tools = guard.toolset([count])
    assert tools.dispatch("count", {"up_to": 3}).content == "[0, 1, 2]"
    assert "truncated" in asyncio.run(tools.adispatch("count", {"up_to": 10**12})).content


def test_stacked_decorators_on_a_method(guard):
    class Agent:
        @guard.input
        @guard.output
        def answer(self, question: str, session_id: str) -> Iterator[str]:
            yield ag.current_run().session_id

    assert list(Agent().answer("hi", "s")) == ["s"]
    with pytest.raises(ag.ContractError):
        list(Agent().answer("", "s"))


def test_dispatch_never_cuts_a_write_short(guard, run):
    migrated = []

    @guard.tool(max_result_chars=200)
    def migrate():
        for row in range(100):
            migrated.append(row)
            yield f"migrated row {row}"

    assert "truncated" in guard.toolset([migrate]).dispatch("migrate").content
    assert len(migrated) == 100


async def test_a_stream_that_is_cancelled_while_it_waits_runs_its_clean_up(guard):
    waiting, cleaned = asyncio.Event(), []

    @guard.output
    async def talk():
        try:
            waiting.set()
            await asyncio.Event().wait()
            yield "hello"
        except asyncio.CancelledError:
            cleaned.append(True)
            raise

    task = asyncio.ensure_future(anext(talk()))
    await waiting.wait()
    task.cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), cleaned) == (True, [True])


def test_a_returned_stream_is_of_its_own_kind_whatever_the_function_was(guard, run):
    async def chunks():
        await asyncio.sleep(0)
        yield "hello"

    async def check(text):
        loops.append(asyncio.get_running_loop())

    async def read():
        stream = guard.output(lambda: chunks(), checks=check)()
        return [chunk async for chunk in stream], asyncio.get_running_loop()

    loops = []
    text, loop = asyncio.run(read())
    assert (text, set(loops)) == (["hello"], {loop})


def logged(function):
    """Someone else's decorator."""

    @functools.wraps(function)
    def outer(*args, **kwargs):
        yield "start"
        yield from function(*args, **kwargs)

    return outer


async def test_an_error_thrown_into_an_async_stream_reaches_the_generator(guard, run):
    @guard.output
    async def answer():
        try:
            yield "Let me look."
        except LookupError:
            yield "Sorry."

    stream = answer()
    await anext(stream)
    assert await stream.athrow(LookupError()) == "Sorry."
    await stream.aclose()


def test_a_generator_under_another_decorator_is_guarded_once(guard, run):
    @logged
    @guard.tool(effect="read")
    def rows():
        yield "row"

    assert "row" in guard.toolset([rows]).dispatch("rows").content
    assert run.usage.tool_calls == 1


async def test_an_async_iterator_needs_no_close(guard, run):
    class Words:
        def __init__(self):
            self.left = ["shipped", "It "]

        def __aiter__(self):
            return self

        async def __anext__(self):
            if not self.left:
                raise StopAsyncIteration
            return self.left.pop()

    @guard.decision
    async def think():
        return Words()

    assert [word async for word in await think()] == ["It ", "shipped"]
