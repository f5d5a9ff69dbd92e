"""Opening a run, and carrying one call through it."""

from typing import Any

from agentguard.contracts.inputs import check_session, session_id_of
from agentguard.contracts.states import Watch
from agentguard.core.abandonment import raise_if_abandoned
from agentguard.core.call import CALL, Call
from agentguard.core.chain import Proceed
from agentguard.core.errors import ApprovalRequired, GuardError, Refuse
from agentguard.core.failures import is_failure
from agentguard.core.policy import Policy
from agentguard.core.principal import Principal
from agentguard.core.run import MAX_RECORDS, Outcome, Run, Step
from agentguard.core.usage import Tokens
from agentguard.limits.allowance import warn_if_unmetered


class GuardedRun(Run):
    """A run with the checks that belong to it as a whole."""

    def __init__(
        self,
        policy: Policy,
        session_id: Any = None,
        principal: Principal | None = None,
        traceparent: str | None = None,
        watch: Watch | None = None,
    ) -> None:
        super().__init__(policy, session_id_of(session_id), principal, traceparent)
        self._bad_session = session_id if self.session_id is None else None
        self._watch = watch

    def _charge(self, tokens: Tokens, model: str | None, cost: float | None) -> None:
        call = CALL.get()
        if call is None or call.run is not self or call.layer != "decision":
            call = Call(self.policy, "decision", self.policy.name, {}, self)
            call.open_ledger().close_now()  # no call's end will send the charge
        self.policy.charge(call, model, tokens, cost)

    def open(self) -> None:
        """Start a run that no ``with`` block can span. It is current nowhere, until ``close``."""
        self.__enter__()
        self.hold()
        super().__exit__(None, None, None)

    def close(self, error: BaseException | None) -> None:
        self._exit_error = error
        warn_if_unmetered(self)
        self.release()

    def __enter__(self) -> "GuardedRun":
        self._before = self._watch.picture() if self._watch else {}
        super().__enter__()
        if self._bad_session is not None:
            try:
                check_session(
                    Call(self.policy, "input", self.policy.name, {}, self), self._bad_session
                )
            except GuardError as error:
                super().__exit__(type(error), error, None)
                raise
        return self

    def __exit__(self, type_: object, error: BaseException | None, traceback: object) -> None:
        try:
            warn_if_unmetered(self)
            if self._watch is not None:
                call = Call(self.policy, "state", self.policy.name, {}, self)
                self._watch.compare(call, self._before, failing=error is not None)
        except GuardError as changed:
            error = changed
            raise
        finally:
            super().__exit__(type_, error, traceback)


async def execute(call: Call, handler: Proceed) -> Any:
    run = call.run
    if run.error is not None or len(run.lineage) > 1:
        run.raise_if_ended()
    if call.parent is not None:
        raise_if_abandoned()
    harness = run.harness
    watched = None if harness is None else harness.call_started(call)
    if (audit := call.policy.audit or run.policy.audit) is not None:
        audit.call_started(call)
    token = CALL.set(call)
    handle = run.policy.observer.call_started(call) if run.observed else None
    now = call.policy.clock.now
    started, result, failure = now(), None, None
    try:
        try:
            result = await handler(call)
            return result
        except GeneratorExit:  # the coroutine is being collected, and may not wait
            if call.ledger is not None:
                call.ledger.close_now()
            raise
        finally:
            if call.ledger is not None:
                await call.ledger.close()
    except BaseException as error:
        failure = error
        if isinstance(error, GuardError) and not error.recorded:
            call.settle(error, "blocked")  # a middleware's own
        raise
    finally:
        outcome = call.outcome or ("ok" if failure is None else _outcome(call, failure))
        step = Step(call.layer, call.name, outcome, now() - started, call.attempt, call.approved_by)
        for each in run.lineage:
            each.steps.append(step)
            if len(each.steps) > MAX_RECORDS:
                each.trim(each.steps)
        if run.observed:
            run.policy.observer.call_finished(call, handle, step, result, failure)
        if harness is not None:
            harness.call_finished(call, watched, step, result, failure)
        if audit is not None:
            audit.call_finished(call, step, result, failure)
        failure = None  # its traceback holds this frame
        try:  # noqa: SIM105 - suppress() is slow for this path
            CALL.reset(token)
        except ValueError:  # the garbage collector closed a coroutine, in some other context
            pass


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


def _outcome(call: Call, error: BaseException) -> Outcome:
    if not is_failure(error):
        return "interrupted"
    if isinstance(error, ApprovalRequired):
        return "waiting"
    return "failed" if call.started and not isinstance(error, Refuse) else "refused"
