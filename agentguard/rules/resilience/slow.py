"""A warning for calls that are merely slow."""

from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Proceed
from agentguard.engine.rule import Rule
from agentguard.options import require_amount


class Slow(Rule):
    ids = ("{layer}.slow",)
    needs = "function"

    def __init__(self, target: GuardedFunction) -> None:
        self._seconds: Any = target.options.get("slow")
        self.applies = self._seconds is not None
        if self.applies:
            require_amount("slow", self._seconds)

    async def around(self, call: Call, proceed: Proceed) -> Any:
        started = call.config.clock.now()
        result = await proceed(call)
        if (took := call.config.clock.now() - started) > self._seconds:
            message = f"{call.name} took {took:.3g} s, over {self._seconds:g} s"
            call.report(f"{call.layer}.slow", message)
        return result
