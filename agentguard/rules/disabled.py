"""A tool that a person has switched off."""

from collections.abc import Coroutine
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Proceed
from agentguard.engine.rule import Rule
from agentguard.errors import PolicyError

RULE = "tool.disabled"


class Disabled(Rule):
    ids = (RULE,)

    def __init__(self, target: GuardedFunction) -> None:
        self.applies = bool(target.options.get("disabled"))

    def prepare(self, call: Call) -> None:
        _refuse(call)


class DisabledMeanwhile(Rule):
    """A call may wait minutes for a retry or an approver, under the rules that it began with."""

    needs = "present"

    def __init__(self, target: GuardedFunction) -> None:
        may_wait = target.effect != "read" or any(map(target.options.get, ("retry", "risk")))
        self.applies = may_wait and target.config.follower is not None

    def around(self, call: Call, proceed: Proceed) -> Coroutine[Any, Any, Any]:
        if call.origin.target.options.get("disabled"):
            _refuse(call)
        return proceed(call)


def _refuse(call: Call) -> None:
    feedback = (
        f"{call.name} has been switched off for now, and was not run. Do not call it again. Go on "
        "without it, or tell the user that this cannot be done at the moment."
    )
    error = call.make_error(
        PolicyError, RULE, f"{call.name} is disabled", feedback, kind="business"
    )
    error.may_end_run = False  # the model could not have known. If it insists, that is a loop.
    call.refuse(error)
