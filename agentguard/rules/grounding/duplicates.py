"""``tool.duplicate``: a write that has succeeded is made again, in the same turn."""

from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.middleware import Proceed
from agentguard.engine.rule import Rule
from agentguard.engine.sessions import identity_of
from agentguard.errors import PolicyError
from agentguard.parsing.claims.tools import abilities
from agentguard.rules.grounding.reporting import warn
from agentguard.rules.grounding.values import is_programs_own
from agentguard.stores.base import digest
from agentguard.values.canonical import NotData, canonical, comparable

RULE = "tool.duplicate"

_MOST_WRITES = 10_000


class Duplicate(Rule):
    """``once`` answers a repeat by itself, and ``polls`` says that repeats are meant."""

    ids = (RULE,)

    def __init__(self, target: Any) -> None:
        is_exempt = target.options.get("once") or target.options.get("polls")
        self.applies = target.is_write and target.effect == "write" and not is_exempt
        # A shell's "run the tests" is a new question once anything else has been written.
        self._only_at_once = self.applies and abilities(target.for_claims).is_all_purpose

    def prepare(self, call: Call) -> None:
        call.state[Duplicate] = _key(call)  # now, since the tool may change its own arguments

    async def around(self, call: Call, proceed: Proceed) -> Any:
        if (key := call.state[Duplicate]) is None:
            return await proceed(call)
        transcript = call.run.transcript
        with transcript.lock:
            writes = transcript.writes
            earlier = writes.get(key)
            is_first = key not in writes or (earlier is not None and not earlier.took_effect)
            if is_first or (self._only_at_once and next(reversed(writes)) != key):
                writes.pop(key, None)
                writes[key], is_first = None, True
                if len(writes) > _MOST_WRITES:
                    del writes[next(iter(writes))]
        if not is_first:
            _act(call, "is already running" if earlier is None else "has already succeeded")
            return await proceed(call)
        try:
            return await proceed(call)
        finally:
            if writes.get(key) is None:
                writes.pop(key, None)

    def finish(self, call: Call, result: Any) -> Any:
        key = call.state[Duplicate] if Duplicate in call.state else _key(call)
        if key is not None and (record := call.progress.record) and record.took_effect:
            call.run.transcript.writes[key] = record
        return result


def _key(call: Call) -> str | None:
    if is_programs_own(call) or (call.origin.raw is not None and call.origin.raw.mismatch):
        return None
    try:
        return digest(call.name, comparable(canonical(identity_of(call, call.arguments))))
    except (NotData, RecursionError):
        return None


def _act(call: Call, state: str) -> None:
    message = f"{call.name} {state} in this turn, with the same arguments"
    if not call.config.turns_up(RULE):
        warn(call, RULE, message, kind="business")
        return
    feedback = (
        f"{message}, so it was not run again. Go on from its result. If the user wants it done "
        "twice, ask them to confirm that."
    )
    call.refuse(call.make_error(PolicyError, RULE, message, feedback, kind="business"))
