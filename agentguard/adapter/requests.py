"""A run that spans hooks which a framework calls in different contexts."""

from contextlib import suppress
from typing import Any

from agentguard.engine.call import CALL
from agentguard.engine.config import GuardConfig
from agentguard.engine.run import RUN, Run
from agentguard.layers.runs import GuardedRun


class Request:
    """One invocation of an agent. It joins the run that the application opened, if there is one.

    As a ``with`` block it is the whole invocation. Otherwise each hook pays a ``visit``.
    """

    def __init__(
        self, config: GuardConfig, session_id: Any, traceparent: str | None = None
    ) -> None:
        outer = RUN.get()
        self._open: list[GuardedRun] = []
        """Its own run until that is closed. A finaliser can pop it with no lock."""
        if (
            outer is not None
            and outer.config is config
            and not outer.closed
            and (session_id is None or outer.session_id is not None)
        ):
            self.run: Run = outer
        else:
            self.run = own = GuardedRun(config, session_id, traceparent=traceparent)
            own.open()
            self._open.append(own)

    def visit(self) -> "Visit":
        """Make this the current run. Never ``yield`` from a generator inside the block."""
        return Visit(self.run)

    def close(self, error: BaseException | None = None) -> None:
        """Only the first call counts. Limits still hold for any hook that comes after it."""
        try:
            run = self._open.pop()
        except IndexError:
            return
        run.close(error)

    def __enter__(self) -> Run:
        self._whole = self.visit()
        return self._whole.__enter__()

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        try:
            self._whole.__exit__(None, None, None)
        finally:
            self.close(error)


class Visit:
    __slots__ = ("_handle", "_run", "_stale", "_token")

    def __init__(self, run: Run) -> None:
        self._run = run

    def __enter__(self) -> Run:
        run, self._token = self._run, None
        if RUN.get() is not run:
            run.hold()  # a hook that fails must not finish the run under those beside it
            self._token, caller = RUN.set(run), CALL.get()
            self._stale = CALL.set(None) if caller is not None and caller.run.closed else None
            self._handle = run.config.observer.run_visited(run) if run.observed else None
        return run

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if self._token is not None:
            with suppress(ValueError):  # the garbage collector closed it, in some other context
                RUN.reset(self._token)
                if self._stale is not None:
                    CALL.reset(self._stale)
                if self._handle is not None:
                    self._run.config.observer.visit_ended(self._handle)
            self._run.release()
