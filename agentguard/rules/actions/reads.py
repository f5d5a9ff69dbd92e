"""Remembering what ``preceded_by`` and ``references`` checks will ask about."""

from collections.abc import Mapping
from typing import Any

from agentguard.checks.cited import note_ids
from agentguard.engine.call import Call
from agentguard.engine.middleware import Middleware, Proceed
from agentguard.engine.offloading import offloaded
from agentguard.engine.sessions import fact_key
from agentguard.stores.base import Put

Wanted = Mapping[str, frozenset[tuple[str, ...]]]
"""For each tool, the sets of its arguments by which it is asked about."""


def remember_stage(wanted: Wanted) -> Middleware:
    async def stage(call: Call, proceed: Proceed) -> Any:
        # Worked out first, since the tool may change its own arguments.
        facts = [
            fact_key(call, call.name, {name: name for name in names})
            for names in wanted.get(call.name, ())
            if call.arguments.keys() >= set(names)
        ]
        result = await proceed(call)
        await offloaded(call, result, note_ids, call, result)
        if facts and call.shadowed_error is None:
            for run in call.run.lineage:
                run.memory.update(dict.fromkeys(facts, True))
            if call.run.session_id is not None:
                store, until = call.config.store, call.config.clock.time() + call.config.session_ttl
                store.note_lasting_use()
                call.open_batch().defer(store, [Put(fact, "1", until) for fact in facts])
        return result

    return stage
