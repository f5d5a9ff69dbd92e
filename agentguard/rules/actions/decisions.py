"""Recording an answer that was given in place, by an approver or through a framework's pause."""

from agentguard.approval_request import ApprovalRequest
from agentguard.engine.batch import batch_of
from agentguard.engine.call import Call
from agentguard.rules.actions.outbox import log_delay
from agentguard.rules.actions.requests import detail_of
from agentguard.runtime.workers import Workers
from agentguard.stores.events import EventAction, deliver, new_event, undelivered

_HAS_LEFTOVERS = bool, "undelivered decisions"
"""No worker comes for those in a memory store, so they go with the next decision."""


async def record_decision(
    call: Call, request: ApprovalRequest, action: EventAction, by: str, reason: str | None = None
) -> None:
    """If the log is down, the event goes to the store with whatever else the call has to settle."""
    config, run = call.config, call.run
    owner = config if config.audit is not None else run.config
    if (audit := owner.audit) is None:
        return
    detail = detail_of(request, run.trace_id) | ({"source": run.source} if run.source else {})
    event = new_event(config.clock.time(), config.name, action, call.name, by, reason, **detail)
    is_written = False

    def write() -> None:
        audit.record_events([event])
        if owner.state.get(_HAS_LEFTOVERS):
            deliver(owner.store, undelivered(owner.store), audit.record_events)
            owner.state[_HAS_LEFTOVERS] = False

    try:
        if call.is_async:
            await config.shared(Workers, "decisions").arun(write)
        else:
            write()
        is_written = True
    except Exception as error:
        log_delay(error)
    finally:  # also if the call is cancelled: the log takes an event only once
        if not is_written:
            batch_of(call).defer(owner.store, event.operations())
            owner.state[_HAS_LEFTOVERS] = not owner.store.shared
