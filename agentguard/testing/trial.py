"""``Trial``: watch an agent from inside its guard, and inject faults there."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, Self, TypeVar

from agentguard.engine.call import Call
from agentguard.engine.executor import EXECUTOR
from agentguard.engine.progress import Generation
from agentguard.engine.run import RUN, Step
from agentguard.errors import GuardError
from agentguard.options import require_type
from agentguard.principal import Principal
from agentguard.providers.replies import Reply
from agentguard.providers.usage import Tokens
from agentguard.runtime.failures import describe
from agentguard.runtime.signals import Abandoned
from agentguard.testing.chaos import Chaos
from agentguard.testing.injector import Injector
from agentguard.testing.mode import InTestMode
from agentguard.testing.playback import Playback, Recorded
from agentguard.testing.pools import follow_into_pools
from agentguard.testing.spending import Bill
from agentguard.testing.trajectory import (
    Injection,
    ModelCall,
    Noticed,
    ToolCall,
    Trajectory,
    Who,
    total,
)
from agentguard.values.rendering import jsonable
from agentguard.violation import Violation

T = TypeVar("T")

MAX_KEPT = 2_000
"""Of each kind of record. Past it, only the first call of a tool is kept."""
LONGEST_RESULT = 4_000
LONGEST_ARGUMENTS = 100_000


class Trial(InTestMode):
    """A ``with`` block in which every guarded call is recorded in ``trajectory``.

    Args:
        faults: The faults to inject, beneath the guard's defences.
        seed: Decides when a fault with a probability strikes.
        test_mode: Only ``read`` tools run. Others get their ``dry_run``, or are refused.
        now: What ``RelativeTime`` takes the time to be.
        recorded: Recorded replies and results, which answer in place of the model and the tools.
        traceparent: A W3C header, whose trace the runs continue.
        principal: Whom a run acts for, if the agent gives it no principal of its own.
    """

    def __init__(
        self,
        *faults: Chaos,
        seed: int | str = 0,
        test_mode: bool = True,
        now: datetime | None = None,
        recorded: Sequence[Recorded] = (),
        traceparent: str | None = None,
        principal: Principal | None = None,
    ) -> None:
        require_type("principal", principal, Principal | None, "a Principal")
        self.principal, self._bill = principal, Bill()
        self.runs_writes, self.now, self.traceparent = not test_mode, now, traceparent
        self._injector, self._started = Injector(seed, self._note), time.perf_counter()
        self._record, self._playback = Trajectory(), Playback(recorded)
        self._struck: dict[Call, list[Injection]] = {}
        self._own: dict[Any, Any] = {}
        self._lock = threading.RLock()
        self.inject(*faults)

    def inject(self, *faults: Chaos) -> None:
        """Add faults for the calls that are still to come."""
        for fault in faults:
            require_type("A fault", fault, Chaos, "a Chaos")
            self._injector.arm(fault)
            self.has_own_breakers = True  # or its faults would open those of real traffic

    @property
    def test_mode(self) -> bool:
        return not self.runs_writes

    @property
    def trajectory(self) -> Trajectory:
        """What has been recorded so far. Calls that are under way have the status ``running``."""
        with self._lock:
            record = self._record
            lists = ("tool_calls", "model_calls", "violations", "injections")
            copies = {name: [e.model_copy() for e in getattr(record, name)] for name in lists}
            path = record.model_copy(update=copies)
            path.principals, path.spending = [*record.principals], self._bill.lines()
            path.unmetered_calls = self._bill.unmetered_calls
        if path.spending and not path.unmetered_calls:
            path.cost = total([line.cost for line in path.spending])
        return path

    def abandon(self) -> None:
        """No one waits for the agent any more: its next guarded call unwinds it."""
        self._injector.abandoned = True

    def __enter__(self) -> Self:
        follow_into_pools()
        self._token = EXECUTOR.set(self)
        run = RUN.get()
        self._runs = [(each, each.executor) for each in (run.lineage if run else ())]
        for each, _ in self._runs:
            each.executor = self
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(ValueError):  # a fixture's two halves may run in different contexts
            EXECUTOR.reset(self._token)
        for run, executor in self._runs:
            run.executor = executor

    def call_started(self, call: Call) -> ToolCall | ModelCall | None:
        if self._injector.abandoned:
            raise Abandoned
        record = self._record
        with self._lock:
            record.guarded = True
            who = Who.of(call.run.principal) if self.principal and call.run.principal else None
            if who is not None and who not in record.principals:
                _kept(record.principals, who)
            if call.layer == "decision":
                self._bill.started(call)
            if call.layer == "decision" and not _inside_decision(call):
                return _kept(record.model_calls, ModelCall(started_ms=self._elapsed()))
            if call.layer != "tool":
                return None
            calls = record.tool_calls
            if len(calls) >= MAX_KEPT and any(each.tool_name == call.name for each in calls):
                record.dropped += 1
                return None
            begun = ToolCall(
                tool_name=call.name,
                arguments=_arguments(call),
                status="running",
                effect=_effect(call),
                started_ms=self._elapsed(),
            )
            calls.append(begun)
            return begun

    def call_finished(
        self, call: Call, handle: Any, step: Step, result: object, error: BaseException | None
    ) -> None:
        status = "success" if step.outcome == "ok" else step.outcome
        with self._lock:
            for injection in self._struck.pop(call, ()):
                injection.outcome = status
            self._bill.finished(call, is_billable=status == "success" and handle is not None)
            if handle is None:
                return
            handle.status, handle.attempts = status, step.attempts
            handle.latency_ms = round(self._elapsed() - handle.started_ms, 3)
            if isinstance(handle, ModelCall):
                generation = call.state_of(Generation)
                handle.model, (handle.input_tokens, handle.output_tokens) = (
                    generation.model,
                    generation.tokens,
                )
                return
            if (arguments := _arguments(call)) != handle.arguments:
                handle.given = handle.arguments
            handle.arguments, handle.result = arguments, jsonable(result, LONGEST_RESULT)
            if error is not None:
                handle.error = str(error) if isinstance(error, GuardError) else describe(error)

    def violation(self, call: Call, violation: Violation, private: bool) -> None:
        noticed = Noticed(**{name: getattr(violation, name) for name in Noticed.model_fields})
        with self._lock:
            _kept(self._record.violations, noticed)

    def spent(
        self, call: Call, model: str | None, tokens: Tokens, cost: float | None, reply: Reply | None
    ) -> None:
        with self._lock:
            self._bill.add(call, model, tokens, cost, reply)
            self._record.input_tokens += tokens.input
            self._record.output_tokens += tokens.output
            self._record.largest_prompt = max(self._record.largest_prompt, tokens.input)

    def own(self, shared: T, make: Callable[[], T]) -> T:
        return self._own.setdefault(shared, make()) if self.has_own_breakers else shared

    async def execute(self, call: Call, function: Callable[[Call], Any]) -> Any:
        if self._injector.abandoned:
            raise Abandoned
        return await self._injector.around(call, partial(self._recorded_or, function))

    def answers(self, call: Call) -> bool:
        return self._playback.has(call)

    async def _recorded_or(self, function: Callable[[Call], Any], call: Call) -> Any:
        if (recorded := self._playback.take(call)) is None:
            return await function(call)
        if recorded.hangs:
            await self._injector.hang(call)
        result, call.progress.returned = recorded.play(), True
        return result

    def _note(self, call: Call, fault: Chaos) -> None:
        target = call.name if call.layer == "tool" else "the model"
        injection = Injection(type=fault.type, target=target, at_ms=self._elapsed())
        with self._lock:
            if _kept(self._record.injections, injection):
                self._struck.setdefault(call, []).append(injection)

    def _elapsed(self) -> float:
        return round((time.perf_counter() - self._started) * 1000, 3)


def _kept(records: list[T], record: T) -> T | None:
    if len(records) >= MAX_KEPT:
        return None
    records.append(record)
    return record


def _arguments(call: Call) -> Any:
    return jsonable(call.arguments, LONGEST_ARGUMENTS)


def _effect(call: Call) -> str | None:
    """``None`` for a tool that the model made up."""
    if call.origin.is_unknown:
        return None
    return call.progress.effect if getattr(call.origin.target, "is_write", True) else "read"


def _inside_decision(call: Call) -> bool:
    return call.parent is not None and call.parent.layer == "decision"
