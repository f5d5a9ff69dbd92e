"""Remembering that a session has read content that someone else wrote."""

from collections.abc import Coroutine
from typing import Any

from agentguard.engine.batch import Claim, batch_of
from agentguard.engine.call import Call
from agentguard.engine.config import GuardConfig
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Proceed
from agentguard.engine.rule import Rule
from agentguard.engine.sessions import sessions_around
from agentguard.stores.base import Expect, Put

_MARK = "untrusted"


class Untrusted(Rule):
    """Marks the session before the tool runs, so that no failure or crash can come between."""

    needs = "present"

    def __init__(self, target: GuardedFunction) -> None:
        self.applies = bool(target.options.get("untrusted"))
        if self.applies:
            expect_untrusted(target.config)

    def around(self, call: Call, proceed: Proceed) -> Coroutine[Any, Any, Any]:
        until = call.config.clock.time() + call.config.session_ttl
        purpose = "reading untrusted content" if call.config.enforces("approval.required") else None
        for store, session in sessions_around(call):
            store.note_lasting_use()
            store.in_use = True
            claim = batch_of(call).claim(store, [Put(f"{_MARK}:{session}", "1", until)], purpose)
            claim.ignores_outage = True
        for run in call.run.lineage:
            run.memory[_MARK] = True
        return proceed(call)


def expect_untrusted(config: GuardConfig) -> None:
    """The guard has such a tool, so that any session may have been marked."""
    config.settings[Untrusted] = True


def reads_untrusted(config: GuardConfig) -> bool:
    return Untrusted in config.settings


def may_be_marked(call: Call) -> bool:
    """False for most calls, which then need no claim."""
    for run in call.run.lineage:
        if run.config.store.in_use or _MARK in run.memory:
            return True
    return call.config.store.in_use


def run_is_marked(call: Call) -> bool:
    return any(_MARK in run.memory for run in call.run.lineage)


def expect_unmarked(call: Call) -> list[Claim]:
    """Claims that no earlier turn marked the session."""
    needed = reads_untrusted(call.config) and call.config.enforces("approval.required")
    purpose = "checking for untrusted content" if needed else None
    claims = [
        batch_of(call).claim(store, [Expect(f"{_MARK}:{session}", None)], purpose)
        for store, session in sessions_around(call)
        if store.in_use
    ]
    for claim in claims:
        claim.ignores_outage = True
    return claims
