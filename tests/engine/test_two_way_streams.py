"""A stream that can be read both sync and async, as LiteLLM's can."""

import asyncio


class BothWays:
    def __init__(self):
        self._words = iter(["a", "b"])

    def __next__(self):
        return next(self._words)

    async def __anext__(self):
        if (word := next(self._words, None)) is None:
            raise StopAsyncIteration
        return word.upper()


async def drained(stream):
    async with stream:
        return [word async for word in stream]


def test_a_sync_function_gives_one_that_can_still_be_read_both_ways(guard, run):
    think = guard.decision(lambda: BothWays())
    assert list(think()) == asyncio.run(drained(think())) == ["a", "b"]
    assert [step.outcome for step in run.steps] == ["ok", "ok"]


async def test_an_async_function_reads_it_async(guard):
    @guard.decision
    async def think():
        return BothWays()

    assert await drained(await think()) == ["A", "B"]
