"""What a reply cost, by the user's prices or those of genai-prices, and charging it to budgets."""

import re
from collections.abc import Mapping
from typing import Any

from agentguard.engine.call import Call
from agentguard.errors import BudgetError, ConfigError
from agentguard.options import require_amount
from agentguard.providers.usage import Tokens
from agentguard.rules.budgets.meters import meters_around
from agentguard.runtime.finalizers import in_finalizer, when_safe

_DATED = r"-\d{4}-?\d\d-?\d\d$"


class Unpriced(Exception):
    pass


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

    def cost(self, model: str | None, tokens: Tokens) -> float:
        if not isinstance(model, str):
            raise Unpriced("its reply names no model")
        if own := self._own.get(model) or self._own.get(re.sub(_DATED, "", model)):
            return float(tokens.input * own[0] + tokens.output * own[1]) / 1e6
        try:
            import genai_prices
        except ImportError:
            raise Unpriced(
                f"{model} is not in prices=, and the 'prices' extra is missing"
            ) from None
        usage = genai_prices.Usage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cache_read_tokens=tokens.cache_read or None,
            cache_write_tokens=tokens.cache_write or None,
        )
        try:
            return float(genai_prices.calc_price(usage, model).total_price)
        except (LookupError, ValueError):
            raise Unpriced(f"{model} has no known price; give it one in prices=") from None


def charge(call: Call, model: str | None, tokens: Tokens, cost: float | None) -> None:
    """Raises, after counting all that can be counted, if money is limited and the price unknown."""
    meters, unpriced = meters_around(call), None
    needed = [config for config, meter in meters if meter.measure == "cost"]
    if needed and cost is None and any(tokens):
        if in_finalizer():  # looking up a price may import a package
            when_safe(charge, call, model, tokens, cost)
            return
        try:
            cost = needed[0].settings[Prices].cost(model, tokens)
        except Unpriced as error:
            unpriced = error
    call.run.count(tokens, cost or 0.0)
    for config, meter in meters:
        amount = {"tokens": tokens.input + tokens.output, "cost": cost}.get(meter.measure)
        meter.charge(config, call, amount or 0)
    if unpriced is not None:
        message = f"a budget in money cannot count {call.name}: {unpriced}"
        call.refuse(call.make_error(BudgetError, "budget.unpriced", message), ends=call.run)
