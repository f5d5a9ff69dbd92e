"""The decision layer: a call to a model."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypedDict

from agentguard.engine.bodies import Body
from agentguard.engine.call import Call
from agentguard.engine.check import Check
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Middleware, Proceed, compose
from agentguard.engine.offloading import offloaded
from agentguard.engine.streaming import emit, is_stream
from agentguard.engine.verdicts import run_checks
from agentguard.errors import ConfigError
from agentguard.layers.reask import reask_stage
from agentguard.layers.runs import settle_failure
from agentguard.layers.stream_flows import GatheredReply, ReplyFlow
from agentguard.layers.windowing import window_stage
from agentguard.layers.wiring import Wiring
from agentguard.options import require_count, require_known
from agentguard.parsing.contract import Contract, load_repairs
from agentguard.parsing.type_contract import contract_for
from agentguard.rules.budgets.allowance import run_budget
from agentguard.rules.contracts.replies import accept_reply, count_usage
from agentguard.rules.resilience.breaker import Breaker
from agentguard.rules.resilience.retry import Retry, as_retry, retry_stage
from agentguard.rules.resilience.timeout import Deadline

DEFAULT_REASKS = 2


class DecisionOptions(TypedDict, total=False):
    reasks: int
    param: str | None
    retry: int | Retry | None
    timeout: float | None
    slow: float | None
    breaker: bool | Breaker | None
    fallback: Callable[..., Any] | Sequence[Callable[..., Any]] | None
    checks: Check | Sequence[Check]


class DecisionFunction(GuardedFunction):
    layer = "decision"

    def __init__(
        self, wiring: Wiring, function: Callable[..., Any], spec: Any, options: DecisionOptions
    ) -> None:
        super().__init__(wiring, function)
        require_known("guard.decision", "option", options, DecisionOptions.__annotations__)
        load_repairs()
        self._spec, self._options = spec, options
        self.value_checks = self.checks("checks", options.get("checks"))
        # Those of a typed decision are for its value, and cannot judge just any reply.
        self.own_checks = self.value_checks if spec is None else ()
        wiring.others.add(self)

    @cached_property
    def contract(self) -> Contract | None:
        spec = self._spec
        return None if spec is None else contract_for(spec, f"{self.name}: the decision's type")

    def chain(self) -> Proceed:
        options, contract, checks = self._options, self.contract, self.value_checks
        retry, deadline = as_retry(options.get("retry")), self.deadline(options.get("timeout"))
        stops_loops = self.wiring.loops is not None

        async def accept(call: Call, response: Any) -> Any:
            if contract is None and call.streams:
                return response  # it has been handed on already
            value = await offloaded(call, response, accept_reply, call, contract, response)
            return await run_checks(call, checks, value)

        def asking(body: Body, deadline: Deadline | None) -> Proceed:
            # A generator does nothing until it is asked for an item, which has its own deadline.
            timed = deadline.stage if deadline and not body.is_generator else None
            produce = compose([timed, _count_usage], body.call)

            async def handler(call: Call) -> Any:
                response = await produce(call)
                if contract is None and (call.streams or is_stream(response)):
                    flow = ReplyFlow(call, checks, stops_loops=stops_loops)
                    return await body.source(call, response, deadline).pump(flow, announce=True)
                if not is_stream(response):
                    return response
                gathered = GatheredReply(call, (), stops_loops=stops_loops, keep=True)
                await body.source(call, response, deadline).pump(gathered)
                count_usage(call, gathered.other)
                return gathered.streamed.whole() if gathered.other is None else gathered.other

            return handler

        def standing_in(body: Body) -> Proceed:
            return compose([reask_stage(accept, 0, self.parameters, None)], asking(body, None))

        window, param = self.wiring.window, options.get("param") or "messages"
        stages = [
            settle_failure,
            _emit_result if self.kind.is_generator and contract is not None else None,
            self.slow(options.get("slow")),
            self.fallback(options.get("fallback"), standing_in),
            window_stage(window, param) if window else None,
            self._reask(accept),
            retry_stage(retry),
            run_budget,
            self.breaker(options.get("breaker"), options.get("timeout")),
        ]
        return self.around(stages, asking(self.body(), deadline))

    def _reask(self, accept: Any) -> Middleware:
        reasks, param = self._options.get("reasks", DEFAULT_REASKS), self._options.get("param")
        require_count("reasks", reasks, 0)
        if param is not None:
            self.parameters.subject(param)
        else:
            param = next((n for n in ("messages", "prompt") if n in self.parameters.declared), None)
        if param is None and reasks and (self._spec is not None or "reasks" in self._options):
            raise ConfigError(
                f"{self.name} has no messages or prompt parameter to carry feedback, so it cannot "
                'be asked again. Name one with param="...", or set reasks=0.'
            )
        return reask_stage(accept, reasks if param else 0, self.parameters, param)


async def _count_usage(call: Call, proceed: Proceed) -> Any:
    # Inside the deadline, so that a reply which comes too late is still paid for.
    response = await proceed(call)
    count_usage(call, response)
    return response


async def _emit_result(call: Call, proceed: Proceed) -> None:
    await emit(call, await proceed(call))
