"""Under an executor that runs no writes, a tool that is not a read gets its stand-in."""

from collections.abc import Coroutine
from typing import Any

from agentguard.engine.batch import batch_of
from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Proceed
from agentguard.engine.rule import Rule
from agentguard.errors import PolicyError

RULE = "tool.test_mode"


class DryRun(Rule):
    ids = (RULE,)
    needs = "function"

    def __init__(self, target: GuardedFunction) -> None:
        self.applies, given = target.effect != "read", target.options.get("dry_run")
        self._stand_in = target.body_of(given, "dry_run").run if given and self.applies else None

    def around(self, call: Call, proceed: Proceed) -> Coroutine[Any, Any, Any]:
        if (executor := call.run.executor) is None or executor.runs_writes:
            return proceed(call)
        call.progress.stand_in = self._stand_in or _refuse
        return proceed(call) if self._stand_in or executor.answers(call) else _refuse(call)


async def _refuse(call: Call) -> None:
    await batch_of(call).commit(dry=True)  # one that needs approval waits for it first
    message = f"{call.name} was not run: in test mode, a tool that is not a read needs a dry_run"
    error = call.make_error(PolicyError, RULE, message, f"{call.name} is switched off for now.")
    call.refuse(error)
    raise error  # shadow mode is no reason to let a test write
