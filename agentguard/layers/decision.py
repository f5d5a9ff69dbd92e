"""The decision layer: a call to a model."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypedDict

from agentguard.contracts.replies import accept_reply, count_tokens, count_usage
from agentguard.core.call import Call
from agentguard.core.chain import Middleware, Proceed, compose
from agentguard.core.errors import ConfigError
from agentguard.core.options import callables, require_count, require_known
from agentguard.core.streaming import emit
from agentguard.core.verdicts import Check, run_checks
from agentguard.layers.bodies import Body
from agentguard.layers.flows import HeldForChecks
from agentguard.layers.reask import reask_stage
from agentguard.layers.runs import settle_failure
from agentguard.layers.site import Site
from agentguard.layers.wiring import Wiring
from agentguard.limits.allowance import run_budget
from agentguard.parsing.parse import contract_for
from agentguard.providers.fields import get
from agentguard.providers.replies import tokens_of
from agentguard.resilience.breaker import Breaker
from agentguard.resilience.retry import Retry, as_retry, retry_stage
from agentguard.resilience.timeout import Deadline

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


class DecisionSite(Site):
    layer = "decision"

    def __init__(
        self, wiring: Wiring, function: Callable[..., Any], spec: Any, options: DecisionOptions
    ) -> None:
        super().__init__(wiring, function)
        require_known("guard.decision", "option", options, DecisionOptions.__annotations__)
        self._spec, self._options = spec, options

    def chain(self) -> Proceed:
        options, spec = self._options, self._spec
        contract = None if spec is None else contract_for(spec, f"{self.name}: the decision's type")
        checks = callables("checks", options.get("checks"))
        retry, deadline = as_retry(options.get("retry")), self.deadline(options.get("timeout"))
        # A typed decision is one value, so its stream is gathered and the value is its one item.
        gathers = self.kind.is_generator and contract is not None
        streams = self.kind.is_generator and contract is None

        async def accept(call: Call, response: Any) -> Any:
            return await run_checks(call, checks, accept_reply(call, contract, response))

        def asking(body: Body, deadline: Deadline | None) -> Proceed:
            if streams:
                return body.stream(lambda call: ReplyFlow(call, checks), deadline)
            if gathers:
                return lambda call: _gather(call, body, deadline)
            return compose([deadline.stage if deadline else None, _count_usage], body.call)

        def standing_in(body: Body) -> Proceed:
            accept_once = None if streams else reask_stage(accept, 0, self.parameters, None)
            return compose([accept_once], asking(body, None))

        stages = [
            settle_failure,
            _emit_result if gathers else None,
            self.slow(options.get("slow")),
            self.fallback(options.get("fallback"), standing_in),
            None if streams else self._reask(accept),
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


class ReplyFlow(HeldForChecks):
    async def feed(self, item: Any) -> Iterable[Any]:
        if (usage := get(item, "usage")) is not None:
            count_tokens(self._call, get(item, "model"), tokens_of(usage))
        return await super().feed(item)


async def _count_usage(call: Call, proceed: Proceed) -> Any:
    # Inside the deadline, so that a reply which comes too late is still paid for.
    response = await proceed(call)
    count_usage(call, response)
    return response


async def _gather(call: Call, body: Body, deadline: Deadline | None) -> Any:
    items = []
    async with await body.open(call, deadline) as source:
        while (item := await source.advance()) is not source:
            items.append(item)
    if all(isinstance(item, str) for item in items):
        return "".join(items)
    if len(items) > 1:
        raise ConfigError(f"{call.name} has a type, so it must yield pieces of text, or one reply")
    count_usage(call, items[0])
    return items[0]


async def _emit_result(call: Call, proceed: Proceed) -> None:
    await emit(call, await proceed(call))
