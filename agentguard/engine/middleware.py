"""Middleware, and running a coroutine with no event loop, so that one body serves sync calls."""

import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextvars import copy_context
from fnmatch import fnmatchcase
from importlib import import_module
from typing import Any, TypeVar

from agentguard.engine.call import Call
from agentguard.errors import ConfigError, GuardError
from agentguard.runtime.eventloop import on_event_loop

R = TypeVar("R")

Proceed = Callable[[Call], Coroutine[Any, Any, Any]]
Middleware = Callable[[Call, Proceed], Coroutine[Any, Any, Any]]

SUSPENDED = (
    "A middleware waited on the event loop around a sync function, where there is none to wait on."
    " Await only proceed(call) there (see call.is_async), or make the function async."
)


def compose(stages: Iterable[Middleware], handler: Proceed) -> Proceed:
    """Wrap ``handler`` in ``stages``, the first outermost."""
    for stage in reversed(list(stages)):
        handler = _link(stage, handler)
    return handler


def _link(stage: Middleware, proceed: Proceed) -> Proceed:
    return lambda call: stage(call, proceed)


def drive(coroutine: Coroutine[Any, Any, R]) -> R:
    """Run a call to its end with no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    coroutine.close()
    raise ConfigError(SUSPENDED)


def users_middleware(middleware: Middleware) -> Middleware:
    async def stage(call: Call, proceed: Proceed) -> Any:
        results, attempts = [], []

        async def watched(call: Call) -> Any:
            attempts.append(call)
            results.append(await proceed(call))
            return results[-1]

        try:
            return await middleware(call, watched)
        except RuntimeError as error:  # asyncio rejects a wait before ``drive`` can see it
            from_function = call.progress.started and not call.progress.returned
            if call.is_async or from_function or "no running event loop" not in str(error):
                raise
            raise ConfigError(SUSPENDED) from error
        except GuardError as error:
            if (
                error.recorded
                or not _is_shadowed_by_name(call, error)
                or len(attempts) > len(results)
            ):
                raise
            call.refuse(error)
        return results[-1] if results else await proceed(call)

    return stage


def _is_shadowed_by_name(call: Call, error: GuardError) -> bool:
    """``shadow=True`` alone leaves a middleware's refusals in force, as the application's own."""
    rule = error.violation.rule
    return any(each != "*" and fnmatchcase(rule, each) for each in call.config.shadow)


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
