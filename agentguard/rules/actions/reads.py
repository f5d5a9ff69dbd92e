"""Remembering what ``preceded_by`` and ``references`` checks will ask about."""

from typing import Any

from agentguard.checks.cited import note_ids
from agentguard.engine.batch import batch_of
from agentguard.engine.call import Call
from agentguard.engine.rule import Rule
from agentguard.engine.sessions import fact_key
from agentguard.stores.base import Put


class RememberCalls(Rule):
    needs = "present"

    def prepare(self, call: Call) -> None:
        if call.name in call.config.followed:  # now, since the tool may change its own arguments
            call.state[RememberCalls] = _facts(call)

    def finish(self, call: Call, result: Any) -> Any:
        config, run = call.config, call.run
        if config.cited or run.config is not config or len(run.lineage) > 1:
            note_ids(call, result)
        if call.name not in config.followed or call.progress.shadowed_error is not None:
            return result
        facts = call.state.get(RememberCalls) or _facts(call)
        for each in run.lineage:
            each.memory.update(dict.fromkeys(facts, True))
        if facts and run.session_id is not None:
            until = config.clock.time() + config.session_ttl
            config.store.note_lasting_use()
            batch_of(call).defer(config.store, [Put(fact, "1", until) for fact in facts])
        return result


def _facts(call: Call) -> list[str]:
    return [
        fact_key(call, call.name, {name: name for name in names})
        for names in call.config.followed[call.name]
        if call.arguments.keys() >= set(names)
    ]
