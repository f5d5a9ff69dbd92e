"""Streaming from inside ``Adapter.ask``, which is a coroutine and cannot yield."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


async def emitted(
    work: Callable[[Callable[[T], None]], Coroutine[Any, Any, None]],
) -> AsyncGenerator[T, None]:
    """Whatever ``work(emit)`` emits, and then its error. Closing the generator cancels it."""
    queue: asyncio.Queue[tuple[T] | None] = asyncio.Queue()
    task = asyncio.create_task(work(lambda item: queue.put_nowait((item,))))
    task.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while (entry := await queue.get()) is not None:
            yield entry[0]
        task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
