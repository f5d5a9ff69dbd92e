"""The end of every chain: calling the user's function, whichever kind it is."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from contextvars import copy_context
from typing import Any, NamedTuple

from agentguard.core.call import Call
from agentguard.core.chain import Proceed
from agentguard.core.errors import ConfigError
from agentguard.core.parameters import Parameters
from agentguard.core.signals import CarriedStop
from agentguard.core.streaming import ConsumerSignal, emit, hand_over, is_stream
from agentguard.core.verdicts import name_of
from agentguard.core.workers import Workers
from agentguard.resilience.timeout import Deadline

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


class Flow:
    """Stands between a stream and its consumer. It returns the items to hand on now."""

    async def feed(self, item: Any) -> Iterable[Any]:
        return [item]

    async def end(self) -> Iterable[Any]:
        return ()

    def close(self) -> None:
        """Called however the stream ends."""


class Body:
    """Calls a function with a call's arguments.

    ``workers`` keep a sync function off the event loop. A ``fallback`` is always itself, where the
    guarded function may be reached through other decorators (``call.function``).
    """

    def __init__(
        self,
        function: Callable[..., Any],
        parameters: Parameters,
        workers: Workers | None,
        *,
        fallback: bool = False,
    ) -> None:
        self._function = function
        self._unbind = parameters.unbind
        self._is_async, self.is_generator = kind_of(function)
        self._workers = None if self._is_async else workers
        self._is_fallback = fallback
        # Any other callable may be a decorator that looks for its arguments where they were put.
        self._takes_keywords = function if parameters.all_by_keyword and not fallback else None
        self._guardable: type | None = None
        if fallback:
            self._positional = parameters.positional_for(
                function, f"the fallback {name_of(function)}"
            )

    async def call(self, call: Call) -> Any:
        if self._is_fallback:
            function, positional = self._function, self._positional
        else:
            function, positional = call.function or self._function, call.positional
        if call.ledger is not None and call.ledger.pending:
            await call.ledger.commit()
        call.start()
        args: Any = ()
        kwargs = call.arguments
        if function is not self._takes_keywords:
            args, kwargs = self._unbind(kwargs, call.injected, positional)
        elif call.injected:
            kwargs = kwargs | call.injected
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
            if type(result) not in _ORDINARY:
                _require_guardable(call, function, result)
            self._guardable = type(result)
        if not (self._is_fallback or self.is_generator):
            call.returned = True
        return result

    def stream(
        self, make_flow: Callable[[Call], Flow], deadline: Deadline | None = None
    ) -> Proceed:
        """A handler that emits the function's items. A deadline applies to each wait for one."""

        async def handler(call: Call) -> Any:
            return await (await self.open(call, deadline)).pump(make_flow(call))

        return handler

    async def open(self, call: Call, deadline: Deadline | None = None) -> "Source":
        return self.source(call, await self.call(call), deadline)

    def source(self, call: Call, produced: Any, deadline: Deadline | None) -> "Source":
        if not is_stream(produced):
            produced = iter([produced])  # a plain fallback for a stream
        return Source(
            call, produced, deadline, self._workers if call.is_async and call.dispatched else None
        )


class Source:
    """A sync or async iterator behind one async interface, closed on the way out."""

    def __init__(
        self, call: Call, iterator: Any, deadline: Deadline | None, workers: Workers | None
    ) -> None:
        self._call, self._iterator = call, iterator
        self._is_async = hasattr(iterator, "__anext__")
        self._deadline, self._workers = deadline, workers
        self._context = copy_context()
        self.returned: Any = None

    async def __aenter__(self) -> "Source":
        return self

    async def __aexit__(self, *_: object) -> None:
        iterator = self._iterator
        if getattr(iterator, "gi_running", False) or getattr(iterator, "ag_running", False):
            return  # it timed out in mid-step, and is closed when that step lets go of it
        if self._is_async:
            close = getattr(iterator, "aclose", None) or getattr(iterator, "close", None)
            if close is not None and isinstance(closing := close(), Awaitable):
                await closing
        elif hasattr(iterator, "close"):
            if self._deadline or self._workers:
                with suppress(RuntimeError):  # a step that timed out still has the context
                    self._context.run(iterator.close)
            else:
                iterator.close()

    async def pump(self, flow: Flow, *, announce: bool = False) -> Any:
        """Emit the items, through ``flow``. With ``announce``, the caller is still waiting."""
        call, sent = self._call, None
        thrown: BaseException | None = None
        try:
            async with self:
                if announce:
                    await hand_over(call, self._iterator)
                while (item := await self.advance(sent, thrown)) is not self:
                    sent = thrown = None
                    try:
                        for ready in await flow.feed(item):
                            sent = await emit(call, ready)
                    except ConsumerSignal as signal:
                        if isinstance(thrown := signal.error, GeneratorExit):
                            raise
            for ready in await flow.end():
                await emit(call, ready)
        finally:
            flow.close()
        return self.returned

    async def advance(self, sent: Any = None, thrown: BaseException | None = None) -> Any:
        """The next item, or this source itself at the end."""
        try:
            if self._deadline is None:
                return await self._step(sent, thrown)
            return await self._deadline.run(
                self._call, lambda: self._step(sent, thrown), self._context
            )
        except BaseException as error:
            if error is thrown:
                raise ConsumerSignal(error) from None
            raise

    async def _step(self, sent: Any, thrown: BaseException | None) -> Any:
        iterator = self._iterator
        if thrown is not None and not hasattr(iterator, "athrow" if self._is_async else "throw"):
            raise thrown
        if not self._is_async:
            if self._workers is None:
                return self._step_sync(sent, thrown)
            context = self._context.copy() if self._deadline else self._context
            return await self._workers.arun(lambda: context.run(self._step_sync, sent, thrown))
        try:
            if thrown is not None:
                return await iterator.athrow(thrown)
            return await (anext(iterator) if sent is None else iterator.asend(sent))
        except StopAsyncIteration:
            return self

    def _step_sync(self, sent: Any, thrown: BaseException | None) -> Any:
        try:
            if thrown is not None:
                return self._iterator.throw(thrown)
            return next(self._iterator) if sent is None else self._iterator.send(sent)
        except StopIteration as stop:
            self.returned = stop.value
            return self


def _carry_stop(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except StopIteration as stop:
        raise CarriedStop(stop) from None


def _require_guardable(call: Call, function: Any, result: Any) -> None:
    """Work that a function only hands back would happen after the guard has stopped looking."""
    kind = type(result)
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
