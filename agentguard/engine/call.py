"""A call on its way through the chain, and how a stage reports on it."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from agentguard.engine.batch import StoreBatch
from agentguard.engine.config import GuardConfig
from agentguard.engine.run import Run, StepOutcome
from agentguard.engine.watchers import AttemptRecorder
from agentguard.errors import ApprovalRequired, GuardError, Refuse
from agentguard.runtime.abandonment import raise_if_abandoned
from agentguard.runtime.failures import describe
from agentguard.runtime.finalizers import when_safe
from agentguard.violation import Action, Kind, Layer, Violation

E = TypeVar("E", bound=GuardError)

STRIKES = 3
"""The number of business violations of one rule that ends a run."""

CALL: ContextVar[Call | None] = ContextVar("agentguard.call", default=None)


def current_call() -> Call | None:
    """The innermost guarded call that this code is part of, or ``None``."""
    return CALL.get()


class Call:
    """One call of a guarded function, as middleware, checks and fallbacks see it.

    For users: ``layer``, ``name``, ``arguments``, ``run``, ``attempt``, ``error``, ``reply`` and
    ``idempotency_key``. The rest is how the library's own stages talk to each other.
    """

    # Defaults live on the class: most calls set only a few, and pay for no others.
    attempt: int = 1
    """Counts from 1, and goes up with each retry and re-ask."""
    error: Exception | None = None
    """Why the previous attempt failed."""
    reply: str | None = None
    """The text of the latest model reply that broke its contract."""

    parent: Call | None = None
    function: Callable[..., Any] | None = None
    """What a toolset was given, which may be other decorators around the guarded function."""
    stand_in: Callable[[Call], Any] | None = None
    """In test mode, what runs in place of the function and its fallbacks."""
    guarded_outside: object = None
    """The site whose own wrapper must let this call straight through."""
    positional: int = 0
    """How many of the arguments the caller passed by position."""
    injected: dict[str, Any] | None = None
    dispatched: bool = False
    """Whether a model wrote this call, through a toolset."""
    unknown: bool = False
    """Whether the model made the tool's name up."""
    written: Any = None
    """The argument text that the model wrote, with what came of reading it."""
    rendered: tuple[Any, str] | None = None
    """A result, and the text that stands for it."""
    shortened: bool = False
    notes: tuple[str, ...] = ()
    """Sentences to add to what the model is told."""
    violation: Violation | None = None
    """The latest one."""
    announcements: list[Callable[[], None]] | None = None
    """Of the violations that a thread finds while it works for the call."""
    outcome: StepOutcome | None = None
    remedy: Action = "blocked"
    """What a fault would lead to at this point of the chain, for shadow mode to record."""
    shadowed_error: GuardError | None = None
    """What would have been raised but for shadow mode."""
    settled: Exception | None = None
    started: bool = False
    """Whether the function's body was entered."""
    returned: bool = False
    writes: bool = False
    wrote: bool = False
    writes_inside: int = 0
    streams: bool = False
    holds_run: bool = False
    emitted: bool = False
    """Whether the consumer of a stream has been handed an item."""
    inner_retries_spent: bool = False
    loop_history: Any = None
    loop_entry: tuple[Any, Any] | None = None
    """This and the next are what the express lane hands to the chain."""
    first_outcome: tuple[Any, BaseException | None] | None = None
    model: str | None = None
    provider: str | None = None
    tokens: tuple[int, int] = (0, 0)
    reported_prompt: int = 0
    counted_reply: object = None
    batch: StoreBatch | None = None
    action: str | None = None
    """The idempotency key, once there is one."""
    remembered_as: tuple[str, ...] = ()
    undone: bool = False
    approved_by: str | None = None
    pause: Callable[[Any], Any] | None = None
    """A framework's own way to wait for approval."""
    must_check_again: bool = False
    needs_approval: bool = False
    """Whether it needs approval."""
    contract: Any = None
    """A tool's ``Arguments``, for middleware that must see them as the function will."""
    said: str | None = None
    """The text of the latest model reply."""
    stream_refusal: str | None = None
    """Why this call may not turn into a stream."""
    effect: str | None = None
    subject: str | None = None
    """The argument that is the user's request."""
    size: int | None = None
    """Characters in the request or the result, where they were counted anyway."""
    id: str | None = None
    """This and the next two are the audit log's."""
    began: float = 0.0
    recorder: AttemptRecorder | None = None

    def __init__(
        self,
        config: GuardConfig,
        layer: Layer,
        name: str,
        arguments: dict[str, Any],
        run: Run,
        is_async: bool = False,
    ) -> None:
        self.config = config
        self.layer = layer
        self.name = name
        self.arguments = arguments
        self.run = run
        self.is_async = is_async

    def __repr__(self) -> str:
        return f"<Call {self.layer} {self.name} attempt={self.attempt}>"

    @property
    def idempotency_key(self) -> str:
        """The same on every attempt. With ``once``, on every repeat too, in any process."""
        with self.run.lock:
            if self.action is None:
                self.action = os.urandom(16).hex()
            return self.action

    def open_batch(self) -> StoreBatch:
        if self.batch is None:
            self.batch = StoreBatch(self)
        return self.batch

    def meters(self) -> list[tuple[GuardConfig, Any]]:
        """The stored budgets of this call's guard and of every run around it."""
        configs = dict.fromkeys([self.config, *(run.config for run in self.run.lineage)])
        return [(config, meter) for config in configs for meter in config.meters]

    def enclosing(self) -> list[Call]:
        """The guarded calls around this one, innermost first."""
        calls, call = [], self.parent
        while call is not None:
            calls.append(call)
            call = call.parent
        return calls

    def start(self) -> None:
        """Note that the function's body may be running from here on."""
        if self.writes and not self.wrote and self.parent is not None:
            self.tell_enclosing_of_write(1)
            # In this order, either the write sees the time-out or the retry sees the write.
            raise_if_abandoned()
        self.started = True
        self.wrote = self.wrote or self.writes

    def tell_enclosing_of_write(self, writes: int) -> None:
        """``-1`` takes back a write that turned out to have done nothing."""
        with self.run.lock:
            for call in self.enclosing():
                call.writes_inside += writes

    @property
    def has_effects(self) -> bool:
        """Whether a write may have happened, in this call or in one inside it."""
        return self.wrote or self.writes_inside > 0

    def next_attempt(self) -> None:
        raise_if_abandoned()
        self.run.raise_if_ended()
        self.attempt += 1

    async def sleep(self, seconds: float) -> None:
        """Wait in the way that suits the function: around a sync one, this blocks."""
        if self.is_async:
            await self.config.clock.asleep(seconds)
        else:
            self.config.clock.sleep(seconds)

    def report(
        self,
        rule: str,
        message: str,
        action: Action = "warned",
        *,
        kind: Kind = "technical",
        private: bool = False,
        field: str | None = None,
        repair: str | None = None,
    ) -> bool:
        """Record a violation that raises nothing. Returns whether its rule is enforced."""
        violation = self._violation(rule, message, action, kind, field, repair)
        self._record(violation, private)
        return violation.enforced

    def adopt(self, found: Violation) -> bool:
        """Record what another guard noticed. Returns whether its rule is enforced here."""
        own = self._violation(
            found.rule, found.message, found.action, found.kind, found.field, found.repair
        )
        self._record(replace(own, enforced=own.enforced and found.enforced), True)
        return own.enforced

    def make_error(
        self,
        error_type: type[E],
        rule: str,
        message: str,
        feedback: str | None = None,
        *,
        kind: Kind = "technical",
        private: bool = False,
        field: str | None = None,
    ) -> E:
        error = error_type(self._violation(rule, message, "blocked", kind, field), feedback)
        error.private = private
        return error

    def refuse(self, error: GuardError, *, ends: Run | None = None) -> None:
        """Record and raise what no stage may heal. Returns only when the rule is shadowed."""
        if not self.settle(error, "blocked"):
            self.shadowed_error = error
            return
        if ends is not None:
            ends.end(error)
        raise error

    def fault(self, error: GuardError) -> None:
        """Raise what an outer stage may heal, and leave the recording to that stage.

        Returns only when the rule is shadowed.
        """
        if error.violation.enforced:
            raise error
        self.shadowed_error = error
        self.settle(error, self.remedy)

    def settle(self, error: Exception, action: Action) -> bool:
        """Record what is done about ``error``. Returns False if its rule is shadowed."""
        rule = self.rule_of(error)
        if isinstance(error, GuardError):
            was, private = error.violation, error.private
            violation = self._violation(rule, was.message, action, was.kind, was.field)
            if not error.recorded:
                error.violation, error.recorded = violation, True
        elif private := isinstance(error, Refuse):
            violation = self._violation(rule, str(error), action, "business")
        else:
            message = f"{self.name} raised {describe(error)}"
            violation = self._violation(rule, message, action, "technical")
        if not violation.enforced:
            if error is self.settled:
                return False
            self.settled = error
        self._record(violation, private)
        if isinstance(error, GuardError) and violation.enforced:
            self._escalate(error)
        return violation.enforced

    def rule_of(self, error: Exception) -> str:
        if isinstance(error, GuardError):
            return error.violation.rule
        return f"{self.layer}.refused" if isinstance(error, Refuse) else f"{self.layer}.error"

    def _escalate(self, error: GuardError) -> None:
        violation = error.violation
        if violation.kind == "security":
            for run in self.run.lineage:
                run.end(error)
        elif violation.kind == "business" and not isinstance(error, ApprovalRequired):
            key = "strikes", violation.rule, error.origin
            with self.run.lock:
                strikes = self.run.memory[key] = self.run.memory.get(key, 0) + 1
            if strikes >= STRIKES:
                self.run.end(error)

    def _violation(
        self,
        rule: str,
        message: str,
        action: Action,
        kind: Kind,
        field: str | None = None,
        repair: str | None = None,
    ) -> Violation:
        return Violation(
            layer=self.layer,
            rule=rule,
            target=self.name,
            kind=kind,
            action=action,
            enforced=self.config.enforces(rule),
            message=message,
            trace_id=self.run.trace_id,
            session_id=self.run.session_id,
            version=self.config.version,
            field=field,
            repair=repair,
        )

    def _record(self, violation: Violation, private: bool) -> None:
        self.violation = violation
        for run in self.run.lineage:
            run.violations.append(violation)
            run.trim(run.violations)
        announce = partial(when_safe, self._announce, violation, private)
        if (waiting := self.announcements) is None:
            announce()
        else:
            waiting.append(announce)

    def _announce(self, violation: Violation, private: bool) -> None:
        if self.run.executor is not None:
            self.run.executor.violation(violation)
        if (audit := self.config.audit or self.run.config.audit) is not None:
            audit.violation(self, violation, private)
        self.config.observer.violation(violation, self.run, private)
