"""The time-out of one attempt, or of one wait for a stream's item."""

from collections.abc import Callable, Coroutine
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.middleware import Proceed, drive
from agentguard.errors import GuardTimeoutError
from agentguard.runtime.signals import ATTEMPT, Attempt
from agentguard.runtime.workers import MAX_ABANDONED, Workers

Work = Callable[[], Coroutine[Any, Any, Any]]


class Deadline:
    def __init__(self, seconds: float, workers: Workers) -> None:
        self.seconds = seconds
        self._workers = workers
        self._stubborn: set[Any] = set()
        """Cancelled tasks that have not ended yet."""

    def around(self, call: Call, proceed: Proceed) -> Coroutine[Any, Any, Any]:
        return self.run(call, lambda: proceed(call), copy_context())

    async def run(self, call: Call, work: Work, context: Context) -> Any:
        if not call.config.enforces(f"{call.layer}.timeout"):
            return await self._measure(call, work)
        self.require_room(call)
        if call.progress.batch is not None:
            await call.progress.batch.commit()
        if call.is_async:
            return await self._in_task(call, work, context)
        return self.on_thread(call, lambda: drive(work()), context)

    def require_room(self, call: Call) -> None:
        require_room(call, self._workers.abandoned + len(self._stubborn))

    def on_thread(self, call: Call, work: Callable[[], Any], context: Context) -> Any:
        attempt = _begin(call, context)
        job = self._workers.run(partial(context.run, work), self.seconds)
        if job.abandoned:
            attempt.abandoned = True
            raise timed_out(call, self.seconds)
        return job.result()

    async def _in_task(self, call: Call, work: Work, context: Context) -> Any:
        """A task of its own, so that work which resists cancellation cannot hold the caller."""
        import asyncio

        attempt = _begin(call, context)

        async def outcome() -> tuple[Any, BaseException | None]:
            try:
                return await work(), None
            except BaseException as error:  # a task would raise SystemExit from the loop itself
                return None, error

        task = asyncio.create_task(outcome(), context=context)
        try:
            await asyncio.wait([task], timeout=self.seconds)
        except asyncio.CancelledError:
            task.cancel()
            await asyncio.wait([task], timeout=self.seconds)
            raise
        finally:
            if not task.done():
                attempt.abandoned = True
                task.cancel()
                self._stubborn.add(task)
                task.add_done_callback(self._stubborn.discard)
        if not task.done():
            await asyncio.sleep(0)  # its finally blocks get a turn before the caller goes on
            raise timed_out(call, self.seconds)
        value, error = task.result()
        if error is not None:
            raise error
        return value

    async def _measure(self, call: Call, work: Work) -> Any:
        started = call.config.clock.now()
        try:
            return await work()
        finally:
            if call.config.clock.now() - started > self.seconds:
                call.fault(timed_out(call, self.seconds))


def require_room(call: Call, hanging: int) -> None:
    rule = f"{call.layer}.timeout"
    if hanging >= MAX_ABANDONED and not call.progress.emitted and call.config.enforces(rule):
        message = f"{call.name} was not run: {MAX_ABANDONED} earlier calls are still hanging"
        raise call.make_error(GuardTimeoutError, rule, message)


def _begin(call: Call, context: Context) -> Attempt:
    call.start()
    attempt = Attempt(ATTEMPT.get())
    context.run(ATTEMPT.set, attempt)
    return attempt


def timed_out(call: Call, seconds: float) -> GuardTimeoutError:
    message = f"{call.name} timed out after {seconds:g} s; its work may still be going on"
    return call.make_error(GuardTimeoutError, f"{call.layer}.timeout", message)
