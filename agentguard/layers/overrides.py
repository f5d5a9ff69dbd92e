"""How a policy's settings change those that were made in code.

A policy is data, so it cannot restate a budget's ``weight`` or a retry's ``on``. It therefore
changes only the numbers that it names, and the rest of each setting stays.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from agentguard.errors import ConfigError
from agentguard.options import as_tuple
from agentguard.rules.actions.approval import LEVELS
from agentguard.rules.budgets.budget import Budget, tool_meters
from agentguard.rules.resilience.breaker import Breaker, as_breaker
from agentguard.rules.resilience.retry import Retry

MEASURES = ("tokens", "seconds", "model_calls", "tool_calls", "cost")
_WINDOWS = {"minute": 60, "hour": 3600, "day": 86_400}
_STRICTER = {"risk": (None, *LEVELS), "effect": ("read", "idempotent", "write")}


class Limit(NamedTuple):
    """One number of a budget. With ``None`` for ``most``, there is to be no such limit."""

    measure: str
    most: float | None
    per: Any = "run"
    scope: Any = "global"

    @property
    def subject(self) -> tuple[Any, ...]:
        return self.measure, _WINDOWS.get(self.per, self.per), self.scope


class Override(NamedTuple):
    """What a policy says of the tools whose names match ``pattern``."""

    source: str
    pattern: str
    options: Mapping[str, Any]
    is_published: bool = False


def overridden(option: str, old: Any, new: Any) -> Any:
    if option == "budget":
        return with_limits(old, new)
    if option == "retry" and new is not None:
        return replace(old if isinstance(old, Retry) else Retry(old or 0), **new)
    if option == "breaker" and new is not None:
        return replace(as_breaker(old) or Breaker(), **new)
    return new


def weakens(option: str, old: Any, new: Any) -> bool:
    """Whether ``new`` would let through an action that ``old`` holds back."""
    if option in ("once", "untrusted", "disabled"):
        return bool(old) and new != old
    if option == "approve_for":
        return _calls_covered(new) > _calls_covered(old)
    if (order := _STRICTER.get(option)) is None:
        return False
    return order.index(new) < (len(order) - 1 if callable(old) else order.index(old))


def _calls_covered(approve_for: Any) -> float:
    return math.inf if approve_for == "session" else approve_for or 1


def only_stricter(option: str, old: Any, new: Any) -> Any:
    """The part of ``new`` that lets no more actions through than ``old`` does, or ``...``."""
    if option == "budget":
        return [limit for limit in new if _tightens(old, limit)] or ...
    old = old or ("write" if option == "effect" else None)
    return ... if option != "disabled" and weakens(option, old, new) else new


def _tightens(budgets: Any, limit: Limit) -> bool:
    alike = (e for e in map(limit_of, one_limit_each(budgets)) if e.subject == limit.subject)
    with suppress(ConfigError):
        tool_meters(with_limits(budgets, [limit]), "a tool")
        return limit.most is not None and all(limit.most <= (each.most or 0) for each in alike)
    return False


def with_limits(budgets: Any, limits: Sequence[Limit]) -> list[Budget]:
    """One budget for each limit, in the old order, which is part of their keys in the store."""
    each = one_limit_each(budgets)
    for limit in limits:
        alike = [at for at, budget in enumerate(each) if limit_of(budget).subject == limit.subject]
        plain = [at for at in alike if each[at].weight is None]
        if not plain and len(alike) > 1:
            raise ConfigError(
                f"the code has {len(alike)} weighted limits on {limit.measure} per {limit.per}, "
                "and a policy cannot say which of them it means"
            )
        new: Any = {limit.measure: limit.most}
        for at in reversed(plain or alike):
            each[at : at + 1] = [] if limit.most is None else [replace(each[at], **new)]
        if not alike and limit.most is not None:
            each.append(Budget(per=limit.per, scope=limit.scope, **new))
    return each


def one_limit_each(budgets: Any) -> list[Budget]:
    return [
        Budget(
            per=budget.per,
            scope=budget.scope,
            weight=None if measure in ("tokens", "seconds") else budget.weight,
            **{measure: most},
        )
        for budget in as_tuple(budgets)
        for measure in MEASURES
        if (most := getattr(budget, measure)) is not None
    ]


def limit_of(budget: Budget) -> Limit:
    """Of a budget that has only one."""
    measure = next(each for each in MEASURES if getattr(budget, each) is not None)
    return Limit(measure, getattr(budget, measure), budget.per, budget.scope)
