"""Remembering that a session has read content that someone else wrote."""

from typing import Any

from agentguard.core.call import Call
from agentguard.core.chain import Proceed
from agentguard.core.ledger import Claim
from agentguard.core.sessions import sessions_around
from agentguard.core.store import Expect, Put

_MARK = "untrusted"


async def mark_untrusted(call: Call, proceed: Proceed) -> Any:
    """Marks the session before the tool runs, so that no failure or crash can come between."""
    until = call.policy.clock.time() + call.policy.session_ttl
    enforced = call.policy.enforces("approval.required")
    for store, session in sessions_around(call):
        store.note_lasting_use()
        store.in_use = True
        put = Put(f"{_MARK}:{session}", "1", until)
        claim = call.open_ledger().claim(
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
        call.open_ledger().claim(store, [Expect(f"{_MARK}:{session}", None)], purpose)
        for store, session in sessions_around(call)
        if store.in_use
    ]
    for claim in claims:
        claim.ignores_outage = True
    return claims
