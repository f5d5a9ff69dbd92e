"""A run: one user request, with its trace, session, spending and violations."""

from __future__ import annotations

import functools
import inspect
import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, ContextVar, Token, copy_context
from dataclasses import dataclass
from typing import Any, Literal, ParamSpec, Self, TypeVar, cast

from agentguard.engine.config import GuardConfig
from agentguard.engine.executor import EXECUTOR, Executor
from agentguard.engine.functions import Functions
from agentguard.engine.watchers import Recorder
from agentguard.errors import ConfigError, GuardError
from agentguard.history.history import History
from agentguard.history.stored import PREFIX as HISTORY
from agentguard.history.transcript import Transcript
from agentguard.options import require_amount, require_count
from agentguard.principal import Principal
from agentguard.providers.replies import Reply
from agentguard.providers.usage import Tokens, Usage
from agentguard.runtime.finalizers import locked, when_safe
from agentguard.runtime.signals import declare
from agentguard.stores.base import digest
from agentguard.stores.client import StoreClient
from agentguard.stores.memory import in_memory
from agentguard.violation import Layer, Violation

P = ParamSpec("P")
R = TypeVar("R")

MAX_RECORDS = 2_000
"""How many steps, and how many violations, a run keeps. The oldest go first."""

RUN: ContextVar[Run | None] = ContextVar("agentguard.run", default=None)

_TRACEPARENT = (
    r"(?:00|(?P<later>(?!00|ff)[0-9a-f]{2}))-(?!0{32})(?P<trace>[0-9a-f]{32})"
    r"-(?!0{16})(?P<span>[0-9a-f]{16})-(?P<flags>[0-9a-f]{2})(?(later)(?:-.*)?)"
)


def current_run() -> Run | None:
    """The run that this code is part of, or ``None``."""
    return RUN.get()


def session_key(run: Run) -> str:
    """Tenant, principal and session together, so that a shared session id shares nothing."""
    who = run.principal
    return digest(who and who.tenant, who and who.id, run.session_id)


StepOutcome = Literal[
    "ok", "degraded", "repeated", "waiting", "refused", "failed", "unknown", "interrupted"
]


@dataclass(slots=True)
class Step:
    """A guarded call that has finished."""

    layer: Layer
    """The layer that guarded the call."""
    name: str
    """The name of the tool or function."""
    outcome: StepOutcome
    """How it ended. A write whose outcome is ``"unknown"`` may have happened."""
    duration: float
    """Seconds, retries and their waits included."""
    attempts: int
    """How many attempts were made."""
    approved_by: str | None = None
    """Who approved the call, if it needed approval."""


class Run:
    """One user request. Open it with ``guard.run()``, in ``with`` or ``async with``."""

    trace_id: str
    """Identifies the run, and its children, in spans, logs and the audit log."""

    def __init__(
        self,
        config: GuardConfig,
        session_id: str | None = None,
        principal: Principal | None = None,
        traceparent: str | None = None,
    ) -> None:
        self.config = config
        self.session_id = session_id
        """Names the conversation that the run is part of."""
        self.principal = principal
        """Whom the run acts for."""
        self.violations: list[Violation] = []
        """What the guard noticed, in child runs too. At most the latest 2,000 are kept."""
        self.steps: list[Step] = []
        """The guarded calls that have finished. At most the latest 2,000 are kept."""
        self.usage = Usage()
        """The tokens, calls and money that the run has spent."""
        self.transcript = Transcript()
        self.memory: dict[object, Any] = {}
        """What the rules remember for the length of this run, each under its own key."""
        self.outer: tuple[Run, ...] = ()
        """The runs around it, innermost first."""
        self.lock = threading.RLock()
        self.started = config.clock.now()
        self.observed = False
        """Whether tracing or metrics want to hear of each call."""
        self.telemetry: Any = None
        """The observer's own notes on this run."""
        self.remote_parent: tuple[str, str] | None = None
        """The span id and trace flags of the ``traceparent`` that was taken in."""
        self.error: GuardError | None = None
        """The error with which a rule ended the run, if one did."""
        self.dropped = 0
        """How many old steps and violations were let go to bound memory."""
        self.checkpoint: str | None = None
        self.executor = executor = EXECUTOR.get() or Executor.ambient
        if executor is not None:
            traceparent = traceparent or executor.traceparent
        self.id: str | None = None
        """For a run that outlives this object, as one does in the validation service."""
        self.audits: tuple[Recorder, ...] = () if config.audit is None else (config.audit,)
        """The logs that know of this run. A tool of another guard may bring its own."""
        self.closed = False
        self._history_key: str | None = None
        self._was_entered = False
        self._token: Token[Run | None] | None = None
        self._exit_error: BaseException | None = None
        self._holds, self._unfinished = [None], [None]
        """Lists, as a finaliser can append and pop with no lock."""
        # A malformed header starts a new trace, as the W3C standard asks.
        if traceparent and (header := re.fullmatch(_TRACEPARENT, traceparent.strip())):
            self.trace_id = header["trace"]
            self.remote_parent = header["span"], header["flags"]
        else:
            self.trace_id = os.urandom(16).hex()

    def __repr__(self) -> str:
        return f"<Run {self.config.name} trace_id={self.trace_id} session_id={self.session_id!r}>"

    @property
    def lineage(self) -> tuple[Run, ...]:
        """Not kept, since a run that held itself would leave its history to the collector."""
        return self, *self.outer

    @property
    def source(self) -> str | None:
        """``"validation"`` inside a ``Trial``, and ``None`` for real traffic."""
        return None if self.executor is None else self.executor.source

    @property
    def history(self) -> History:
        """What the user has said, and what tools have done in this run and its session."""
        config = self.config
        tool_named = config.shared(Functions).tool_named
        return History(self.transcript, config.store, self.history_key, tool_named)

    @property
    def history_key(self) -> str | None:
        """Where the store has the session's history."""
        if self._history_key is None and self.session_id is not None:
            self._history_key = HISTORY + session_key(self)
        return self._history_key

    @property
    def elapsed(self) -> float:
        return self.config.clock.now() - self.started

    @property
    def traceparent(self) -> str:
        """A W3C header value that lets another service continue this trace."""
        span = self.config.observer.current_span(self)
        if span is None:
            flags = self.remote_parent[1] if self.remote_parent else "01"
            span = self.memory.setdefault("span", (os.urandom(8).hex(), flags))
        return f"00-{self.trace_id}-{span[0]}-{span[1]}"

    def add_usage(
        self,
        input_tokens: int = 0,
        output_tokens: int = 0,
        *,
        model: str | None = None,
        cost: float | None = None,
    ) -> None:
        """Count what the guard could not read from a reply.

        A budget in money needs the ``cost``, or the ``model`` to look up its price.
        """
        require_count("input_tokens", input_tokens, 0)
        require_count("output_tokens", output_tokens, 0)
        if cost is not None:
            require_amount("cost", cost, zero=True)
        self.charge(None, model, Tokens(input_tokens, output_tokens), cost)

    def pin(self, text: str) -> None:
        """Have the window keep this instruction in every later prompt of the session."""
        raise NotImplementedError

    def charge(
        self,
        call: Any,
        model: str | None,
        tokens: Tokens,
        cost: float | None,
        reply: Reply | None = None,
    ) -> None:
        """Count a reply's tokens, and its cost if known, against every budget."""
        raise NotImplementedError

    def count(self, tokens: Tokens, cost: float) -> None:
        locked(self.lock, self._count, tokens, cost)

    def _count(self, tokens: Tokens, cost: float) -> None:
        for run in self.lineage:
            run.usage.input_tokens += tokens.input
            run.usage.output_tokens += tokens.output
            run.usage.cost += cost

    def own_store(self) -> tuple[StoreClient, str]:
        """A store for what lasts as long as this run, and the start of its keys there."""
        if StoreClient not in self.memory:
            self.memory.setdefault(StoreClient, (in_memory(self.config.clock), ""))
        return self.memory[StoreClient]  # type: ignore[no-any-return]

    def bind(self, function: Callable[P, R]) -> Callable[P, R]:
        """Return ``function`` made to run inside this run, on whichever thread calls it."""
        context = copy_context()
        context.run(RUN.set, self)

        def context_now() -> Context:
            # Called from inside this run, the call that is under way there must know of it.
            return copy_context() if RUN.get() is self else context.copy()

        @functools.wraps(function)
        def bound(*args: P.args, **kwargs: P.kwargs) -> R:
            return context_now().run(function, *args, **kwargs)

        @functools.wraps(function)
        async def bound_async(*args: Any, **kwargs: Any) -> Any:
            import asyncio

            coroutine: Any = function(*args, **kwargs)
            return await asyncio.create_task(coroutine, context=context_now())

        return cast(
            "Callable[P, R]", bound_async if inspect.iscoroutinefunction(function) else bound
        )

    def __enter__(self) -> Self:
        if self._was_entered:
            raise ConfigError("A run can be entered once. Call guard.run() for each request.")
        parent = RUN.get()
        # A worker task started during some earlier request still carries that request's run.
        if parent is not None and not parent.closed:
            self._become_child_of(parent)
        if self.executor is not None and self.principal is None:
            self.principal, self._history_key = self.executor.principal, None
        self._was_entered, self._token = True, RUN.set(self)
        self.config.open_runs.append(None)
        self.config.observer.run_entered(self)
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        declare(error, self.config.control_flow)
        self.config.observer.run_left(self)
        if self._token is not None:
            with suppress(ValueError):  # some web frameworks leave in another context
                RUN.reset(self._token)
        # The token holds the context and the run before this one, and so every earlier run.
        self._token, self._exit_error = None, error
        self.release()

    async def __aenter__(self) -> Self:
        if (audit := self.config.audit) is not None and audit.is_behind:
            await audit.wait_for_room(is_async=True)
        return self.__enter__()

    async def __aexit__(
        self, type_: object, error: BaseException | None, traceback: object
    ) -> None:
        self.__exit__(type_, error, traceback)

    def hold(self) -> None:
        """Keep the run open past its ``with`` block, until ``release``."""
        self._holds.append(None)

    def release(self) -> None:
        self._holds.pop()
        if self._holds:
            return
        try:
            self._unfinished.pop()
        except IndexError:
            return
        self.closed = True
        if self._was_entered:
            self.config.open_runs.pop()
        error, self._exit_error = self._exit_error, None
        when_safe(self._report_finish, error)
        if not self.outer or self.outer[0].transcript is not self.transcript:
            self.transcript.forget_prompts()
        if self.outer:
            self.outer[0].release()

    def _report_finish(self, error: BaseException | None) -> None:
        self.config.observer.run_finished(self, self.error or error)
        for audit in self.audits:
            audit.run_finished(self, self.error or error)

    def end(self, error: GuardError) -> None:
        """Make every new call in this run, and in its children, raise ``error``."""
        locked(self.lock, self._end, error)

    def _end(self, error: GuardError) -> None:
        if self.error is None:
            self.error = error

    @property
    def ended(self) -> bool:
        """Whether a rule has ended this run or one around it, so that every new call raises."""
        return any(run.error is not None for run in self.lineage)

    def raise_if_ended(self) -> None:
        for run in self.lineage:
            if run.error is not None:
                raise run.error.with_traceback(None)

    def add_step(self, step: Step) -> None:
        self.steps.append(step)
        if len(self.steps) > MAX_RECORDS:
            self.trim(self.steps)

    def trim(self, records: list[Any]) -> None:
        """Bound ``steps`` or ``violations``."""
        if len(records) > MAX_RECORDS:
            locked(self.lock, self._drop_oldest, records)

    def _drop_oldest(self, records: list[Any]) -> None:
        if len(records) > MAX_RECORDS:
            del records[: MAX_RECORDS // 10]
            self.dropped += MAX_RECORDS // 10

    def _become_child_of(self, parent: Run) -> None:
        self.outer = parent.lineage
        self.lock = parent.lock
        self.executor = EXECUTOR.get() or parent.executor
        self.trace_id = parent.trace_id
        self.remote_parent = parent.remote_parent
        self.session_id = self.session_id or parent.session_id
        self.principal = self.principal or parent.principal
        if (self.session_id, self.principal) == (parent.session_id, parent.principal):
            self.transcript = parent.transcript
        self._history_key = None
        parent.hold()
