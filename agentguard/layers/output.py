"""The output layer: what an answer must be before a user sees it."""

from collections.abc import Callable, Mapping
from typing import Any

from agentguard.engine.bodies import Body
from agentguard.engine.call import Call
from agentguard.engine.config import GuardConfig
from agentguard.engine.deadlines import Deadline
from agentguard.engine.flows import accepting
from agentguard.engine.functions import Functions
from agentguard.engine.middleware import Proceed
from agentguard.engine.streaming import is_stream
from agentguard.layers.runs import EntryPoint
from agentguard.layers.streams import AnswerFlow
from agentguard.rules.checks import ResultChecks
from agentguard.rules.contracts.answers import NO_TRACEBACK, AnswerContract
from agentguard.rules.contracts.inputs import SessionId
from agentguard.rules.contracts.results import Results, item_type
from agentguard.rules.grounding.answers import GroundedAnswer, RememberAnswer
from agentguard.rules.resilience.fallback import Fallbacks


class OutputFunction(EntryPoint):
    layer = "output"
    RULES = (SessionId, RememberAnswer, Fallbacks, ResultChecks, GroundedAnswer, AnswerContract)
    ids = ("output.error", "output.timeout")

    def __init__(
        self, config: GuardConfig, function: Callable[..., Any], options: Mapping[str, Any]
    ) -> None:
        super().__init__(config, function, options)
        self.own_checks = self.checks("checks")
        config.shared(Functions).add(self)

    def configure(self) -> None:
        annotation = self.parameters.annotation("return")
        about = f"{self.name}: the return annotation", "output.contract", "The answer is not valid"
        self._items = Results(item_type(annotation), *about)
        self.returns = self._items if self.kind.is_generator else Results(annotation, *about)

    def attempt_by(self, body: Body, deadline: Deadline | None) -> Proceed:
        """A stream is checked as one text, so it has a flow in place of ``accept``."""
        if self.kind.is_generator:
            return body.stream(self._flow, deadline)
        produce = accepting(body, None, streams=False, deadline=deadline)

        async def attempt(call: Call) -> Any:
            answer = await produce(call)
            if call.progress.streams or is_stream(answer):
                source = body.source(call, answer, deadline)
                return await source.pump(self._flow(call), announce=True)
            return await self.accept.apply(call, answer)

        return attempt

    def _flow(self, call: Call) -> AnswerFlow:
        return AnswerFlow(call, (NO_TRACEBACK, *self.own_checks), self._items)
