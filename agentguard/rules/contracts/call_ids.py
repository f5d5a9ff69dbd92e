"""A reply's tool calls each need an id of their own, or their results cannot be sent back."""

import os
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.rule import Rule
from agentguard.rules.contracts.opt_in import repaired, usable_reply

RULE = "decision.call_id"


def new_call_id() -> str:
    """Nine letters and digits, since Mistral takes no other kind and everyone takes these."""
    return os.urandom(5).hex()[:9]


class CallIds(Rule):
    ids = (RULE,)

    def __init__(self, target: GuardedFunction) -> None:
        self.applies = target.returns is None

    def accept(self, call: Call, response: Any) -> Any:
        if (reply := usable_reply(call, response)) is None or not reply.tool_calls:
            return response
        ids = [each.id for each in reply.tool_calls if isinstance(each.id, str)]
        if all(ids) and len(set(ids)) == len(ids):
            return response
        mended, seen = reply.copy(), {""}
        for each in mended.tool_calls:
            if each.id in seen:
                each.id = new_call_id()
            elif each.id is not None:
                seen.add(each.id)
        return repaired(call, RULE, "A tool call's id is empty or repeated.", response, mended)
