"""A run that spans hooks which a framework calls in different contexts."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from agentguard.core.call import CALL
from agentguard.core.policy import Policy
from agentguard.core.run import RUN, Run
from agentguard.layers.runs import GuardedRun


class Request:
    """One invocation of an agent. It joins the run that the application opened, if there is one.

    As a ``with`` block it is the whole invocation. Otherwise each hook pays a ``visit``.
    """

    def __init__(self, policy: Policy, session_id: Any, traceparent: str | None = None) -> None:
        outer = RUN.get()
        self._open: GuardedRun | None = None
        self._lock = threading.Lock()
        if (
            outer is not None
            and outer.policy is policy
            and not outer.closed
            and (session_id is None or outer.session_id is not None)
        ):
            self.run: Run = outer
        else:
            self.run = self._open = GuardedRun(policy, session_id, traceparent=traceparent)
            self._open.open()

    @contextmanager
    def visit(self) -> Iterator[Run]:
        """Make this the current run. Never ``yield`` from a generator inside the block."""
        run = self.run
        if RUN.get() is run:
            yield run
            return
        run.hold()  # a hook that fails must not finish the run under those beside it
        token, observer = RUN.set(run), run.policy.observer
        caller = CALL.get()
        stale = CALL.set(None) if caller is not None and caller.run.closed else None
        handle = observer.run_visited(run)
        try:
            yield run
        finally:
            observer.visit_ended(handle)
            if stale is not None:
                CALL.reset(stale)
            RUN.reset(token)
            run.release()

    def close(self, error: BaseException | None = None) -> None:
        """Only the first call counts. Limits still hold for any hook that comes after it."""
        with self._lock:
            run, self._open = self._open, None
        if run is not None:
            run.close(error)

    def __enter__(self) -> Run:
        self._whole = self.visit()
        return self._whole.__enter__()

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        try:
            self._whole.__exit__(None, None, None)
        finally:
            self.close(error)
