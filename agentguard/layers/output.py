"""The output layer: what an answer must be before a user sees it."""

from collections.abc import Callable
from typing import Any

from agentguard.engine.bodies import Body
from agentguard.engine.call import Call
from agentguard.engine.check import Check
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Proceed
from agentguard.engine.offloading import offloaded
from agentguard.engine.streaming import is_stream
from agentguard.engine.verdicts import run_checks
from agentguard.layers.flows import accepting
from agentguard.layers.runs import settle_failure
from agentguard.layers.stream_flows import AnswerFlow
from agentguard.layers.wiring import Wiring
from agentguard.rules.contracts.answers import NoTraceback, check_not_empty
from agentguard.rules.contracts.inputs import session_stage
from agentguard.rules.contracts.results import Results, item_type
from agentguard.rules.resilience.timeout import Deadline


class OutputFunction(GuardedFunction):
    layer = "output"
    takes_session = True

    def __init__(
        self,
        wiring: Wiring,
        function: Callable[..., Any],
        fallback: Any,
        checks: Any,
        timeout: float | None,
    ) -> None:
        super().__init__(wiring, function)
        self._fallback, self._timeout = fallback, timeout
        self.own_checks = self.checks("checks", checks)
        self._checks: tuple[Check, ...] = (NoTraceback(), *self.own_checks)
        wiring.others.add(self)

    def chain(self) -> Proceed:
        annotation, checks = self.parameters.annotation("return"), self._checks
        place, lead = f"{self.name}: the return annotation", "The answer is not valid"
        items = Results(item_type(annotation), place, "output.contract", lead)
        whole = (
            items if self.kind.is_generator else Results(annotation, place, "output.contract", lead)
        )

        def flow(call: Call) -> AnswerFlow:
            return AnswerFlow(call, checks, items, stops_loops=self.wiring.loops is not None)

        def handler_for(body: Body, deadline: Deadline | None = None) -> Proceed:
            if self.kind.is_generator:
                return body.stream(flow, deadline)
            produce = accepting(body, None, streams=False, deadline=deadline)

            async def handler(call: Call) -> Any:
                answer = await produce(call)
                if call.streams or is_stream(answer):
                    return await body.source(call, answer, deadline).pump(flow(call), announce=True)
                check_not_empty(call, answer)
                answer = await offloaded(call, answer, whole.check, call, answer)
                return await run_checks(call, checks, answer)

            return handler

        stages = [settle_failure, session_stage, self.fallback(self._fallback, handler_for)]
        return self.around(stages, handler_for(self.body(), self.deadline(self._timeout)))
