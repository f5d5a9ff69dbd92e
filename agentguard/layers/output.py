"""The output layer: what an answer must be before a user sees it."""

from collections.abc import Callable, Iterable
from typing import Any

from agentguard.contracts.answers import check_no_traceback, check_not_empty
from agentguard.contracts.inputs import session_stage
from agentguard.contracts.results import Results, item_type
from agentguard.core.call import Call
from agentguard.core.chain import Proceed
from agentguard.core.options import callables
from agentguard.core.text import is_blank
from agentguard.core.verdicts import Check, run_checks
from agentguard.layers.bodies import Body
from agentguard.layers.flows import HeldForChecks, accepting
from agentguard.layers.runs import settle_failure
from agentguard.layers.site import Site
from agentguard.layers.wiring import Wiring

_TRACEBACK_CONTEXT = 700


class OutputSite(Site):
    layer = "output"
    takes_session = True

    def __init__(
        self, wiring: Wiring, function: Callable[..., Any], fallback: Any, checks: Any
    ) -> None:
        super().__init__(wiring, function)
        self._fallback = fallback
        self._checks = callables(f"{self.name}: checks", checks)

    def chain(self) -> Proceed:
        annotation = self.parameters.annotation("return")
        spec = item_type(annotation) if self.kind.is_generator else annotation
        place = f"{self.name}: the return annotation"
        results = Results(spec, place, "output.contract", "The answer is not valid")

        async def accept(call: Call, answer: Any) -> Any:
            check_not_empty(call, answer)
            answer = results.check(call, answer)
            check_no_traceback(call, answer)
            return await run_checks(call, self._checks, answer)

        def handler_for(body: Body) -> Proceed:
            if self.kind.is_generator:
                return body.stream(lambda call: AnswerFlow(call, results, self._checks))
            return accepting(body, accept, streams=False)

        stages = [settle_failure, session_stage, self.fallback(self._fallback, handler_for)]
        return self.around(stages, handler_for(self.body()))


class AnswerFlow:
    def __init__(self, call: Call, results: Results, checks: tuple[Check, ...]) -> None:
        self._call, self._results = call, results
        self._checked = HeldForChecks(call, checks)
        self._blanks: list[str] | None = []
        """Held while nothing else has come, so that a fallback can still replace the stream."""
        self._recent = ""

    async def feed(self, item: Any) -> Iterable[Any]:
        call = self._call
        item = self._results.check(call, item)
        if self._blanks is not None and isinstance(item, str) and is_blank(item):
            self._blanks.append(item)
            return ()
        if isinstance(item, str):
            self._recent = self._recent[-_TRACEBACK_CONTEXT:] + item
        if call.excused is None:
            check_no_traceback(call, self._recent if isinstance(item, str) else item)
        items, self._blanks = [*(self._blanks or ()), item], None
        return [ready for each in items for ready in await self._checked.feed(each)]

    async def end(self) -> Iterable[Any]:
        if self._blanks is not None:
            check_not_empty(self._call, "")
            return self._blanks
        return await self._checked.end()
