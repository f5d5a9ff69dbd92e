"""Turning runs, steps and violations into rows. This is all that a call's own thread does."""

import itertools
import os
import zlib
from collections.abc import Sequence
from typing import Any

from agentguard.audit.content import Content
from agentguard.audit.schema import RunRow, StepRow, ViolationRow
from agentguard.audit.settings import Audit
from agentguard.audit.writer import Log, Writer
from agentguard.engine.batch import batch_of
from agentguard.engine.call import CALL, Call
from agentguard.engine.progress import Generation
from agentguard.engine.run import Run, Step
from agentguard.engine.watchers import Recorder
from agentguard.errors import ApprovalRequired, GuardError, PolicyError
from agentguard.runtime.eventloop import on_event_loop
from agentguard.runtime.failures import describe, is_failure
from agentguard.runtime.workers import Workers
from agentguard.stores.events import Event
from agentguard.violation import Violation

_LONGEST_PAUSE_OF_LOOP = 0.01

_new = tuple.__new__  # a NamedTuple's own constructor takes twice as long


class Auditor(Recorder):
    def __init__(self, settings: Audit, log: Log) -> None:
        self._writer, self._workers = Writer(settings, log), Workers()
        self._threshold = settings.sample * 2**32
        self._process = 0

    @property
    def is_behind(self) -> bool:
        return self._writer.is_behind

    async def wait_for_room(self, *, is_async: bool) -> None:
        if is_async:
            await self._writer.await_room()
        elif on_event_loop():
            self._writer.wait_for_room(_LONGEST_PAUSE_OF_LOOP)

    def call_started(self, call: Call) -> None:
        call.state[_STEP] = self._next_id(), call.config.clock.time()
        if self not in call.run.memory:
            self._meet(call.run)
        if _captures(call):
            call.progress.recorder = Content(call)

    def call_finished(
        self, call: Call, handle: object, step: Step, result: object, error: BaseException | None
    ) -> None:
        matters = (
            step.outcome != "ok"
            or call.progress.violation is not None
            or call.progress.effect not in _READS
        )
        if not (matters or call.run.memory[self].whole):
            return
        if isinstance(content := call.progress.recorder, Content):
            content.finished(call, error)
        row = self._row(call, step.outcome, error, step.duration)
        self._writer.put(row, matters, content.size if isinstance(content, Content) else 0)

    def violation(self, call: Call, violation: Violation, private: bool) -> None:
        run = call.run
        if self not in run.memory:
            self._meet(run)
        facts = {name: getattr(violation, name) for name in _VIOLATION_FIELDS}
        row = ViolationRow(
            id=self._next_id(),
            run=run.memory[self].id,
            step=_step_id(call) or _step_id(CALL.get()),
            started=call.config.clock.time(),
            message=violation.message if _captures(call) or not private else None,
            **facts,
        )
        self._writer.put(row, True, 0)

    def run_finished(self, run: Run, error: BaseException | None) -> None:
        begun, usage = run.memory.get(self) or self._meet(run), run.usage
        spent = usage.input_tokens, usage.output_tokens, usage.cost
        ending = _run_outcome(error), _cause(error), run.elapsed
        row = _new(RunRow, (*begun[:_BEGUN], *ending, *spent, usage.model_calls, usage.tool_calls))
        self._writer.put(row, error is not None or bool(run.violations), 0)

    def redact_with(self, check: Any) -> None:
        self._writer.redact_with(check)

    def flush(self, seconds: float) -> bool:
        return self._writer.flush(seconds)

    def record_events(self, events: Sequence[Event]) -> None:
        """Through to the disk within about 2 s, or else it raises ``StoreError``."""
        self._writer.destination.record_events(events)

    async def record_intent(self, call: Call) -> None:
        await batch_of(call).commit()  # which is when a waiting approval is used
        rows = [call.run.memory[self], self._row(call, "started", None, None)]
        if call.is_async:
            problem = await self._workers.arun(lambda: self._writer.write_now(rows))
        else:
            problem = self._writer.write_now(rows)
        if problem is not None:
            message = f"{call.name} was not run: it must be recorded first"
            error = call.make_error(
                PolicyError, "audit.unavailable", f"{message} ({problem})", f"{message}."
            )
            call.refuse(error)

    def _row(
        self, call: Call, outcome: str, error: BaseException | None, duration: float | None
    ) -> StepRow:
        run, (step_id, began) = call.run, call.state[_STEP]
        generation = call.state.get(Generation, _NO_GENERATION)
        return _new(
            StepRow,
            (
                step_id,
                run.memory[self].id,
                _step_id(call.parent),
                run.trace_id,
                run.session_id,
                call.config.version,
                call.layer,
                call.name,
                call.progress.effect,
                began,
                outcome,
                None if outcome == "ok" else _cause(error),
                duration,
                0 if run.id else call.attempt,  # the service only judges
                call.progress.approved_by,
                generation.model,
                *generation.tokens,
                call.progress.size,
                call.progress.recorder,
            ),
        )

    def _meet(self, run: Run) -> RunRow:
        """The run's first row says ``unfinished``, and stays if the process dies."""
        parent, who, config = run.lineage[1:2], run.principal, run.config
        row = RunRow(
            run.id or self._next_id(),
            (parent[0].memory.get(self) or self._meet(parent[0])).id if parent else None,
            run.trace_id,
            run.session_id,
            who.id if who else None,
            who.tenant if who else None,
            config.name,
            config.version,
            run.source,
            config.clock.time() - run.elapsed,
            zlib.crc32(run.trace_id.encode()) < self._threshold,  # alike in every process
        )
        if run.memory.setdefault(self, row) is row:
            self._writer.put(row, False, 0)
            run.audits += (self,) * (self not in run.audits)
        return run.memory[self]  # type: ignore[no-any-return]

    def _next_id(self) -> str:
        if self._process != os.getpid():
            self._numbers = itertools.count(int.from_bytes(os.urandom(8)) >> 1)
            self._process = os.getpid()
        return f"{next(self._numbers):016x}"


_NO_GENERATION = Generation()
_STEP = "audit.step"
"""The key of a call's id in the log, and of when it began."""
_READS = (None, "read")
_BEGUN = RunRow._fields.index("outcome")
_VIOLATION_FIELDS = {*ViolationRow._fields} & {*Violation.__dataclass_fields__} - {"message"}


def _step_id(call: Call | None) -> str | None:
    return call.state[_STEP][0] if call is not None and _STEP in call.state else None


def _captures(call: Call) -> bool:
    """A guest in another guard's log needs that guard's consent too."""
    config = call.config
    return config.captures and (config.audit is not None or call.run.config.captures)


def _run_outcome(error: BaseException | None) -> str:
    if error is None:
        return "ok"
    if isinstance(error, GuardError):
        return "waiting" if isinstance(error, ApprovalRequired) else "stopped"
    return "failed" if is_failure(error) else "interrupted"


def _cause(error: BaseException | None) -> str | None:
    """With no text of the exception's, which may hold anything."""
    if error is None:
        return None
    return error.violation.rule if isinstance(error, GuardError) else describe(error)
