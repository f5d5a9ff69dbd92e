"""Opening a run."""

from __future__ import annotations

from typing import Any

from agentguard.engine.batch import batch_of
from agentguard.engine.call import CALL, Call
from agentguard.engine.check import Check
from agentguard.engine.config import GuardConfig
from agentguard.engine.function import GuardedFunction
from agentguard.engine.run import Run
from agentguard.errors import GuardError
from agentguard.principal import Principal
from agentguard.providers.replies import Reply
from agentguard.providers.usage import Tokens
from agentguard.rules.budgets.allowance import warn_if_unmetered
from agentguard.rules.budgets.prices import charge
from agentguard.rules.contracts.inputs import check_session, session_id_of
from agentguard.rules.contracts.states import Watch
from agentguard.rules.window.pins import pin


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

    def pin(self, text: str) -> None:
        pin(self, text)

    def charge(
        self,
        call: Any,
        model: str | None,
        tokens: Tokens,
        cost: float | None,
        reply: Reply | None = None,
    ) -> None:
        if call is None:
            call = CALL.get()
            if call is None or call.run is not self or call.layer != "decision":
                call = Call(self.config, "decision", self.config.name, {}, self)
                batch_of(call).close_now()  # no call's end will send the charge
        charge(call, model, tokens, cost, reply)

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


class EntryPoint(GuardedFunction):
    """An input or output function, which takes a run's session from its ``session_id``."""

    own_checks: tuple[Check, ...]

    def run_for(self, arguments: dict[str, Any], current: Run | None) -> Run:
        """Another guard's agent, or another session, is a request of its own."""
        if "session_id" in arguments or "session_id" not in self.parameters.declared:
            session = session_id_of(arguments.get("session_id"))
        else:
            session = session_id_of(self.parameters.default("session_id"))
        is_usable = current is not None and current.config is self.config and not current.closed
        if current is not None and is_usable and session in (None, current.session_id):
            return current
        return GuardedRun(self.config, session)
