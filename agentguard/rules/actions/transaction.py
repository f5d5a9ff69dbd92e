"""A block of writes that are undone, last first, if the block fails."""

from __future__ import annotations

import itertools
from collections.abc import Coroutine
from contextlib import suppress
from contextvars import copy_context
from typing import Any, Self

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Proceed, drive
from agentguard.engine.rule import Rule
from agentguard.engine.run import RUN
from agentguard.errors import ApprovalRequired, ConfigError, Refuse
from agentguard.rules.actions.once import adopt_actions
from agentguard.rules.actions.undo import TRANSACTION, Rollback, Write, undo_for
from agentguard.runtime.eventloop import is_cancelled, running_loop, start_shielded, wait_briefly
from agentguard.runtime.finalizers import in_finalizer, when_safe
from agentguard.runtime.signals import is_control_flow
from agentguard.runtime.workers import start_thread


class Transaction:
    """Made by ``guard.transaction()``, for ``with`` or ``async with``."""

    def __init__(self) -> None:
        self.under_way: dict[Call, list[int]] = {}
        """Each call that has not ended, with the numbers of the writes made inside it."""
        self.failed = False
        self._writes: dict[int, Write] = {}
        self._numbers = itertools.count()
        self._loop: Any = None
        self._inner_rollbacks: list[Any] = []
        """Of blocks inside this one, those that were left before their rollback was over."""

    def __enter__(self) -> Self:
        if RUN.get() is None:
            raise ConfigError("A transaction belongs to a run. Open it inside `with guard.run():`.")
        self._context = copy_context()
        self._outer: Transaction | None = TRANSACTION.get()
        self._token = TRANSACTION.set(self)
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        drive(self._leave(error, is_async=False))

    async def __aenter__(self) -> Self:
        self._loop = running_loop()
        return self.__enter__()

    async def __aexit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        await self._leave(error, is_async=True)

    async def add(self, write: Write, is_async: bool, error: BaseException | None = None) -> None:
        if self.failed:  # the block failed while this was running beside it
            await self._roll_back(Rollback([write], None), is_async, error)
            return
        self._writes[number := next(self._numbers)] = write
        for outer in write.call.enclosing():
            self.under_way.get(outer, []).append(number)

    def take(self, numbers: list[int]) -> list[Write]:
        return [write for number in numbers if (write := self._writes.pop(number, None))]

    async def _leave(self, error: BaseException | None, *, is_async: bool) -> None:
        with suppress(ValueError):  # left in another context
            TRANSACTION.reset(self._token)
        # A framework's signal pauses the work. Cancellation and Ctrl-C end it half done.
        if error is None or (isinstance(error, Exception) and is_control_flow(error)):
            if self._outer is not None:
                self._outer._inner_rollbacks += self._inner_rollbacks
                for write in self.take([*self._writes]):
                    await self._outer.add(write, is_async)
            return
        self.failed = True
        for call in list(self.under_way):
            error.add_note(
                f"agentguard: {call.name} is still running, and is undone if it succeeds"
            )
        await self._roll_back(Rollback(self.take([*self._writes]), error), is_async, error)

    async def _roll_back(
        self, rollback: Rollback, is_async: bool, error: BaseException | None
    ) -> None:
        if in_finalizer():
            when_safe(self._roll_back_elsewhere, rollback)
        elif is_async and running_loop() and (rollback.remaining or self._inner_rollbacks):
            await self._roll_back_shielded(rollback, error)
        else:
            await rollback.run(is_async)

    async def _roll_back_shielded(self, rollback: Rollback, error: BaseException | None) -> None:
        """In a task of its own, which goes on if the caller runs out of time."""
        import asyncio

        has_waited = any(not task.done() for task in self._inner_rollbacks)
        task = start_shielded(self._after_inner(rollback))
        late = error if error is not None and is_cancelled(error) else None
        try:
            if late is None:
                await asyncio.shield(task)
        except asyncio.CancelledError as cancellation:
            late = cancellation
            raise
        finally:
            if late is not None and not has_waited:
                await wait_briefly(task)
            if late is not None and not task.done():
                for write in reversed(rollback.remaining):
                    late.add_note(f"agentguard: {write.call.name} is still to be undone")
                if self._outer is not None:
                    self._outer._inner_rollbacks.append(task)

    async def _after_inner(self, rollback: Rollback) -> None:
        import asyncio

        if self._inner_rollbacks:
            with suppress(asyncio.CancelledError):
                await asyncio.wait(self._inner_rollbacks)
        await rollback.run(is_async=True)

    def _roll_back_elsewhere(self, rollback: Rollback) -> None:
        """The block was dropped, so there is no caller to do it."""
        context = self._context.copy()
        if self._loop is not None and self._loop.is_running():
            work = self._after_inner(rollback)
            self._loop.call_soon_threadsafe(start_shielded, work, context=context)
        else:

            def undo_all() -> None:
                context.run(drive, rollback.run(is_async=False))

            if not start_thread(undo_all, "agentguard-undo"):
                undo_all()


class JoinTransaction(Rule):
    ids = ("undo.done", "undo.failed", "undo.skipped")
    needs = "function"

    def __init__(self, target: GuardedFunction) -> None:
        self.applies, self._undo = target.effect != "read", undo_for(target)

    def around(self, call: Call, proceed: Proceed) -> Coroutine[Any, Any, Any]:
        transaction = TRANSACTION.get()
        return proceed(call) if transaction is None else self._within(transaction, call, proceed)

    async def _within(self, transaction: Transaction, call: Call, proceed: Proceed) -> Any:
        inside = transaction.under_way[call] = []
        try:
            result = await proceed(call)
        except BaseException as error:
            if call.progress.started and not isinstance(error, Refuse | ApprovalRequired):
                await transaction.add(Write(call, self._undo, is_certain=False), False, error)
            raise
        finally:
            transaction.under_way.pop(call, None)
        if self._undo is not None:  # it answers for the writes made inside this one too
            adopt_actions(call, (write.call for write in transaction.take(inside)))
        await transaction.add(Write(call, self._undo, result), call.is_async)
        return result
