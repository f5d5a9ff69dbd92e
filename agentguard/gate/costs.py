"""What a turn cost, and holding a case to ``max_tokens`` and ``max_cost``."""

from collections.abc import Iterator
from contextlib import suppress

from agentguard.gate.cases import Expectations
from agentguard.gate.suite import Price
from agentguard.providers.usage import Tokens
from agentguard.rules.budgets.listed_prices import Unpriced
from agentguard.rules.budgets.prices import Prices
from agentguard.testing.trajectory import Failure, Spending, Trajectory, total


class PriceList:
    """The suite's prices come first, then what the agent's guard knew, then genai-prices."""

    def __init__(self, prices: dict[str, Price]) -> None:
        self._prices = Prices({model: (each.input, each.output) for model, each in prices.items()})
        self._own = prices.keys()

    def cost(self, model: str | None, tokens: Tokens) -> float | None:
        with suppress(Unpriced):
            return self._prices.cost(model, tokens, None)
        return None

    def apply(self, path: Trajectory, model: str | None) -> None:
        """``model`` is the one that the reply names, for tokens that no guard saw billed."""
        path.spending = _lines(path)
        for line in path.spending:
            if line.cost is None or self.has(line.model):
                line.model = line.model or model
                line.cost = self.cost(line.model, Tokens(line.input_tokens, line.output_tokens))
        is_measured = path.spending and not path.unmetered_calls
        path.cost = total([line.cost for line in path.spending]) if is_measured else None

    def has(self, model: str | None) -> bool:
        """As ``Prices`` reads a name: with or without its date."""
        return model is not None and any(
            model == own or model.removeprefix(f"{own}-").replace("-", "").isdecimal()
            for own in self._own
            if model.startswith(own)
        )


def limit_failures(wanted: Expectations, turns: list[Trajectory]) -> Iterator[Failure]:
    """A limit that cannot be measured is not met."""
    if wanted.max_tokens is None and wanted.max_cost is None:
        return
    used, gap = [path for path in turns if not path.is_idle], None
    if any(path.unmetered_calls for path in used):
        gap = "a model call reported no usage"
    elif not used or not all(path.has_usage or path.spending for path in used):
        gap = "the agent reported no usage"
    if (most := wanted.max_tokens) is not None:
        tokens = sum(path.input_tokens + path.output_tokens for path in used)
        if tokens > most:
            yield Failure("max_tokens", f"it took {tokens:,} tokens, and max_tokens is {most:,}")
        elif why := gap or (None if tokens else "the agent reported no tokens"):
            yield Failure("max_tokens", f"max_tokens cannot be checked: {why}")
    if (limit := wanted.max_cost) is not None:
        lines = [line for path in used for line in path.spending]
        known = sum(line.cost or 0.0 for line in lines)
        if round(known, 12) > limit:
            yield Failure("max_cost", f"it cost {money(known)}, and max_cost is {money(limit)}")
        elif why := gap or next((_unpriced(each) for each in lines if each.cost is None), None):
            yield Failure("max_cost", f"max_cost cannot be checked: {why}")


def money(amount: float) -> str:
    return "$" + f"{amount:,.9f}".rstrip("0").rstrip(".")


def _unpriced(line: Spending) -> str:
    if line.model is None:
        return "the usage names no model. Put model in the reply, or give add_usage a cost"
    return f"{line.model} has no price. Give it one in the suite's prices"


def _lines(path: Trajectory) -> list[Spending]:
    """An older ``TrialMiddleware`` has only the model calls, and an unguarded agent the totals."""
    if path.spending:
        return path.spending
    lines = [
        Spending(model=call.model, input_tokens=call.input_tokens, output_tokens=call.output_tokens)
        for call in path.model_calls
        if call.input_tokens or call.output_tokens
    ]
    read = max(path.input_tokens - sum(line.input_tokens for line in lines), 0)
    written = max(path.output_tokens - sum(line.output_tokens for line in lines), 0)
    if read or written:
        lines.append(Spending(input_tokens=read, output_tokens=written))
        path.unmetered_calls = 0  # the reply's own usage covers them
    else:
        answered = [call for call in path.model_calls if call.status == "success"]
        path.unmetered_calls = sum(not (c.input_tokens or c.output_tokens) for c in answered)
    return lines
