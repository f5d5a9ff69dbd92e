"""``Budget``, and the limits that a list of them comes to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from agentguard.engine.call import Call
from agentguard.engine.config import DEFAULT_ALLOWANCE, Allowance
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Proceed
from agentguard.engine.rule import Rule
from agentguard.errors import ConfigError
from agentguard.options import (
    as_tuple,
    require_amount,
    require_choice,
    require_count,
    require_type,
)
from agentguard.rules.budgets.meters import Meter, through_meters

_COUNTS = ("tokens", "model_calls", "tool_calls")
_MEASURES = (*_COUNTS, "cost", "seconds")
_WINDOWS = {"minute": 60, "hour": 3600, "day": 86_400}


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    """The most that may be spent, failed attempts included.

    A guard's budget ends the run with ``BudgetError``. A tool's counts that tool alone, and refuses
    the call. Tokens, a model's cost and seconds are known only afterwards, so they stop the next
    call.

    Args:
        tokens: Input and output tokens together.
        cost: On a guard, money spent on models. On a tool, the sum of ``weight``.
        seconds: A run's duration. Beyond a run, or on a tool, the time spent in calls.
        model_calls: Attempts at model calls.
        tool_calls: Attempts at tool calls.
        per: ``"run"``, ``"session"``, or a sliding window: ``"minute"``, ``"hour"``, ``"day"`` or
            seconds.
        scope: Who shares a sliding window: ``"global"``, ``"tenant"`` or ``"principal"``.
        weight: Given the ``Call``, it returns what that counts for in place of 1, such as an
            amount.
    """

    tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None
    model_calls: int | None = None
    tool_calls: int | None = None
    per: Literal["run", "session", "minute", "hour", "day"] | float = "run"
    scope: Literal["global", "tenant", "principal"] = "global"
    weight: Callable[[Call], Any] | None = None

    def __post_init__(self) -> None:
        limits = _limits(self)
        if not limits:
            raise ConfigError(f"A Budget needs a limit: one of {', '.join(_MEASURES)}")
        for measure, limit in limits.items():
            if measure in _COUNTS:
                require_count(measure, limit, 0)
            else:
                require_amount(measure, limit)
        if isinstance(self.per, str):
            require_choice("per", self.per, ("run", "session", *_WINDOWS))
        else:
            require_amount("per", self.per)
        require_choice("scope", self.scope, ("global", "tenant", "principal"))
        require_type("weight", self.weight, Callable | None, "a function of the call")
        if self.weight is not None and limits.keys() <= {"tokens", "seconds"}:
            raise ConfigError("weight is for a budget of calls, or for a tool's cost")


def guard_limits(option: Any) -> tuple[Allowance, tuple[Meter, ...]]:
    """The tightest of each plain limit on a run, and a meter for each of the others."""
    plain: dict[str, float] = {}
    meters = []
    for budget, measure, limit, meter in _each_limit(option, None):
        weighed = budget.weight is not None and measure.endswith("_calls")
        if budget.per == "run" and measure != "cost" and not weighed:
            plain[measure] = min(limit, plain.get(measure, limit))
        else:
            meters.append(meter)
    return Allowance(**plain) if plain else DEFAULT_ALLOWANCE, tuple(meters)


def tool_meters(option: Any, tool: str) -> list[tuple[Budget, Meter]]:
    meters = []
    for budget, measure, _, meter in _each_limit(option, tool):
        if measure in ("tokens", "model_calls"):
            raise ConfigError(f"a tool spends no {measure}; set that limit on the Guard")
        if measure == "cost" and budget.weight is None:
            raise ConfigError("a tool's cost needs weight=, to say what each call costs")
        meters.append((budget, meter))
    return meters


class ToolBudget(Rule):
    """A tool's own budgets for a run."""

    is_per_run = True

    def __init__(self, target: GuardedFunction) -> None:
        self._meters = [
            (target.config, meter)
            for budget, meter in tool_meters(target.options.get("budget"), target.name)
            if (budget.per == "run") == self.is_per_run
        ]
        self.applies = bool(self._meters)

    def around(self, call: Call, proceed: Proceed) -> Coroutine[Any, Any, Any]:
        return through_meters(self._meters, call, proceed)

    def around_fallback(self, call: Call, proceed: Proceed) -> Coroutine[Any, Any, Any]:
        """A write's fallback moves the same money, so it spends from the same budgets."""
        return proceed(call) if call.progress.effect == "read" else self.around(call, proceed)


class StoredToolBudget(ToolBudget):
    """Those that reach beyond a run."""

    needs = "present"
    is_per_run = False


def _limits(budget: Budget) -> dict[str, Any]:
    return {name: getattr(budget, name) for name in _MEASURES if getattr(budget, name) is not None}


def _each_limit(option: Any, tool: str | None) -> Iterator[tuple[Budget, str, float, Meter]]:
    alike = Counter[tuple[Any, ...]]()
    for budget in as_tuple(option):
        require_type("budget", budget, Budget, "a Budget or a list of them")
        window = _WINDOWS.get(budget.per, budget.per) if isinstance(budget.per, str) else budget.per
        window = window if isinstance(window, str) else float(window)
        for measure, limit in _limits(budget).items():
            weight = (
                budget.weight
                if measure.endswith("_calls") or (tool and measure == "cost")
                else None
            )
            # The limit is no part of the identity, so raising it keeps what has been spent.
            kind = tool, measure, window, budget.scope, weight is not None
            alike[kind] += 1
            meter = Meter(
                [*kind, alike[kind]],
                measure,
                limit,
                window,
                budget.scope,
                weight,
                on_tool=bool(tool),
            )
            yield budget, measure, limit, meter
