"""Running a pipeline around a generator.

It is one coroutine for the whole stream, so spans, breakers and middleware cover all of it.
``emit`` suspends that coroutine with an item, and the drivers here hand the item to the consumer.
"""

import inspect
import types
import weakref
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextvars import Context
from typing import Any, NamedTuple

from agentguard.engine.call import Call
from agentguard.engine.middleware import SUSPENDED
from agentguard.errors import ConfigError
from agentguard.runtime.finalizers import finalizing, in_finalizer

Running = Coroutine[Any, Any, Any]


class ConsumerSignal(BaseException):
    """The consumer closed the stream or threw into it. That is no failure of the function."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Opened(NamedTuple):
    source: Any
    is_async: bool


class _Item:
    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


class _End(_Item):
    __slots__ = ()


@types.coroutine
def emit(call: Call, value: Any) -> Generator[Any, Any, Any]:
    """Hand over one item. Returns what the consumer sends back."""
    call.progress.emitted = True
    return (yield _Item(value))


@types.coroutine
def hand_over(call: Call, source: Any) -> Generator[Any, Any, None]:
    """Turn a plain call into a stream: its caller gets one now, and the call goes on inside it."""
    if call.origin.stream_refusal is not None:
        raise ConfigError(call.origin.stream_refusal)
    if not call.progress.streams:
        call.progress.streams, call.is_async = True, is_read_async(call, source)
        call.run.hold()
        call.progress.holds_run = True
        yield _Item(Opened(source, call.is_async))


def is_read_async(call: Call, source: Any) -> bool:
    """One that can be read both ways, as LiteLLM's, goes by the function that returned it."""
    return hasattr(source, "__anext__") and (call.is_async or not hasattr(source, "__next__"))


def is_stream(value: Any) -> bool:
    kind = type(value)
    return kind is not str and (hasattr(kind, "__next__") or hasattr(kind, "__anext__"))


def iterate(
    start: Callable[[], Running], context: Context, first: Any = None
) -> Generator[Any, Any, Any]:
    # Python clears the reference before it closes a generator that was dropped.
    stream = sync_items(start, context, first, lambda: reference() is None)
    reference = weakref.ref(stream)
    return stream


def sync_items(
    start: Callable[[], Running], context: Context, first: Any, is_dropped: Callable[[], bool]
) -> Generator[Any, Any, Any]:
    pipeline = start()
    item = first or step_sync(pipeline, context, (pipeline.send, None))
    while not isinstance(item, _End):
        resume: Any
        try:
            resume = pipeline.send, (yield item.value)
        except BaseException as error:
            if isinstance(error, GeneratorExit) and (is_dropped() or in_finalizer()):
                _finalize(pipeline, context)
                raise
            resume = pipeline.throw, ConsumerSignal(error)
        item = step_sync(pipeline, context, resume)
    return item.value


async def aiterate(
    start: Callable[[], Running], context: Context, first: Any = None
) -> AsyncGenerator[Any, Any]:
    pipeline = start()
    item = first or await step_async(pipeline, context, (pipeline.send, None))
    while not isinstance(item, _End):
        resume: Any
        try:
            resume = pipeline.send, (yield item.value)
        except BaseException as error:
            # The loop closes a dropped stream later, but in a cycle the collector has been first.
            is_closed = inspect.getcoroutinestate(pipeline) == inspect.CORO_CLOSED
            if is_closed or (isinstance(error, GeneratorExit) and in_finalizer()):
                _finalize(pipeline, context)
                raise
            resume = pipeline.throw, ConsumerSignal(error)
        item = await step_async(pipeline, context, resume)


def _finalize(pipeline: Running, context: Context) -> None:
    """Only ``close`` is safe here: the collector may have closed any part of it already."""
    with finalizing():
        context.run(pipeline.close)


def step_sync(pipeline: Running, context: Context, resume: Any) -> _Item:
    item = _step(context, *resume)
    if not isinstance(item, _Item):
        context.run(pipeline.close)
        raise ConfigError(SUSPENDED)
    return item


@types.coroutine
def step_async(pipeline: Running, context: Context, resume: Any) -> Generator[Any, Any, _Item]:
    """Pass the pipeline's waits on to the event loop until it has an item."""
    while not isinstance(waiting := _step(context, *resume), _Item):
        try:
            resume = pipeline.send, (yield waiting)
        except BaseException as error:
            resume = pipeline.throw, error
    return waiting


def _step(context: Context, method: Any, value: Any) -> Any:
    # In the stream's own context, so that its run never shows in the consumer's.
    try:
        return context.run(method, value)
    except StopIteration as done:
        return _End(done.value)
    except ConsumerSignal as signal:
        error = signal.error
    raise error
