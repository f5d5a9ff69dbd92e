"""One invocation of an agent: its run, which spans hooks, and what it keeps over a pause."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any, TypeVar

from agentguard.engine.call import CALL
from agentguard.engine.config import GuardConfig
from agentguard.engine.run import RUN, Run
from agentguard.layers.runs import GuardedRun
from agentguard.principal import Principal
from agentguard.runtime.finalizers import on_drop
from agentguard.stores.base import Get, Put, digest

T = TypeVar("T")


def open_run_of(config: GuardConfig) -> Run | None:
    run = RUN.get()
    return run if run is not None and run.config is config and not run.closed else None


class Request:
    """One invocation of an agent. It joins the run that the application opened, if there is one.

    As a ``with`` block it is the whole invocation. Where no block can span the hooks, each hook
    runs inside ``visit()``, and the last calls ``close()``.
    """

    def __init__(
        self,
        config: GuardConfig,
        session_id: Any,
        principal: Principal | None,
        traceparent: str | None,
    ) -> None:
        outer = open_run_of(config)
        self._finalizer: Any = None
        self._open: list[GuardedRun] = []
        """Its own run until that is closed. A finaliser can pop it with no lock."""
        if (
            outer is not None
            and (session_id is None or outer.session_id is not None)
            and principal in (None, outer.principal)
        ):
            self.run: Run = outer
            """The run that the invocation is part of."""
        else:
            self.run = own = GuardedRun(config, session_id, principal, traceparent)
            own.open()
            self._open.append(own)

    @property
    def ended(self) -> bool:
        """Whether a rule has ended the run, so that every further call in it raises."""
        return self.run.ended

    def visit(self, *, close_on_error: bool = False) -> AbstractContextManager[Run]:
        """Make this the current run. Never ``yield`` from a generator inside the block.

        ``close_on_error`` is for a framework that tells no hook when an invocation fails.
        """
        return _Visit(self.run, self.close if close_on_error else None)

    def close_with(self, owner: object) -> None:
        """Close the request when Python frees ``owner``, if nothing has closed it by then."""
        if self._open:
            self._finalizer = on_drop(owner, self.close)

    def close(self, error: BaseException | None = None) -> None:
        """End the invocation. Only the first call counts, and limits still hold for later hooks."""
        try:
            run = self._open.pop()
        except IndexError:
            return
        if self._finalizer is not None:
            self._finalizer.detach()
        run.close(error)

    def __enter__(self) -> Run:
        self._whole = self.visit()
        return self._whole.__enter__()

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        try:
            self._whole.__exit__(None, None, None)
        finally:
            self.close(error)


class _Visit:
    __slots__ = ("_handle", "_on_error", "_run", "_stale", "_token")

    def __init__(self, run: Run, on_error: Callable[[BaseException], None] | None) -> None:
        self._run, self._on_error = run, on_error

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
        if error is not None and self._on_error is not None:
            self._on_error(error)


class PauseRecord:
    """Text in the guard's store that outlasts a pause. It expires with the ``session_ttl``."""

    def __init__(self, config: GuardConfig, names: tuple[Any, ...]) -> None:
        self._config, self._key = config, "paused:" + digest(*names)
        self._saving = threading.Lock()
        """Held for a whole round trip, so an event loop leaves the waiting to a thread."""

    async def load(self, *, is_async: bool = True) -> str | None:
        """Return the text that was saved, if there is any."""

        def read() -> str | None:
            (text,) = self._config.store.transact([[Get(self._key)]])[0].found
            return text

        return await self._use_store(read, is_async)

    async def save(self, make_text: Callable[[], str], *, is_async: bool = True) -> None:
        """Keep what ``make_text()`` returns. It is called when this save's turn comes."""
        config = self._config

        def write() -> None:
            with self._saving:
                put = Put(self._key, make_text(), config.clock.time() + config.session_ttl)
                config.store.note_lasting_use()
                config.store.transact([[put]])

        await self._use_store(write, is_async)

    async def _use_store(self, work: Callable[[], T], is_async: bool) -> T:
        return await self._config.store.off_loop(work) if is_async else work()
