"""Recording an answer that was given in place, by an approver or through a framework's pause."""

from functools import partial

from agentguard.approval_request import ApprovalRequest
from agentguard.engine.batch import batch_of
from agentguard.engine.call import Call
from agentguard.rules.actions.outbox import log_delay
from agentguard.rules.actions.requests import detail_of
from agentguard.runtime.workers import Workers
from agentguard.stores.events import EventAction, new_event


async def record_decision(
    call: Call, request: ApprovalRequest, action: EventAction, by: str, reason: str | None = None
) -> None:
    """If the log is down, the event goes to the store with whatever else the call has to settle."""
    config, run = call.config, call.run
    owner = config if config.audit is not None else run.config
    if owner.audit is None:
        return
    detail = detail_of(request, run.trace_id) | ({"source": run.source} if run.source else {})
    event = new_event(config.clock.time(), config.name, action, call.name, by, reason, **detail)
    write, is_written = partial(owner.audit.record_events, [event]), False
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
