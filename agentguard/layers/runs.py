"""Opening a run, and carrying one call through it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from agentguard.engine.call import CALL, Call
from agentguard.engine.config import GuardConfig, Watcher
from agentguard.engine.middleware import Proceed
from agentguard.engine.run import Run, Step, StepOutcome
from agentguard.errors import ApprovalRequired, GuardError, Refuse
from agentguard.principal import Principal
from agentguard.providers.usage import Tokens
from agentguard.rules.budgets.allowance import warn_if_unmetered
from agentguard.rules.contracts.inputs import check_session, session_id_of
from agentguard.runtime.abandonment import raise_if_abandoned
from agentguard.runtime.failures import is_failure
from agentguard.runtime.finalizers import when_safe

if TYPE_CHECKING:
    from agentguard.rules.contracts.states import Watch

Watchers = Sequence[tuple[Watcher, object]]
"""Each with its handle, innermost first."""


class GuardedRun(Run):
    """A run with the checks that belong to it as a whole."""

    def __init__(
        self,
        config: GuardConfig,
        session_id: Any = None,
        principal: Principal | None = None,
        traceparent: str | None = None,
        watch: Watch | None = None,
    ) -> None:
        super().__init__(config, session_id_of(session_id), principal, traceparent)
        self._bad_session = session_id if self.session_id is None else None
        self._watch = watch

    def _charge(self, tokens: Tokens, model: str | None, cost: float | None) -> None:
        call = CALL.get()
        if call is None or call.run is not self or call.layer != "decision":
            call = Call(self.config, "decision", self.config.name, {}, self)
            call.open_batch().close_now()  # no call's end will send the charge
        self.config.charge(call, model, tokens, cost)

    def open(self) -> None:
        """Start a run that no ``with`` block can span. It is current nowhere, until ``close``."""
        self.__enter__()
        self.hold()
        super().__exit__(None, None, None)

    def close(self, error: BaseException | None) -> None:
        self._exit_error = error
        warn_if_unmetered(self)
        self.release()

    def __enter__(self) -> GuardedRun:
        self._before = self._watch.snapshot() if self._watch else {}
        super().__enter__()
        if self._bad_session is not None:
            try:
                check_session(
                    Call(self.config, "input", self.config.name, {}, self), self._bad_session
                )
            except GuardError as error:
                super().__exit__(type(error), error, None)
                raise
        return self

    def __exit__(self, type_: object, error: BaseException | None, traceback: object) -> None:
        try:
            warn_if_unmetered(self)
            if self._watch is not None:
                call = Call(self.config, "state", self.config.name, {}, self)
                self._watch.compare(call, self._before, failing=error is not None)
        except GuardError as changed:
            error = changed
            raise
        finally:
            super().__exit__(type_, error, traceback)


async def execute(
    call: Call, handler: Proceed, under_way: tuple[float, Watchers] | None = None
) -> Any:
    """For a call that is ``under_way``, give when it began and who was told."""
    run, clock = call.run, call.config.clock
    if under_way is None:
        if run.error is not None or run.eventful:
            run.raise_if_ended()
        if call.parent is not None:
            raise_if_abandoned()
        is_watched = run.observed or run.executor or run.audits or call.config.audit
        watchers: Watchers = ()
        if is_watched:
            if (audit := call.config.audit or run.config.audit) is not None and audit.is_behind:
                await audit.wait_for_room(is_async=call.is_async)
            watchers = tell_of_start(call)
        started = clock.now()
    else:
        started, watchers = under_way
    token = CALL.set(call)
    result = failure = None
    try:
        try:
            result = await handler(call)
        except BaseException as error:
            if call.batch is not None:
                await call.batch.close(error)
            raise
        if call.batch is not None:
            await call.batch.close()
        return result
    except BaseException as error:
        failure = error
        if isinstance(error, GuardError) and not error.recorded:
            call.settle(error, "blocked")  # a middleware's own
        raise
    finally:
        outcome = call.outcome or ("ok" if failure is None else _outcome(call, failure))
        took = clock.now() - started
        step = Step(call.layer, call.name, outcome, took, call.attempt, call.approved_by)
        for each in run.lineage:
            each.add_step(step)
        for watcher, handle in watchers:
            when_safe(watcher.call_finished, call, handle, step, result, failure)
        if call.holds_run:
            run.release()
        failure = None  # its traceback holds this frame
        try:  # noqa: SIM105 - suppress() is slow for this path
            CALL.reset(token)
        except ValueError:  # the garbage collector closed a coroutine, in some other context
            pass


def tell_of_start(call: Call) -> Watchers:
    run = call.run
    told: list[tuple[Watcher, object]] = []
    audit = call.config.audit or run.config.audit
    for watcher in (run.executor, audit, run.config.observer if run.observed else None):
        if watcher is not None:
            told.insert(0, (watcher, watcher.call_started(call)))
    return told


async def execute_in_own_run(call: Call, handler: Proceed) -> Any:
    with call.run:
        return await execute(call, handler)


async def settle_failure(call: Call, proceed: Proceed) -> Any:
    """Record a failure that no inner stage healed."""
    try:
        return await proceed(call)
    except Exception as error:
        record_failure(call, error)
        raise


def record_failure(call: Call, error: Exception) -> None:
    if not is_failure(error) or error is call.settled:
        return
    if isinstance(error, GuardError):
        if not error.recorded:
            call.settle(error, "blocked")
    elif call.layer in ("tool", "decision"):
        call.settle(error, "blocked" if isinstance(error, Refuse) else "warned")


def _outcome(call: Call, error: BaseException) -> StepOutcome:
    if not is_failure(error):
        return "interrupted"
    if isinstance(error, ApprovalRequired):
        return "waiting"
    return "failed" if call.started and not isinstance(error, Refuse) else "refused"
