"""Remembering what ``preceded_by`` and ``references`` checks will ask about."""

from typing import Any

from agentguard.checks.cited import note_ids
from agentguard.engine.batch import batch_of
from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.rule import Rule
from agentguard.engine.sessions import fact_key
from agentguard.stores.base import Put


class RememberIds(Rule):
    """The check that asks for them may be another guard's, whose run this call is part of."""

    needs = "present"

    def finish(self, call: Call, result: Any) -> Any:
        if call.config.cited or call.run.config.cited or call.run.outer:
            note_ids(call, result)
        return result


class RememberCalls(Rule):
    needs = "present"

    def __init__(self, target: GuardedFunction) -> None:
        self.applies = target.name in target.config.followed

    def prepare(self, call: Call) -> None:
        call.state[RememberCalls] = _facts(call)  # now, since the tool may change its own arguments

    def finish(self, call: Call, result: Any) -> Any:
        config, run = call.config, call.run
        if call.progress.shadowed_error is not None:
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
