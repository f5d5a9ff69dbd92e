"""A block of writes that are undone, last first, if the block fails."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

from agentguard.actions.once import PREFIX
from agentguard.core.abandonment import ATTEMPT
from agentguard.core.call import CALL, Call
from agentguard.core.chain import Middleware, Proceed, drive
from agentguard.core.errors import ApprovalRequired, ConfigError, Refuse
from agentguard.core.failures import describe
from agentguard.core.run import RUN, Run
from agentguard.core.signals import is_control_flow
from agentguard.core.store import Delete

Undo = Callable[[Call, Any], Coroutine[Any, Any, Any]]

_OPEN: ContextVar[Transaction | None] = ContextVar("agentguard.transaction", default=None)


class _Write(NamedTuple):
    call: Call
    undo: Undo | None
    result: Any = None
    is_certain: bool = True


class Transaction:
    """Made by ``guard.transaction()``, for ``with`` or ``async with``."""

    def __init__(self) -> None:
        self.writes: list[_Write] = []
        self.under_way: set[Call] = set()
        self.failed = False

    def __enter__(self) -> Self:
        if (run := RUN.get()) is None:
            raise ConfigError("A transaction belongs to a run. Open it inside `with guard.run():`.")
        run.eventful = True
        self._outer, self._token = _OPEN.get(), _OPEN.set(self)
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        drive(self._leave(error, is_async=False))

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        await self._leave(error, is_async=True)

    async def _leave(self, error: BaseException | None, *, is_async: bool) -> None:
        with suppress(ValueError):  # left in another context
            _OPEN.reset(self._token)
        writes, self.writes = self.writes, []
        # A framework's signal pauses the work. Cancellation and Ctrl-C end it half done.
        if error is None or (isinstance(error, Exception) and is_control_flow(error)):
            if self._outer is not None:
                self._outer.writes += writes
            return
        self.failed = True
        for call in list(self.under_way):
            error.add_note(
                f"agentguard: {call.name} is still running, and is undone if it succeeds"
            )
        for write in reversed(writes):
            if (left := await _undo(write, is_async)) is not None:
                error.add_note(f"agentguard: {left}")


def transaction_stage(undo: Undo | None, *, changes: bool) -> Middleware:
    async def stage(call: Call, proceed: Proceed) -> Any:
        if not changes or (transaction := _OPEN.get()) is None:
            return await proceed(call)
        transaction.under_way.add(call)
        try:
            result = await proceed(call)
        except BaseException as error:
            if call.started and not isinstance(error, Refuse | ApprovalRequired):
                await _add(transaction, _Write(call, undo, is_certain=False))
            raise
        finally:
            transaction.under_way.discard(call)
        if undo is not None:  # it answers for the writes made inside this one too
            for inner in [each for each in transaction.writes if call in each.call.enclosing()]:
                transaction.writes.remove(inner)
                call.remembered_as += inner.call.remembered_as
        await _add(transaction, _Write(call, undo, result))
        return result

    return stage


async def _add(transaction: Transaction, write: _Write) -> None:
    if transaction.failed:  # the block failed while this was running beside it
        await _undo(write, write.call.is_async)
    else:
        transaction.writes.append(write)


async def _undo(write: _Write, is_async: bool) -> str | None:
    """Returns what is left wrong, if anything."""
    done = write.call
    rule, left = "undo.skipped", None
    if not write.is_certain:
        left = f"{done.name} was not undone, because its outcome is unknown"
    elif write.undo is None:
        left = f"{done.name} was not undone, because it has no undo"
    elif done.policy.enforces("undo.done"):
        try:
            await _in_fresh_run(done, write.undo, write.result, is_async)
        except Exception as error:
            rule, left = "undo.failed", f"undoing {done.name} raised {describe(error)}"
    if left is None:
        done.report("undo.done", f"{done.name} was undone", "repaired")
    else:
        done.report(rule, left)
    return left


async def _in_fresh_run(done: Call, undo: Undo, result: Any, is_async: bool) -> None:
    """The run may have been ended by the very failure, and an undo may call guarded tools."""
    run = Run(done.run.policy, done.run.session_id, done.run.principal, done.run.traceparent)
    call = Call(done.policy, "tool", done.name, done.arguments, run, is_async)
    call.injected, call.action = done.injected, f"undo-{done.idempotency_key}"
    variables: list[ContextVar[Any]] = [RUN, CALL, ATTEMPT, _OPEN]
    tokens = [variable.set(call if variable is CALL else None) for variable in variables]
    try:
        with run:
            await undo(call, result)
    finally:
        for variable, token in zip(variables, tokens, strict=True):
            variable.reset(token)
    if done.remembered_as:  # so that the action can be taken again
        done.undone = True
        ledger = call.open_ledger()
        ledger.defer(done.policy.store, [Delete(PREFIX + action) for action in done.remembered_as])
        await ledger.close()
