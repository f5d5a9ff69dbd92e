"""Remembering that a session has read content that someone else wrote."""

from typing import Any

from agentguard.engine.batch import Claim
from agentguard.engine.call import Call
from agentguard.engine.middleware import Proceed
from agentguard.engine.sessions import sessions_around
from agentguard.stores.base import Expect, Put

_MARK = "untrusted"


async def mark_untrusted(call: Call, proceed: Proceed) -> Any:
    """Marks the session before the tool runs, so that no failure or crash can come between."""
    until = call.config.clock.time() + call.config.session_ttl
    enforced = call.config.enforces("approval.required")
    for store, session in sessions_around(call):
        store.note_lasting_use()
        store.in_use = True
        put = Put(f"{_MARK}:{session}", "1", until)
        claim = call.open_batch().claim(
            store, [put], "reading untrusted content" if enforced else None
        )
        claim.ignores_outage = True
    for run in call.run.lineage:
        run.memory[_MARK] = run.eventful = True
    return await proceed(call)


def run_is_marked(call: Call) -> bool:
    return any(_MARK in run.memory for run in call.run.lineage)


def expect_unmarked(call: Call, *, needed: bool) -> list[Claim]:
    """Claims that no earlier turn marked the session."""
    purpose = "checking for untrusted content" if needed else None
    claims = [
        call.open_batch().claim(store, [Expect(f"{_MARK}:{session}", None)], purpose)
        for store, session in sessions_around(call)
        if store.in_use
    ]
    for claim in claims:
        claim.ignores_outage = True
    return claims
