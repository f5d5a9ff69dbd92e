"""Test mode: a tool that is not a read gets its stand-in, or is refused."""

from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.middleware import Middleware, Proceed
from agentguard.errors import PolicyError

RULE = "tool.test_mode"


def in_test_mode(call: Call) -> bool:
    return call.run.executor is not None and call.run.executor.test_mode


def dry_run_stage(dry_run: Proceed | None) -> Middleware:
    async def stage(call: Call, proceed: Proceed) -> Any:
        if not in_test_mode(call):
            return await proceed(call)
        call.stand_in = dry_run or _refuse
        if dry_run is None and not (call.run.executor and call.run.executor.stands_in_for(call)):
            await call.open_batch().commit(dry=True)  # one that needs approval waits for it first
            await _refuse(call)
        return await proceed(call)

    return stage


async def _refuse(call: Call) -> None:
    message = f"{call.name} was not run: in test mode, a tool that is not a read needs a dry_run"
    error = call.make_error(PolicyError, RULE, message, f"{call.name} is switched off for now.")
    call.refuse(error)
    raise error  # shadow mode is no reason to let a test write
