"""The end of the pipeline: calling the user's function, whichever kind it is."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import copy_context
from typing import Any, NamedTuple

from agentguard.engine.call import Call
from agentguard.engine.check import name_of
from agentguard.engine.deadlines import Deadline, require_room
from agentguard.engine.middleware import Proceed
from agentguard.engine.parameters import Parameters
from agentguard.engine.sources import Flow, Source
from agentguard.engine.streaming import is_stream
from agentguard.engine.watchers import AttemptRecorder
from agentguard.errors import ConfigError
from agentguard.runtime.signals import CarriedStop
from agentguard.runtime.workers import Workers

_ORDINARY = frozenset({str, dict, list, int, float, bool, tuple, bytes, type(None)})


class Kind(NamedTuple):
    is_async: bool
    is_generator: bool


def kind_of(function: Any) -> Kind:
    for candidate in (function, type(function).__call__):
        if inspect.iscoroutinefunction(candidate):
            return Kind(True, False)
        if inspect.isasyncgenfunction(candidate):
            return Kind(True, True)
        if inspect.isgeneratorfunction(candidate):
            return Kind(False, True)
    return Kind(False, False)


class Body:
    """Calls a function with a call's arguments.

    ``workers`` keep a sync function off the event loop. A stand-in is always itself, where the
    guarded function may be reached through other decorators (``call.origin.function``).
    """

    def __init__(
        self,
        function: Callable[..., Any],
        parameters: Parameters,
        workers: Workers | None,
        stands_in_as: str | None = None,
    ) -> None:
        fallback = stands_in_as is not None
        self._function = function
        self._unbind = parameters.unbind
        self._is_async, self.is_generator = kind_of(function)
        self._workers = None if self._is_async else workers
        self._is_fallback = fallback
        # Any other callable may be a decorator that looks for its arguments where they were put.
        self._takes_keywords = function if parameters.all_by_keyword and not fallback else None
        self._guardable: type | None = None
        if stands_in_as is not None:
            self._positional = parameters.positional_for(function, stands_in_as)

    def call(self, call: Call) -> Coroutine[Any, Any, Any]:
        run = self.run if call.run.executor is None else self._by_executor
        if (
            call.progress.recorder is None
            or self._is_fallback
            or call.layer not in ("tool", "decision")
        ):
            return run(call)
        return _recorded(call, call.progress.recorder, run)

    async def _by_executor(self, call: Call) -> Any:
        executor, run = call.run.executor, call.progress.stand_in or self.run
        if executor is None or self._is_fallback or call.layer not in ("tool", "decision"):
            return await run(call)
        if call.progress.batch is not None:
            await call.progress.batch.commit()
        call.start()
        return await executor.execute(call, run)

    async def run(self, call: Call) -> Any:
        if self._is_fallback:
            function, positional = self._function, self._positional
        else:
            function, positional = call.origin.function or self._function, call.origin.positional
        if call.is_async and self._workers is not None and not self._is_fallback:
            require_room(call, self._workers.abandoned)  # a cancelled caller leaves its thread
        if call.progress.batch is not None and call.progress.batch.pending:
            await call.progress.batch.commit()
        call.start()
        args: Any = ()
        kwargs = call.arguments
        if function is not self._takes_keywords:
            args, kwargs = self._unbind(kwargs, call.origin.injected, positional)
        elif call.origin.injected:
            kwargs = kwargs | call.origin.injected
        if call.is_async and self._workers is not None and not self.is_generator:
            context = copy_context()
            result = await self._workers.arun(
                lambda: context.run(_carry_stop, function, args, kwargs)
            )
        else:
            try:
                result = function(*args, **kwargs)
            except StopIteration as stop:
                raise CarriedStop(stop) from None
        if self._is_async and not self.is_generator:
            result = await result
        if type(result) is not self._guardable and not self.is_generator:
            if self._is_fallback and call.is_async and isinstance(result, Awaitable):
                result = await result
            require_guardable(function, result)
            self._guardable = type(result)
        if not (self._is_fallback or self.is_generator):
            call.progress.returned = True
        return result

    def stream(
        self, make_flow: Callable[[Call], Flow], deadline: Deadline | None = None
    ) -> Proceed:
        """A handler that emits the function's items. A deadline applies to each wait for one."""

        async def handler(call: Call) -> Any:
            return await (await self.open(call, deadline)).pump(make_flow(call))

        return handler

    async def open(self, call: Call, deadline: Deadline | None = None) -> Source:
        return self.source(call, await self.call(call), deadline)

    def source(self, call: Call, produced: Any, deadline: Deadline | None) -> Source:
        if not is_stream(produced):
            produced = iter([produced])  # a plain fallback for a stream
        return Source(
            call,
            produced,
            deadline,
            self._workers if call.is_async and call.origin.from_model else None,
        )


async def _recorded(call: Call, recorder: AttemptRecorder, run: Proceed) -> Any:
    if call.progress.batch is not None:
        await call.progress.batch.commit()  # a claim that does not hold is no attempt
    return await recorder.around(call, run)


def _carry_stop(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except StopIteration as stop:
        raise CarriedStop(stop) from None


def require_guardable(function: Any, result: Any) -> None:
    """Work that a function only hands back would happen after the guard has stopped looking."""
    kind = type(result)
    if kind in _ORDINARY:
        return
    if hasattr(kind, "__await__"):
        if inspect.iscoroutine(result):
            result.close()
        what, remedy = "an awaitable", "`async def {0}(...): return await ...`"
    elif kind.__name__.endswith("StreamManager"):
        what, remedy = "a stream manager", "`with ... as stream: yield from stream` in {0}"
    else:
        return
    name = name_of(function)
    raise ConfigError(
        f"{name} returned {what}, which would run outside the guard. Write {remedy.format(name)}."
    )
