"""``Bill``: what a trial's model calls cost, whether or not the guard has a budget in money."""

from contextlib import suppress
from dataclasses import dataclass

from agentguard.engine.call import Call
from agentguard.engine.progress import Generation
from agentguard.engine.requested_model import requested_model
from agentguard.engine.run import RUN
from agentguard.providers.replies import Reply
from agentguard.providers.usage import Tokens, Usage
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


@dataclass
class _Decision:
    charges_before: int
    counted: tuple[int, int] = (0, 0)


class Bill:
    """Its owner holds a lock. Prices are looked up late, so that they add to no call's latency."""

    def __init__(self) -> None:
        self._open: dict[Call, _Decision] = {}
        self._unpriced: list[_Charge] = []
        self._lines: dict[tuple[str | None, bool], Spending] = {}
        self._by_hand: tuple[Tokens, Usage | None, float] | None = None
        self._charges = self._silent = self._added_by_hand = 0

    @property
    def unmetered_calls(self) -> int:
        """``add_usage`` is how an agent accounts for replies that the guard cannot read."""
        return 0 if self._added_by_hand else self._silent

    def started(self, call: Call) -> None:
        self._open[call] = _Decision(self._charges)

    def finished(self, call: Call, *, is_billable: bool) -> None:
        decision = self._open.pop(call, None)
        if is_billable and decision is not None and decision.charges_before == self._charges:
            self._silent += 1

    def add(self, tokens: Tokens) -> None:
        self._settle_by_hand()
        self._charges += any(tokens)
        for call, decision in self._open.items():
            # A decision adds a reply's tokens to its own just before it charges them.
            generation, (read, written) = call.state_of(Generation), decision.counted
            if any(tokens) and generation.tokens == (read + tokens.input, written + tokens.output):
                decision.counted = generation.tokens
                model, prices = (
                    generation.model or requested_model(call),
                    call.config.settings[Prices],
                )
                reply = generation.reply and Reply(
                    provider=generation.reply.provider, usage=generation.reply.usage
                )
                self._unpriced.append(_Charge(tokens, model, prices, reply))
                break
        else:
            self._added_by_hand += any(tokens)
            usage = run.usage if (run := RUN.get()) else None
            self._by_hand = tokens, usage, usage.cost if usage else 0.0
        if len(self._unpriced) > _MOST_UNPRICED:
            self._price()

    def lines(self) -> list[Spending]:
        self._settle_by_hand()
        self._price()
        return [line.model_copy() for line in self._lines.values()]

    def _price(self) -> None:
        charges, self._unpriced = self._unpriced, []
        for charge in charges:
            cost = None
            with suppress(Unpriced):
                cost = charge.prices.cost(charge.model, charge.tokens, charge.reply)
            self._enter(charge.model, charge.tokens, cost)

    def _settle_by_hand(self) -> None:
        """The ``cost`` of an ``add_usage`` shows afterwards, in its run's total."""
        if self._by_hand is not None:
            (tokens, usage, before), self._by_hand = self._by_hand, None
            cost = usage.cost - before if usage and usage.cost > before else None
            if any(tokens) or cost:
                self._enter(None, tokens, cost)

    def _enter(self, model: str | None, tokens: Tokens, cost: float | None) -> None:
        line = self._lines.setdefault((model, cost is None), Spending(model=model))
        line.input_tokens += tokens.input
        line.output_tokens += tokens.output
        if cost is not None:
            line.cost = (line.cost or 0.0) + cost
