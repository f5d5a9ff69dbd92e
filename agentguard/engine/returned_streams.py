"""A plain function that returns a stream: the call goes on for as long as the stream does."""

from collections.abc import Coroutine
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Any, Self

from agentguard.engine.streaming import Opened, aiterate, iterate, step_async, step_sync


class _Stream:
    """Stands in for a provider's stream, which is more than an iterator."""

    def __init__(self, items: Any, source: Any) -> None:
        self._items = items
        self.response = getattr(source, "response", None)


class GuardedStream(_Stream):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._items)

    def close(self) -> None:
        self._items.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class GuardedAsyncStream(_Stream):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        return await anext(self._items)

    async def aclose(self) -> None:
        await self._items.aclose()

    close = aclose

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class TwoWayStream(GuardedStream, GuardedAsyncStream):  # type: ignore[misc]
    """For a sync function's stream that can be read with ``async for`` too."""

    async def __anext__(self) -> Any:
        import asyncio

        if (item := await asyncio.to_thread(next, self._items, self)) is self:
            raise StopAsyncIteration
        return item

    async def aclose(self) -> None:
        self.close()


def result_or_stream(pipeline: Coroutine[Any, Any, Any]) -> Any:
    context = copy_context()
    try:
        item = step_sync(pipeline, context, (pipeline.send, None))
    except BaseException:
        _copy_back(context)
        raise
    return _handed_over(item, pipeline, context)


async def aresult_or_stream(pipeline: Coroutine[Any, Any, Any]) -> Any:
    context = copy_context()
    try:
        item = await step_async(pipeline, context, (pipeline.send, None))
    except GeneratorExit:
        raise
    except BaseException:
        _copy_back(context)
        raise
    return _handed_over(item, pipeline, context)


def _handed_over(item: Any, pipeline: Any, context: Context) -> Any:
    if not isinstance(item.value, Opened):
        _copy_back(context)
        return item.value
    source = item.value.source
    # Started here, so that closing or dropping it ends the pipeline even if it is never read.
    if not item.value.is_async:
        next(items := iterate(lambda: pipeline, context, item))
        return (TwoWayStream if hasattr(source, "__anext__") else GuardedStream)(items, source)
    async_items = aiterate(lambda: pipeline, context, item)
    with suppress(StopIteration):
        async_items.asend(None).send(None)
    return GuardedAsyncStream(async_items, source)


def _copy_back(context: Context) -> None:
    """The pipeline ran in a context of its own, in case it outlived the call. It did not."""
    current = copy_context()
    for variable, value in context.items():
        if variable not in current or current[variable] is not value:
            variable.set(value)
