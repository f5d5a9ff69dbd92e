"""Passing the tokens that a reply used on to every budget that they count against."""

from agentguard.engine.call import Call
from agentguard.errors import BudgetError
from agentguard.providers.usage import Tokens
from agentguard.rules.budgets.meters import meters_around
from agentguard.rules.budgets.prices import Prices, Unpriced
from agentguard.runtime.finalizers import in_finalizer, when_safe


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
