"""The middleware chain. Each stage is written once, as a coroutine, and serves sync calls too."""

import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextvars import copy_context
from importlib import import_module
from types import FunctionType
from typing import Any, TypeVar

from agentguard.engine.call import Call
from agentguard.errors import ConfigError
from agentguard.runtime.eventloop import on_event_loop

R = TypeVar("R")

Proceed = Callable[[Call], Coroutine[Any, Any, Any]]
Middleware = Callable[[Call, Proceed], Coroutine[Any, Any, Any]]

SUSPENDED = (
    "A middleware waited on the event loop around a sync function, where there is none to wait on."
    " Await only proceed(call) there (see call.is_async), or make the function async."
)


def compose(stages: Iterable[Middleware | None], handler: Proceed) -> Proceed:
    """Wrap ``handler`` in ``stages``, the first outermost. ``None`` is a stage not configured."""
    for stage in reversed(list(stages)):
        if stage is not None:
            handler = _link(stage, handler)
    return handler


def _link(stage: Middleware, proceed: Proceed) -> Proceed:
    if not isinstance(stage, FunctionType) or (code := stage.__code__).co_argcount != 2:
        return lambda call: stage(call, proceed)
    # A copy with `proceed` as its default argument saves a Python call at every stage.
    linked = FunctionType(code, stage.__globals__, stage.__name__, (proceed,), stage.__closure__)
    linked.__kwdefaults__ = stage.__kwdefaults__
    return linked


def drive(coroutine: Coroutine[Any, Any, R]) -> R:
    """Run a chain to its end with no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    coroutine.close()
    raise ConfigError(SUSPENDED)


def users_middleware(middleware: Middleware) -> Middleware:
    """Explain a wait that asyncio rejects before it can suspend and be seen by ``drive``."""

    async def stage(call: Call, proceed: Proceed) -> Any:
        try:
            return await middleware(call, proceed)
        except RuntimeError as error:
            from_function = call.started and not call.returned
            if call.is_async or from_function or "no running event loop" not in str(error):
                raise
            raise ConfigError(SUSPENDED) from error

    return stage


async def resolve(call: Call, value: Any) -> Any:
    """Finish a user's callback that may have been async, whatever the guarded function is."""
    if not isinstance(value, Awaitable):
        return value
    return await value if call.is_async else finish_now(value)


def start_in_background(coroutine: Coroutine[Any, Any, Any], under_way: set[Any]) -> None:
    """Run it as a task, kept alive by ``under_way``; with no event loop, run it here and now."""
    import asyncio

    try:
        task = asyncio.get_running_loop().create_task(coroutine)
    except RuntimeError:
        finish_now(coroutine)
    else:
        under_way.add(task)
        task.add_done_callback(under_way.discard)


def finish_now(awaitable: Awaitable[R]) -> R:
    """Wait for ``awaitable`` from sync code, on an event loop of its own."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def finish() -> R:
        return await awaitable

    def run() -> R:
        # A loop factory keeps the runner from replacing the thread's current loop.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(finish())

    # Greenlets share a thread, which can run only one event loop, so this needs a real one.
    if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("select"):
        executor = import_module("gevent.threadpool").ThreadPoolExecutor(1)
    elif on_event_loop():
        executor = ThreadPoolExecutor(1)
    else:
        return run()
    with executor:
        result: R = executor.submit(copy_context().run, run).result()
    return result
