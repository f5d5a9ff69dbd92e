"""The input layer: what a request must be before the agent sees it."""

from collections.abc import Callable
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Middleware, Proceed
from agentguard.engine.offloading import offloaded
from agentguard.engine.verdicts import run_checks
from agentguard.errors import ConfigError
from agentguard.layers.flows import accepting
from agentguard.layers.runs import settle_failure
from agentguard.layers.wiring import Wiring
from agentguard.options import names, require_count
from agentguard.rules.contracts.arguments import Arguments, admission
from agentguard.rules.contracts.inputs import session_stage, text_stage
from agentguard.rules.loops.calls import start_turn


class InputFunction(GuardedFunction):
    layer = "input"
    takes_session = True

    def __init__(
        self,
        wiring: Wiring,
        function: Callable[..., Any],
        max_chars: int,
        checks: Any,
        param: str | None,
        ignore: Any,
    ) -> None:
        super().__init__(wiring, function, ignore=names("ignore", ignore))
        require_count(f"{self.name}: max_chars", max_chars)
        self.max_chars = max_chars
        self.own_checks = self.checks("checks", checks)
        self.subject = self.parameters.subject(param)
        if self.own_checks and self.subject is None:
            raise ConfigError(f"{self.name} has no parameter for its checks to see")
        wiring.others.add(self)

    def chain(self) -> Proceed:
        lead = f"The input to {self.name} is not valid"
        admit = admission(Arguments(self.name, self.parameters), "input.contract", lead)

        async def contract_stage(call: Call, proceed: Proceed) -> Any:
            await offloaded(call, call.arguments, admit, call)
            return await proceed(call)

        stages = [
            settle_failure,
            session_stage,
            text_stage(self.subject, self.max_chars),
            contract_stage,
            self._check_stage(self.subject) if self.own_checks and self.subject else None,
            _new_turn,
        ]
        return self.around(stages, accepting(self.body(), None, streams=self.kind.is_generator))

    def describe(self, call: Call) -> None:
        call.subject = self.subject
        if isinstance(request := call.arguments.get(self.subject or ""), str):
            call.size = len(request)

    def _check_stage(self, subject: str) -> Middleware:
        async def stage(call: Call, proceed: Proceed) -> Any:
            value = call.arguments.get(subject, self.parameters.default(subject))
            if (checked := await run_checks(call, self.own_checks, value)) is not value:
                call.arguments = {**call.arguments, subject: checked}
            return await proceed(call)

        return stage


async def _new_turn(call: Call, proceed: Proceed) -> Any:
    # A guarded helper that the agent calls on each round must not wipe the history each time.
    if not any(outer.layer == "input" and outer.run is call.run for outer in call.enclosing()):
        start_turn(call)
    return await proceed(call)
