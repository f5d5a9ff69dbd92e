"""For the repairs that wait for ``enforce``, since a program may handle the fault itself."""

from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.config import GuardConfig
from agentguard.engine.progress import Generation
from agentguard.providers.replies import Reply
from agentguard.rules.budgets.usage import reply_of, rewritten

_ADVICE = 'To have it put right, write Guard(enforce=["decision.*"]).'


def repairs(scope: GuardConfig | Call, rule: str) -> bool:
    return scope.turns_up(rule) and scope.enforces(rule)


def note(call: Call, rule: str, message: str) -> None:
    """Record a fault whose rule is not turned up."""
    generation = call.state_of(Generation)
    if not (generation.is_passed_on or generation.counted_inside):
        call.report(rule, f"{message} {_ADVICE}")


def usable_reply(call: Call, response: Any) -> Reply | None:
    """``None`` also for a reply that ended badly, which no repair may make look whole."""
    reply = reply_of(call, response)
    return reply if reply is not None and reply.ending in ("whole", None, "unknown") else None


def repaired(call: Call, rule: str, message: str, response: Any, reply: Reply) -> Any:
    """A copy of ``response`` that holds ``reply``, if the rule is on and the provider can."""
    if not call.turns_up(rule):
        note(call, rule, message)
        return response
    try:
        changed = rewritten(call, response, reply)
    except NotImplementedError:
        call.report(rule, f"{message} The {type(response).__name__} could not be rewritten.")
        return response
    return changed if call.report(rule, message, "repaired") else response
