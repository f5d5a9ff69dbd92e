"""Test mode: a tool that is not a read gets its stand-in, or is refused."""

from typing import Any

from agentguard.core.call import Call
from agentguard.core.chain import Middleware, Proceed
from agentguard.core.errors import PolicyError

RULE = "tool.test_mode"


def in_test_mode(call: Call) -> bool:
    return call.run.harness is not None and call.run.harness.test_mode


def rehearsal_stage(dry_run: Proceed | None) -> Middleware:
    async def stage(call: Call, proceed: Proceed) -> Any:
        if not in_test_mode(call):
            return await proceed(call)
        call.stand_in = dry_run or _refuse
        if dry_run is None and not (call.run.harness and call.run.harness.stands_in_for(call)):
            await call.open_ledger().commit(dry=True)  # one that needs approval waits for it first
            await _refuse(call)
        return await proceed(call)

    return stage


async def _refuse(call: Call) -> None:
    message = f"{call.name} was not run: in test mode, a tool that is not a read needs a dry_run"
    error = call.make_error(PolicyError, RULE, message, f"{call.name} is switched off for now.")
    call.refuse(error)
    raise error  # shadow mode is no reason to let a test write
