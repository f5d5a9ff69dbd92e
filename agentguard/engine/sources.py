"""Reading a function's stream, and handing its items on."""

from collections.abc import Awaitable, Iterable, Sequence
from contextlib import suppress
from contextvars import copy_context
from typing import Any, NamedTuple

from agentguard.engine.call import Call
from agentguard.engine.deadlines import Deadline
from agentguard.engine.streaming import ConsumerSignal, emit, hand_over, is_read_async
from agentguard.runtime.workers import Workers


class Flow:
    """Stands between a stream and its consumer. It returns the items to hand on now."""

    async def feed(self, item: Any) -> Iterable[Any]:
        return [item]

    async def end(self) -> Iterable[Any]:
        return ()

    def close(self) -> None:
        """Called however the stream ends."""


class EndedStream(NamedTuple):
    """What a stream's attempt gives, so that the rules around it can judge the whole."""

    held: Sequence[Any]
    """The items that have not been handed on."""
    returned: Any

    async def release(self, call: Call) -> Any:
        for item in self.held:
            await emit(call, item)
        return self.returned


class Holding(Flow):
    """Hands nothing on, and keeps what another flow would have."""

    def __init__(self, flow: Flow, held: list[Any]) -> None:
        self._flow, self._held = flow, held

    async def feed(self, item: Any) -> Iterable[Any]:
        self._held += await self._flow.feed(item)
        return ()

    async def end(self) -> Iterable[Any]:
        self._held += await self._flow.end()
        return ()

    def close(self) -> None:
        self._flow.close()


class Source:
    """A sync or async iterator behind one async interface, closed on the way out."""

    def __init__(
        self, call: Call, iterator: Any, deadline: Deadline | None, workers: Workers | None
    ) -> None:
        self._call, self._iterator = call, iterator
        self._is_async = is_read_async(call, iterator)
        self._deadline, self._workers = deadline, workers
        self._context = copy_context()
        self.returned: Any = None

    async def __aenter__(self) -> "Source":
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        iterator = self._iterator
        if getattr(iterator, "gi_running", False) or getattr(iterator, "ag_running", False):
            return  # it timed out in mid-step, and is closed when that step lets go of it
        if self._is_async:
            if isinstance(error, GeneratorExit):
                return  # nothing can be awaited; the event loop closes a generator that is dropped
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
