"""Standing in for a function that has failed."""

from typing import Any, NoReturn

from agentguard.engine.call import Call
from agentguard.engine.check import name_of
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Proceed
from agentguard.engine.rule import Rule
from agentguard.errors import ConfigError
from agentguard.options import callables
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


class Fallbacks(Rule):
    ids = ("fallback.failed",)
    needs = "function"

    def __init__(self, target: GuardedFunction) -> None:
        functions = list(callables("fallback", target.options.get("fallback")))
        self.applies, self._target = bool(functions), target
        self._then_tell_model = target.layer == "tool" and functions[-1:] == [answer_without_tool]
        if self._then_tell_model:
            functions.pop()
        if answer_without_tool in functions:
            raise ConfigError("answer_without_tool can only be a tool's last fallback")
        self._bodies = [(name_of(each), target.body_of(each, "fallback")) for each in functions]

    def prepare(self, call: Call) -> None:
        call.progress.remedy = "degraded"

    async def recover(self, call: Call, error: Exception, proceed: Proceed) -> Any:
        progress, reply = call.progress, call.reply
        if not _may_stand_in(call, error):
            raise error
        if not call.config.enforces(call.rule_of(error)):
            call.settle(error, "degraded")
            raise error
        call.error, progress.remedy = error, "blocked"

        for name, body in self._bodies:
            call.reply = reply
            try:
                result = await self._target.fall_back_on(body)(call)
            except BaseException as its:
                if isinstance(its, Exception) and _may_stand_in(call, its):
                    call.report("fallback.failed", f"the fallback {name} raised {describe(its)}")
                    continue
                call.settle(error, "degraded" if progress.emitted else "warned")
                raise
            call.settle(error, "degraded")
            progress.outcome = "degraded"
            return result

        if self._then_tell_model and call.origin.from_model:
            call.settle(error, "degraded")
            progress.settled, progress.outcome = error, "degraded"
            progress.notes += (_ANSWER_WITHOUT.format(tool=call.name),)
        raise error


def _may_stand_in(call: Call, error: Exception) -> bool:
    # An apology can follow a write that went wrong. A substitute result would hide it.
    hides_write = call.progress.has_effects and call.layer != "output"
    return is_healable(error) and not (call.progress.emitted or hides_write or call.run.ended)
