"""``Bill``: what a trial's model calls cost, whether or not the guard has a budget in money."""

from contextlib import suppress
from dataclasses import dataclass

from agentguard.engine.call import Call
from agentguard.providers.replies import Reply
from agentguard.providers.usage import Tokens
from agentguard.rules.budgets.listed_prices import Unpriced, listed_cost
from agentguard.rules.budgets.prices import Prices
from agentguard.testing.trajectory import Spending

_MOST_UNPRICED = 200


def load_prices() -> None:
    """Ahead of the first trial, whose time limit or event loop would otherwise pay for it."""
    with suppress(Unpriced):
        listed_cost("", Tokens(), None, None)


@dataclass
class _Charge:
    tokens: Tokens
    model: str | None
    prices: Prices
    reply: Reply | None


class Bill:
    """Its owner holds a lock. Prices are looked up late, so that they add to no call's latency."""

    def __init__(self) -> None:
        self._open: dict[Call, int] = {}
        """For each model call under way, how many charges came before it."""
        self._unpriced: list[_Charge] = []
        self._lines: dict[tuple[str | None, bool], Spending] = {}
        self._charges = self._silent = self._added_by_hand = 0

    @property
    def unmetered_calls(self) -> int:
        """``add_usage`` is how an agent accounts for replies that the guard cannot read."""
        return 0 if self._added_by_hand else self._silent

    def started(self, call: Call) -> None:
        self._open[call] = self._charges

    def finished(self, call: Call, *, is_billable: bool) -> None:
        if self._open.pop(call, None) == self._charges and is_billable:
            self._silent += 1

    def add(
        self, call: Call, model: str | None, tokens: Tokens, cost: float | None, reply: Reply | None
    ) -> None:
        self._charges += any(tokens)
        self._added_by_hand += reply is None and any(tokens)
        if cost is not None:
            self._enter(model, tokens, cost)
        elif any(tokens):
            billed = reply and Reply(provider=reply.provider, usage=reply.usage)  # without its text
            self._unpriced.append(_Charge(tokens, model, call.config.settings[Prices], billed))
        if len(self._unpriced) > _MOST_UNPRICED:
            self._price()

    def lines(self) -> list[Spending]:
        self._price()
        return [line.model_copy() for line in self._lines.values()]

    def _price(self) -> None:
        charges, self._unpriced = self._unpriced, []
        for charge in charges:
            cost = None
            with suppress(Unpriced):
                cost = charge.prices.cost(charge.model, charge.tokens, charge.reply)
            self._enter(charge.model, charge.tokens, cost)

    def _enter(self, model: str | None, tokens: Tokens, cost: float | None) -> None:
        line = self._lines.setdefault((model, cost is None), Spending(model=model))
        line.input_tokens += tokens.input
        line.output_tokens += tokens.output
        if cost is not None:
            line.cost = (line.cost or 0.0) + cost
