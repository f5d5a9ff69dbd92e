"""A call on its way through the pipeline, and how a rule reports on it."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from agentguard.engine.config import GuardConfig
from agentguard.engine.progress import Origin, Progress
from agentguard.engine.run import Run
from agentguard.errors import GuardError, Refuse
from agentguard.runtime.failures import describe
from agentguard.runtime.finalizers import when_safe
from agentguard.runtime.signals import raise_if_abandoned
from agentguard.violation import Action, Kind, Layer, Violation

E = TypeVar("E", bound=GuardError)
T = TypeVar("T")

STRIKES = 3
"""The number of business violations of one rule that ends a run."""

CALL: ContextVar[Call | None] = ContextVar("agentguard.call", default=None)


def current_call() -> Call | None:
    """The innermost guarded call that this code is part of, or ``None``."""
    return CALL.get()


class Call:
    """One call of a guarded function, as middleware, checks and fallbacks see it.

    The attributes that the manual's API reference leaves out are for the library's own rules.
    """

    attempt: int = 1
    """Counts from 1, and goes up with each retry and re-ask."""
    error: Exception | None = None
    """Why the previous attempt failed."""
    reply: str | None = None
    """The text of the latest model reply that broke its contract."""
    parent: Call | None = None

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
        """The layer that guards the function."""
        self.name = name
        """The name of the tool or function."""
        self.arguments = arguments
        """By name. Middleware sees them as they came, and checks see them validated."""
        self.run = run
        """The run that the call is part of."""
        self.is_async = is_async
        """Whether there is an event loop. If not, middleware may await only ``proceed``."""
        self.origin = Origin()
        self.progress = Progress()
        self.state: dict[object, Any] = {}
        """What the rules remember for the length of this call, each under its own key."""

    def __repr__(self) -> str:
        return f"<Call {self.layer} {self.name} attempt={self.attempt}>"

    @property
    def idempotency_key(self) -> str:
        """A key to pass to a service, so that it can tell a repeat from a new action.

        It is the same on every attempt. With ``once``, it is the same on every repeat, in any
        process.
        """
        with self.run.lock:
            if self.progress.key is None:
                self.progress.key = os.urandom(16).hex()
            return self.progress.key

    def enforces(self, rule: str) -> bool:
        return self.config.enforces(rule)

    def turns_up(self, rule: str) -> bool:
        own = getattr(self.origin.target, "turned_up", None)
        return self.config.turns_up(rule) or (own is not None and rule.startswith(own))

    def state_of(self, kind: Callable[[], T]) -> T:
        found: T = self.state.get(kind) or self.state.setdefault(kind, kind())
        return found

    def enclosing(self) -> list[Call]:
        """The guarded calls around this one, innermost first."""
        calls, call = [], self.parent
        while call is not None:
            calls.append(call)
            call = call.parent
        return calls

    def start(self) -> None:
        """Note that the function's body may be running from here on."""
        progress = self.progress
        if progress.effect == "write" and not progress.wrote:
            if self.parent is not None:
                self.tell_enclosing_of_write(1)
                # In this order, either the write sees the time-out or the retry sees the write.
                raise_if_abandoned()
            progress.wrote = True
        progress.started = True

    def tell_enclosing_of_write(self, writes: int) -> None:
        """``-1`` takes back a write that turned out to have done nothing."""
        with self.run.lock:
            for call in self.enclosing():
                call.progress.writes_inside += writes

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
        """Record and raise what no rule may heal. Returns only when the rule is shadowed."""
        if not self.settle(error, "blocked"):
            self.progress.shadowed_error = error
            return
        if ends is not None:
            ends.end(error)
        raise error

    def would_refuse(self, error: GuardError) -> None:
        """Record a refusal as shadowed, although its own rule is enforced."""
        self._record(replace(error.violation, action="blocked", enforced=False), error.private)
        self.progress.shadowed_error = error

    def fault(self, error: GuardError) -> None:
        """Raise what another rule may heal, and leave the recording to that rule.

        Returns only when the rule is shadowed.
        """
        if error.violation.enforced:
            raise error
        self.progress.shadowed_error = error
        self.settle(error, self.progress.remedy)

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
            if error is self.progress.settled:
                return False
            self.progress.settled = error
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
        elif violation.kind == "business" and error.may_end_run:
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
        self.progress.violation = violation
        for run in self.run.lineage:
            run.violations.append(violation)
            run.trim(run.violations)
        announce = partial(when_safe, self._announce, violation, private)
        if (waiting := self.progress.announcements) is None:
            announce()
        else:
            waiting.append(announce)

    def _announce(self, violation: Violation, private: bool) -> None:
        audit = self.config.audit or self.run.config.audit
        for watcher in (self.run.executor, audit, self.config.observer):
            if watcher is not None:
                watcher.violation(self, violation, private)
