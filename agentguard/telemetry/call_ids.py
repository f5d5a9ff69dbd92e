"""The id that a model gave a tool call. ``dispatch`` is not told it, so it is looked up."""

from contextlib import suppress

from agentguard.engine.call import Call
from agentguard.engine.progress import Generation
from agentguard.providers.fields import as_data
from agentguard.providers.replies import RequestedCall

_KEY = "calls of the latest reply"


def remember_calls(decision: Call, result: object) -> None:
    """Those that the caller was given, whose ids and arguments may have been repaired."""
    generation = decision.state_of(Generation)
    is_as_read = decision.progress.streams or result is generation.response
    reply = generation.reply if is_as_read else decision.config.providers.read_reply(result)
    if reply is not None and reply.tool_calls:
        decision.run.memory[_KEY] = reply.tool_calls


def id_of(call: Call) -> str | None:
    """``None`` unless exactly one call of the reply has this name and these arguments."""
    requested = call.run.memory.get(_KEY, ()) if call.origin.from_model else ()
    ids = [each.id for each in requested if each.name == call.name and _is_for(call, each)]
    return ids[0] or None if len(ids) == 1 else None


def _is_for(call: Call, requested: RequestedCall) -> bool:
    with suppress(ValueError, RecursionError):
        return bool(as_data(requested.arguments or {}) == call.arguments)
    return False
