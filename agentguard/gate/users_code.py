"""Calling the user's functions, any of which may hang, block or exit."""

import asyncio
import inspect
import signal
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from typing import Any

from agentguard.engine.bodies import kind_of
from agentguard.engine.executor import EXECUTOR
from agentguard.gate.importing import import_object
from agentguard.runtime.workers import Workers
from agentguard.testing.mode import InTestMode

IMPORT_SECONDS = 45.0


class Late(Exception):
    """The time limit passed. A ``TimeoutError`` is the function's own."""


class UsersCode:
    """Sync code runs in threads, and async code on a loop of its own, which it may block."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._workers = folder, Workers()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._found: dict[str, Any] = {}

    def find(self, path: str) -> Callable[..., Any]:
        if path not in self._found:
            with _limited(IMPORT_SECONDS):
                self._found[path] = import_object(path, self._folder, callable, "a function")
        return self._found[path]  # type: ignore[no-any-return]

    async def hook(self, path: str, seconds: float, /, *args: Any, **offered: Any) -> Any:
        """A function of the suite's own. What it writes through guarded tools is really written."""
        live = InTestMode()
        live.runs_writes = True
        token = EXECUTOR.set(live)
        try:
            return await self.call(self.find(path), seconds, *args, **offered)
        finally:
            EXECUTOR.reset(token)

    async def call(
        self, function: Callable[..., Any], seconds: float, /, *args: Any, **offered: Any
    ) -> Any:
        """Of the ``offered`` keywords, it gets those that it has parameters for."""
        wanted = parameters_of(function)
        kwargs = {name: value for name, value in offered.items() if name in wanted[len(args) :]}
        context = copy_context()

        def start() -> tuple[Any, BaseException | None]:
            try:
                result = function(*args, **kwargs)
                return list(result) if _is_sync_stream(result) else result, None
            except BaseException as error:
                return None, error

        async def finish(result: Any) -> tuple[Any, BaseException | None]:
            try:
                if result is function:
                    result = function(*args, **kwargs)
                result = await result if isinstance(result, Awaitable) else result
                return [part async for part in result] if _is_async_stream(result) else result, None
            except BaseException as error:
                return None, error

        result: Any = function
        error = None
        try:
            async with asyncio.timeout(seconds):
                if not kind_of(function).is_async:
                    result, error = await self._workers.arun(lambda: context.run(start))
                if result is function or isinstance(result, Awaitable) or _is_async_stream(result):
                    pending = asyncio.run_coroutine_threadsafe(finish(result), self._own_loop())
                    result, error = await asyncio.wrap_future(pending)
        except TimeoutError:
            await self._leave_loop_if_stuck()
            raise Late from None
        if error is None:
            return result
        if isinstance(error, Exception) and not isinstance(error, StopIteration):
            raise error
        raise RuntimeError(f"it raised {error!r}") from error

    def close(self) -> None:
        if self._loop is not None:
            self._loop.call_soon_threadsafe(self._loop.stop)

    def _own_loop(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            threading.Thread(target=_serve, args=[self._loop], name="agent", daemon=True).start()
        return self._loop

    async def _leave_loop_if_stuck(self) -> None:
        if (loop := self._loop) is not None:
            loop.call_soon_threadsafe((alive := threading.Event()).set)
            if not await self._workers.arun(lambda: alive.wait(0.5)) and self._loop is loop:
                self.close()
                self._loop = None


@contextmanager
def _limited(seconds: float) -> Iterator[None]:
    """By a signal, where there is one: a module may need to be imported in the main thread."""
    if not hasattr(signal, "SIGALRM") or threading.current_thread() is not threading.main_thread():
        yield
        return

    def give_up(*_: object) -> None:
        raise SystemExit(
            f"it had not finished after {seconds:g} s"
        )  # no `except Exception` stops it

    handler = signal.signal(signal.SIGALRM, give_up)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, *timer)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:  # which cancels what is left
        runner.get_loop().run_forever()


def parameters_of(function: Callable[..., Any]) -> list[str]:
    with suppress(TypeError, ValueError):
        return list(inspect.signature(function).parameters)
    return []


def _is_sync_stream(value: Any) -> bool:
    return hasattr(type(value), "__next__")


def _is_async_stream(value: Any) -> bool:
    return hasattr(type(value), "__anext__")
