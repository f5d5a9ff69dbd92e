"""Undoing writes, last first, and naming each one that is left as it is."""

import inspect
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, NamedTuple

from agentguard.engine.batch import batch_of
from agentguard.engine.call import CALL, Call
from agentguard.engine.check import name_of
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import resolve
from agentguard.engine.run import RUN
from agentguard.rules.actions.once import forget_actions
from agentguard.rules.grounding.calls import record_undone
from agentguard.runtime.failures import describe
from agentguard.runtime.signals import ATTEMPT

Undo = Callable[[Call, Any], Coroutine[Any, Any, Any]]

TRANSACTION: ContextVar[Any] = ContextVar("agentguard.transaction", default=None)


class Write(NamedTuple):
    call: Call
    undo: Undo | None
    result: Any = None
    is_certain: bool = True


class Rollback:
    """Its writes' runs stay open until it is over, so that their records are whole."""

    def __init__(self, writes: list[Write], error: BaseException | None) -> None:
        self.remaining = writes
        self._error = error
        self._runs = {write.call.run for write in writes}
        for run in self._runs:
            run.hold()

    async def run(self, is_async: bool) -> None:
        try:
            while self.remaining:
                await self._undo(self.remaining[-1], is_async)
                self.remaining.pop()
        finally:
            for write in reversed(self.remaining):
                left = f"{write.call.name} may not be undone, as the rollback was interrupted"
                self._name(write, "undo.skipped", left)
            self.remaining = []
            for run in self._runs:
                run.release()

    async def _undo(self, write: Write, is_async: bool) -> None:
        done = write.call
        if not write.is_certain:
            left = f"{done.name} was not undone, because its outcome is unknown"
            return self._name(write, "undo.skipped", left)
        if write.undo is None:
            left = f"{done.name} was not undone, because it has no undo"
            return self._name(write, "undo.skipped", left)
        try:
            if done.config.enforces("undo.done"):
                await _in_fresh_run(done, write.undo, write.result, is_async)
        except (KeyboardInterrupt, SystemExit, GeneratorExit):
            raise
        except BaseException as error:  # if it was cancelled, the others are still to be undone
            return self._name(write, "undo.failed", f"undoing {done.name} raised {describe(error)}")
        done.report("undo.done", f"{done.name} was undone", "repaired")
        return None

    def _name(self, write: Write, rule: str, left: str) -> None:
        write.call.report(rule, left)
        if self._error is not None:
            self._error.add_note(f"agentguard: {left}")


def undo_for(target: GuardedFunction) -> Undo | None:
    if (function := target.options.get("undo")) is None:
        return None
    parameters = target.parameters
    theirs = inspect.signature(function).parameters
    takes_result = "result" in theirs.keys() - parameters.declared.keys()
    probe = partial(function, result=None) if takes_result else function
    positional = parameters.positional_for(probe, f"the undo {name_of(function)}")

    async def undo(call: Call, result: Any) -> None:
        if call.run.executor is not None and not call.run.executor.runs_writes:
            return  # nothing was really done
        args, kwargs = parameters.unbind(call.arguments, call.origin.injected, positional)
        work = partial(function, *args, **kwargs, **({"result": result} if takes_result else {}))
        if call.is_async and call.origin.from_model and not target.kind.is_async:
            # In a thread, as the tool was.
            await resolve(call, await target.workers.arun(partial(copy_context().run, work)))
        else:
            await resolve(call, work())

    return undo


async def _in_fresh_run(done: Call, undo: Undo, result: Any, is_async: bool) -> None:
    """The run may have been ended by the very failure, and an undo may call guarded tools."""
    was = done.run
    run = was.config.new_run(was.config, was.session_id, was.principal, was.traceparent)
    call = Call(done.config, "tool", done.name, done.arguments, run, is_async)
    call.origin.injected, call.progress.key = done.origin.injected, f"undo-{done.idempotency_key}"
    call.origin.from_model = done.origin.from_model and done.is_async
    variables: list[ContextVar[Any]] = [RUN, CALL, ATTEMPT, TRANSACTION]
    tokens = [variable.set(call if variable is CALL else None) for variable in variables]
    try:
        with run:
            await undo(call, result)
    finally:
        for variable, token in zip(variables, tokens, strict=True):
            with suppress(ValueError):  # the garbage collector closed it, in some other context
                variable.reset(token)
    if forgetting := forget_actions(done):
        batch_of(call).defer(done.config.store, forgetting)
    record_undone(done, call)
    await batch_of(call).close()
