"""Standing in for a function that has failed."""

from collections.abc import Sequence
from typing import Any, NoReturn

from agentguard.engine.call import Call
from agentguard.engine.middleware import Middleware, Proceed
from agentguard.errors import ConfigError
from agentguard.runtime.failures import describe, is_healable

_ANSWER_WITHOUT = (
    "{tool} is unavailable. Do not call it again. Answer as well as you can without it, and tell "
    "the user that you could not use it. Do not make up what it would have returned."
)


def answer_without_tool(*args: Any, **kwargs: Any) -> NoReturn:
    """A tool's last fallback: the model is told to answer without the tool, and to say so.

    ``dispatch`` returns that as ``ok=False``. A direct call has no model to tell, and still raises.
    """
    raise ConfigError("Pass answer_without_tool as a tool's fallback=; it is not for calling.")


def fallback_stage(
    alternatives: Sequence[tuple[str, Proceed]], *, then_tell_model: bool
) -> Middleware:
    """Each alternative is a name, and a handler that holds its result to the same contract."""

    async def stage(call: Call, proceed: Proceed) -> Any:
        call.remedy = "degraded"
        try:
            return await proceed(call)
        except Exception as error:
            if not _may_stand_in(call, error):
                raise
            if not call.config.enforces(call.rule_of(error)):
                call.settle(error, "degraded")
                raise
            call.error = failure = error
        call.remedy = "blocked"
        reply = call.reply

        for name, alternative in alternatives:
            call.reply = reply
            try:
                result = await alternative(call)
            except BaseException as error:
                if isinstance(error, Exception) and _may_stand_in(call, error):
                    call.report("fallback.failed", f"the fallback {name} raised {describe(error)}")
                    continue
                call.settle(failure, "degraded" if call.emitted else "warned")
                raise
            call.settle(failure, "degraded")
            call.outcome = "degraded"
            return result

        if then_tell_model and call.dispatched:
            call.settle(failure, "degraded")
            call.settled, call.outcome = failure, "degraded"
            call.notes += (_ANSWER_WITHOUT.format(tool=call.name),)
        raise failure

    return stage


def _may_stand_in(call: Call, error: Exception) -> bool:
    # An apology can follow a write that went wrong. A substitute result would hide it.
    hides_write = call.has_effects and call.layer != "output"
    return is_healable(error) and not (call.emitted or hides_write or call.run.ended)
