"""Putting each tool call into the history."""

import os
from functools import partial
from typing import Any

from agentguard.engine.batch import batch_of
from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Proceed
from agentguard.engine.pipeline import outcome_of
from agentguard.engine.rule import Rule
from agentguard.errors import ApprovalRequired, Refuse
from agentguard.history.log import RECORD
from agentguard.history.records import CallRecord
from agentguard.history.stored import line_of, with_line
from agentguard.parsing.grounding.echoes import is_failure_text
from agentguard.runtime.failures import is_failure
from agentguard.runtime.finalizers import when_safe
from agentguard.runtime.signals import is_control_flow
from agentguard.stores.base import Get
from agentguard.stores.updates import Update
from agentguard.values.copies import detached


class RecordRead(Rule):
    """For a tool whose calls are known to their run alone."""

    def __init__(self, target: GuardedFunction) -> None:
        self.applies = not target.is_stored

    def finish(self, call: Call, result: Any) -> Any:
        progress = call.progress
        self._add(call, "failed" if progress.is_error else progress.outcome or "ok", result)
        return result

    def fail(self, call: Call, error: Exception) -> None:
        progress = call.progress
        if progress.record is None:
            did_nothing = isinstance(error, Refuse | ApprovalRequired) or not progress.wrote
            is_unknown = progress.writes_inside > 0 or not did_nothing
            self._add(call, "unknown" if is_unknown else outcome_of(call, error))

    def _add(self, call: Call, outcome: str, result: Any = None) -> None:
        _add_to_run(call, _record_of(call, detached(call.arguments), outcome, result))


class RecordWrite(RecordRead):
    """For a write or a tool with ``remember``, whose calls the session's later turns know of."""

    def __init__(self, target: GuardedFunction) -> None:
        self.applies = target.is_stored

    async def around(self, call: Call, proceed: Proceed) -> Any:
        call.state[RecordWrite] = detached(call.arguments)  # now, as the tool may change them
        if (key := call.run.history_key) is not None:
            # Read with the call's other claims, so that adding to it takes one round trip.
            claim = batch_of(call).claim(call.run.config.store, [Get(key)], None)
            claim.ignores_outage, claim.on_commit = True, partial(call.state.__setitem__, Update)
        try:
            return await proceed(call)
        except BaseException as error:
            # Cancelled. A framework's interrupt, by design, comes back to run the tool anew.
            is_paused = isinstance(error, Exception) and is_control_flow(error)
            if call.progress.wrote and not (is_failure(error) or is_paused):
                when_safe(self._add, call, "unknown")
            raise

    def _add(self, call: Call, outcome: str, result: Any = None) -> None:
        progress = call.progress
        arguments = call.state.get(RecordWrite) or detached(call.arguments)
        record = _record_of(call, arguments, outcome, result)
        record.is_write = progress.effect != "read"
        if record.is_write and (progress.returned or record.ok or outcome == "repeated"):
            record.took_effect = not (progress.is_error or _says_error(record))
        _add_to_run(call, record)
        if outcome != "repeated" and (progress.started or record.ok):
            store_record(call, record)


def record_undone(done: Call, undoing: Call) -> None:
    """``undoing`` settles with the store."""
    if (record := done.progress.record) is not None:
        record.outcome, record.took_effect = "undone", False
        store_record(done, record, undoing)


def store_record(call: Call, record: CallRecord, settled_by: Call | None = None) -> None:
    run, is_whole = call.run, bool(call.origin.target.options.get("remember"))
    if (key := run.history_key) is None:
        return
    record.id = record.id or os.urandom(8).hex()
    change = partial(with_line, line=line_of(record, whole=is_whole))
    until = call.config.clock.time() + call.config.session_ttl
    (seen,) = call.state.get(Update, [None])
    for store in {each.config.store for each in run.lineage if each.transcript is run.transcript}:
        if is_whole:
            store.note_lasting_use()
        batch_of(settled_by or call).defer(store, Update(key, change, until, seen))


def _record_of(
    call: Call, arguments: tuple[dict[str, Any], int], outcome: str, result: Any
) -> CallRecord:
    progress = call.progress
    kept, size = (None, 0) if result is None or progress.streams else detached(result)
    record = CallRecord(call.name, arguments[0], outcome, kept, call.config.clock.time())
    record.size, record.result_size = RECORD + arguments[1] + size, size
    if progress.rendered is not None and progress.rendered[0] is result:
        record.text = progress.rendered[1]
        record.size += len(record.text)
    return record


def _add_to_run(call: Call, record: CallRecord) -> None:
    call.progress.record = record
    (added_to := call.run.transcript).calls.add(record)
    for run in call.run.outer:
        if run.transcript is not added_to:
            (added_to := run.transcript).calls.add(record)


def _says_error(record: CallRecord) -> bool:
    return is_failure_text(record.shown(_OPENING))


_OPENING = 2_000
