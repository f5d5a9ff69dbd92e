"""The user's own checks and the ready-made ones: on a call, on a request, and on a result."""

from collections.abc import Coroutine
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Proceed
from agentguard.engine.rule import Rule
from agentguard.engine.verdicts import run_checks
from agentguard.errors import ConfigError


class _Checks(Rule):
    ids = ("check.crashed", "check.skipped")
    needs = "present"
    option = "checks"

    def __init__(self, target: GuardedFunction) -> None:
        self._checks = target.checks(self.option)
        self.applies = bool(self._checks)


class Before(_Checks):
    option = "before"

    async def prepare(self, call: Call) -> None:
        await run_checks(call, self._checks, call)


class BeforeAgain(_Checks):
    """After a retry's wait or an approval, a permission may have been revoked."""

    option = "before"

    def around(self, call: Call, proceed: Proceed) -> Coroutine[Any, Any, Any]:
        is_stale = call.attempt > 1 or call.progress.has_waited
        return self._check_again(call, proceed) if is_stale else proceed(call)

    async def _check_again(self, call: Call, proceed: Proceed) -> Any:
        approved = call.arguments
        await run_checks(call, self._checks, call)
        call.arguments = approved  # only the verdicts count this time
        return await proceed(call)


class RequestChecks(_Checks):
    def __init__(self, target: GuardedFunction) -> None:
        super().__init__(target)
        if self.applies and target.subject is None:
            raise ConfigError(f"{target.name} has no parameter for its checks to see")
        self._subject, self._parameters = str(target.subject), target.parameters

    async def prepare(self, call: Call) -> None:
        value = call.arguments.get(self._subject, self._parameters.default(self._subject))
        if (checked := await run_checks(call, self._checks, value)) is not value:
            call.arguments = {**call.arguments, self._subject: checked}


class ResultChecks(_Checks):
    async def accept(self, call: Call, result: Any) -> Any:
        return await run_checks(call, self._checks, result)
