"""What a reply cost, by the user's prices or those of genai-prices, and charging it to budgets."""

import re
from collections.abc import Mapping
from typing import Any

from agentguard.engine.call import Call
from agentguard.errors import BudgetError, ConfigError
from agentguard.options import require_amount
from agentguard.providers.chat import tokens_of
from agentguard.providers.fields import string
from agentguard.providers.replies import Reply
from agentguard.providers.usage import Tokens
from agentguard.rules.budgets.listed_prices import Unpriced, listed_cost
from agentguard.rules.budgets.meters import meters_around
from agentguard.rules.budgets.usage import billed_apart
from agentguard.runtime.finalizers import in_finalizer, when_safe

_DATED = r"-\d{4}-?\d\d-?\d\d$"


class Prices:
    def __init__(self, own: Any) -> None:
        example = 'prices={"model": (input, output)}, per million tokens'
        if not isinstance(own, Mapping | None):
            raise ConfigError(f"Write {example}")
        self._own = dict(own or {})
        for model, pair in self._own.items():
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise ConfigError(f"The price of {model!r} is not a pair. Write {example}")
            for price in pair:
                require_amount(f"a price of {model!r}", price, zero=True)

    def cost(self, model: str | None, tokens: Tokens, reply: Reply | None) -> float:
        if not isinstance(model, str):
            raise Unpriced("its reply names no model")
        provider, usage = (reply.provider, reply.usage) if reply else (None, None)
        cost = 0.0
        # Each is a request of its own: it has its own tier, and an advisor is another model.
        for iteration in billed_apart(usage):
            own, by = tokens_of(iteration), string(iteration, "model") or model
            tokens = Tokens(*(max(left - n, 0) for left, n in zip(tokens, own, strict=True)))
            try:
                cost += self._of_request(by, own, provider, iteration)
            except Unpriced:
                cost += self._of_request(model, own, provider, iteration)
        return cost + self._of_request(model, tokens, provider, usage)

    def _of_request(self, model: str, tokens: Tokens, provider: str | None, usage: Any) -> float:
        if own := self._own.get(model) or self._own.get(re.sub(_DATED, "", model)):
            return float(tokens.input * own[0] + tokens.output * own[1]) / 1e6
        return listed_cost(model, tokens, provider, usage)


def charge(
    call: Call, model: str | None, tokens: Tokens, cost: float | None, reply: Reply | None
) -> None:
    """Raises, after counting all that can be counted, if money is limited and the price unknown."""
    meters, unpriced = meters_around(call), None
    needed = [config for config, meter in meters if meter.measure == "cost"]
    if needed and cost is None and any(tokens):
        if in_finalizer():  # looking up a price may import a package
            when_safe(charge, call, model, tokens, cost, reply)
            return
        try:
            cost = needed[0].settings[Prices].cost(model, tokens, reply)
        except Unpriced as error:
            unpriced = error
    if (executor := call.run.executor) is not None:
        when_safe(executor.spent, call, model, tokens, cost, reply)
    call.run.count(tokens, cost or 0.0)
    for config, meter in meters:
        amount = {"tokens": tokens.input + tokens.output, "cost": cost}.get(meter.measure)
        meter.charge(config, call, amount or 0)
    if unpriced is not None:
        message = f"a budget in money cannot count {call.name}: {unpriced}"
        call.refuse(call.make_error(BudgetError, "budget.unpriced", message), ends=call.run)
