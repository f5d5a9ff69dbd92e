"""A history that the provider would reject, for how its calls and results pair up."""

from collections.abc import Sequence
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.offloading import in_thread_for
from agentguard.engine.rule import Rule
from agentguard.providers.mending import mended
from agentguard.providers.pairing import Fault, Pairing
from agentguard.rules.contracts.offered import OFFERED
from agentguard.rules.contracts.opt_in import repairs

RULE = "decision.history"

_FAULTS = {
    "no_result": "a call with no result",
    "no_call": "a result with no call",
    "empty_id": "a call with an empty id",
    "duplicate_id": "a call with another call's id",
    "misplaced": "a call whose result does not directly follow it",
}
_HELD_BY = ("previous_response_id", "previous_interaction_id", "conversation")
_NOTHING_READ: tuple[int, Any, frozenset[Any]] = 0, None, frozenset()
_MOST_ON_A_LOOP = 500
_MOST_REMEMBERED = 1000
_MOST_NAMED = 3


class BrokenHistory(Rule):
    """A run remembers how far the history was sound, and reads on from there."""

    ids = (RULE,)
    needs = "function"

    def __init__(self, target: GuardedFunction) -> None:
        declared = target.parameters.declared
        found = (name for name in ("messages", "prompt", "contents", "input") if name in declared)
        self._param = target.options.get("param") or next(found, "messages")
        self._key = RULE, target.key

    async def prepare(self, call: Call) -> None:
        messages = call.arguments.get(self._param)
        # An adapter's messages only stand for the framework's own.
        if not isinstance(messages, (list, tuple)) or len(messages) < 2 or OFFERED in call.state:
            return
        start, last, used = call.run.memory.get(self._key, _NOTHING_READ)
        if start > len(messages) or messages[start - 1] is not last:
            start, last, used = _NOTHING_READ
        if call.is_async and len(messages) - start > _MOST_ON_A_LOOP:
            await in_thread_for(call, self._check, call, messages, start, used)
        else:
            self._check(call, messages, start, used)

    def _check(self, call: Call, messages: Sequence[Any], start: int, used: frozenset[Any]) -> None:
        pairing = Pairing(call.config.providers, messages, start, used)
        if pairing.faults and start:  # the other half of a pair may lie further back
            pairing = Pairing(call.config.providers, messages)
        if not pairing.faults:
            call.run.memory[self._key] = len(messages), messages[-1], pairing.used
            return
        call.run.memory.pop(self._key, None)
        if not any(call.arguments.get(name) for name in _HELD_BY if name != self._param):
            self._act(call, messages, pairing)

    def _act(self, call: Call, messages: Sequence[Any], pairing: Pairing) -> None:
        config = call.config
        advice = 'To mend such histories, write Guard(enforce=["decision.*"]).'
        if repairs(call, RULE):
            try:
                history = mended(config.providers, messages, pairing.exchanges)
            except NotImplementedError:
                advice = "To mend it, its Provider needs write_results and write_call_ids."
            else:
                call.arguments = {**call.arguments, self._param: history}
                call.report(
                    RULE, f"Mended a copy of {self._described(pairing.faults)}.", "repaired"
                )
                return
        elif call.turns_up(RULE):
            advice = "It would be mended, but the rule is shadowed."
        if new := _not_yet_told(call, pairing.faults):
            call.report(RULE, f"Providers reject {self._described(new)}. {advice}")

    def _described(self, faults: list[Fault]) -> str:
        named = [f"{_FAULTS[f.kind]} at {self._param}[{f.at}]" for f in faults[:_MOST_NAMED]]
        more = f", and {len(faults) - _MOST_NAMED} more" if len(faults) > _MOST_NAMED else ""
        return f"a history with {', '.join(named)}{more}"


def _not_yet_told(call: Call, faults: list[Fault]) -> list[Fault]:
    """A fault stays in a history for the rest of the run."""
    with call.run.lock:
        told = call.run.memory.setdefault(RULE, set())
        if len(told) >= _MOST_REMEMBERED:
            return []
        new = [fault for fault in faults if hash((fault.kind, fault.id)) not in told]
        told.update(hash((fault.kind, fault.id)) for fault in new[:_MOST_REMEMBERED])
    return new
