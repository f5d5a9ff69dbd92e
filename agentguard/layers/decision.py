"""The decision layer: a call to a model."""

from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from typing import Any, ClassVar, TypedDict

from agentguard.engine.bodies import Body
from agentguard.engine.call import Call
from agentguard.engine.check import Check
from agentguard.engine.config import GuardConfig
from agentguard.engine.deadlines import Deadline
from agentguard.engine.function import GuardedFunction
from agentguard.engine.functions import Functions
from agentguard.engine.middleware import Proceed, compose
from agentguard.engine.rule import Rule
from agentguard.engine.run import Run
from agentguard.engine.sources import EndedStream, Flow, Holding
from agentguard.engine.streaming import emit, is_stream
from agentguard.layers.streams import GatheredReply, ReplyFlow
from agentguard.options import require_known
from agentguard.parsing.contract import load_repairs
from agentguard.parsing.type_contract import contract_for
from agentguard.rules.budgets.allowance import RunBudget
from agentguard.rules.budgets.usage import count_usage, count_usage_on
from agentguard.rules.contracts.call_ids import CallIds
from agentguard.rules.contracts.endings import failure_of
from agentguard.rules.contracts.histories import BrokenHistory
from agentguard.rules.contracts.reask import ReplyContract
from agentguard.rules.contracts.reasoning import InlineReasoning
from agentguard.rules.contracts.text_calls import TextCalls
from agentguard.rules.grounding.answers import GroundedReply, holds_streams
from agentguard.rules.loops.text import RepeatingReply
from agentguard.rules.resilience.breaker import Breaker
from agentguard.rules.resilience.circuits import Breakers
from agentguard.rules.resilience.fallback import Fallbacks
from agentguard.rules.resilience.retry import Retries, Retry
from agentguard.rules.resilience.slow import Slow
from agentguard.rules.setup.traffic import OPEN_A_RUN, UnmeteredRun, restarted_budget
from agentguard.rules.window.window import FitWindow


class DecisionOptions(TypedDict, total=False):
    """The keyword options of ``guard.decision`` and ``guard.wrap``."""

    reasks: int
    """How often the model is asked again after a reply that cannot be used; 2 by default."""
    param: str | None
    """The parameter to which feedback is added; by default, ``messages`` or ``prompt``."""
    retry: int | Retry | None
    """How often a transient error is retried. Without ``guard.wrap``, the default is never."""
    timeout: float | None
    """Seconds for each attempt, or ``GuardTimeoutError`` is raised. No limit by default."""
    slow: float | None
    """Seconds after which a warning is recorded for the whole call."""
    breaker: bool | Breaker | None
    """Stops calling a model that keeps failing. ``True`` is ``Breaker()``. Off by default."""
    fallback: Callable[..., Any] | Sequence[Callable[..., Any]] | None
    """Called with the same arguments when all attempts have failed; or several, in order."""
    checks: Check | Sequence[Check]
    """Checks on the parsed value, or on the response if the decision has no type."""


class _YieldValue(Rule):
    """A typed decision that is written as a generator yields its one value."""

    needs = "function"

    def __init__(self, target: GuardedFunction) -> None:
        self.applies = target.kind.is_generator and target.returns is not None

    async def around(self, call: Call, proceed: Proceed) -> None:
        await emit(call, await proceed(call))


class DecisionFunction(GuardedFunction):
    layer = "decision"
    RULES: ClassVar[tuple[type[Rule], ...]] = (
        UnmeteredRun,
        _YieldValue,
        Slow,
        Fallbacks,
        BrokenHistory,
        FitWindow,
        GroundedReply,
        ReplyContract,
        # For each reply, from the last up
        CallIds,
        TextCalls,
        InlineReasoning,
        RepeatingReply,
        # For each attempt
        Retries,
        RunBudget,
        Breakers,
    )
    ids = ("decision.error", "decision.refused", "decision.timeout")

    def __init__(
        self, config: GuardConfig, function: Callable[..., Any], spec: Any, options: DecisionOptions
    ) -> None:
        super().__init__(config, function, options)
        require_known("guard.decision", "option", options, DecisionOptions.__annotations__)
        load_repairs()
        self._spec = spec
        self.own_class = spec if is_dataclass(spec) or hasattr(spec, "model_fields") else None
        self.value_checks = self.checks("checks")
        # Those of a typed decision are for its value, and cannot judge just any reply.
        self.own_checks = self.value_checks if spec is None else ()
        config.shared(Functions).add(self)

    def configure(self) -> None:
        if self._spec is not None:
            self.returns = contract_for(self._spec, f"{self.name}: the decision's type")

    def run_for(self, arguments: dict[str, Any], current: Run | None) -> Run:
        if current is None and self.was_called:
            reason = f"with each call of {self.name}, which is made outside a run"
            restarted_budget(self.config, self.name, reason, f"{OPEN_A_RUN}.")
        return super().run_for(arguments, current)

    def attempt_by(self, body: Body, deadline: Deadline | None) -> Proceed:
        # A generator does nothing until it is asked for an item, which has its own deadline.
        timed = [deadline.around] if deadline and not body.is_generator else []
        produce, is_typed = compose([*timed, _count_usage], body.call), self.returns is not None

        async def attempt(call: Call) -> Any:
            response = await produce(call)
            if not is_typed and (call.progress.streams or is_stream(response)):
                flow: Flow = ReplyFlow(call, self.value_checks)
                held: list[Any] = []
                flow = Holding(flow, held) if holds_streams(self.config) else flow
                source = body.source(call, response, deadline)
                return EndedStream(held, await source.pump(flow, announce=True))
            if not is_stream(response):
                return response
            gathered = GatheredReply(call, self.returns)
            await body.source(call, response, deadline).pump(gathered)
            count_usage(call, gathered.other)
            return gathered.streamed.whole() if gathered.other is None else gathered.other

        return attempt


async def _count_usage(call: Call, proceed: Proceed) -> Any:
    # Inside the deadline, so that a reply which comes too late is still paid for.
    try:
        response = await proceed(call)
    except Exception as error:
        count_usage_on(call, error)
        raise
    reply = count_usage(call, response)
    # Here, beneath retry and the breaker, since this failure is the provider's.
    if reply is not None and reply.ending == "failed" and call.config.enforces("decision.failed"):
        raise failure_of(call, reply)
    return response
