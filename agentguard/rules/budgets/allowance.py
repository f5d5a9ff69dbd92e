"""A run's allowance. A call is counted before it starts, so calls in parallel cannot overshoot."""

from __future__ import annotations

import math
from collections.abc import Coroutine
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.config import DEFAULT_ALLOWANCE, Allowance
from agentguard.engine.middleware import Proceed
from agentguard.engine.rule import Rule
from agentguard.engine.run import Run
from agentguard.errors import BudgetError
from agentguard.rules.budgets.meters import is_uncounted, meters_around, through_meters
from agentguard.runtime.finalizers import locked

_MEASURES = ("model_calls", "seconds", "tokens", "tool_calls")


class RunBudget(Rule):
    """Counts each attempt against the run and every run around it."""

    ids = tuple(f"budget.{each}" for each in (*_MEASURES, "cost", "unmetered", "unpriced"))

    async def around(self, call: Call, proceed: Proceed) -> Any:
        run, config, is_tool = call.run, call.config, call.layer == "tool"
        several_guards = bool(run.outer) or config is not run.config
        with run.lock:
            spent = _spent(run, run.config.allowance, is_tool)
            if spent is None and several_guards:
                spent = _spent_further_out(call, is_tool)
            if spent is None or not config.enforces(f"budget.{spent[1]}"):
                _count(run, is_tool, 1)
        if spent is not None:
            _refuse(call, *spent)
        try:
            if several_guards or config.meters:
                return await through_meters(meters_around(call), call, proceed)
            return await proceed(call)
        except BaseException as error:
            was_refused = isinstance(error, BudgetError) and not call.progress.started
            if was_refused or is_uncounted(call, error):
                locked(run.lock, _count, run, is_tool, -1)
            raise

    def around_fallback(self, call: Call, proceed: Proceed) -> Coroutine[Any, Any, Any]:
        """A write's fallback moves the same money, so it spends from the same stored budgets."""
        pays = call.progress.effect not in (None, "read")
        return through_meters(meters_around(call) if pays else (), call, proceed)


def warn_if_unmetered(run: Run) -> None:
    """A token budget that is never told of any tokens would look as if it worked."""
    config = run.config
    limited = config.allowance.tokens is not math.inf or any(
        m.measure in ("tokens", "cost") for m in config.meters
    )
    unmetered = limited and not (run.usage.total_tokens or run.usage.cost)
    if unmetered and any(step.layer == "decision" and step.outcome == "ok" for step in run.steps):
        Call(run.config, "decision", run.config.name, {}, run).report(
            "budget.unmetered",
            "there is a budget in tokens or money, but no reply reported usage. Return the "
            "provider's whole response from the decision, or call run.add_usage().",
        )


def _spent_further_out(call: Call, is_tool: bool) -> tuple[Run, str, float] | None:
    for run in call.run.lineage[1:]:
        if spent := _spent(run, run.config.allowance, is_tool):
            return spent
    # A function of another guard brings that guard's own budget along.
    guest = call.config.allowance
    if call.config is not call.run.config and guest is not DEFAULT_ALLOWANCE:
        return _spent(call.run, guest, is_tool)
    return None


def _spent(run: Run, allowed: Allowance, is_tool: bool) -> tuple[Run, str, float] | None:
    usage = run.usage
    if is_tool and usage.tool_calls >= allowed.tool_calls:
        return run, "tool_calls", allowed.tool_calls
    if not is_tool and usage.model_calls >= allowed.model_calls:
        return run, "model_calls", allowed.model_calls
    if usage.input_tokens + usage.output_tokens >= allowed.tokens:
        return run, "tokens", allowed.tokens
    if allowed.seconds is not math.inf and run.elapsed >= allowed.seconds:
        return run, "seconds", allowed.seconds
    return None


def _count(run: Run, is_tool: bool, calls: int) -> None:
    for each in run.lineage:
        if is_tool:
            each.usage.tool_calls += calls
        else:
            each.usage.model_calls += calls


def _refuse(call: Call, run: Run, measure: str, limit: float) -> None:
    rule = f"budget.{measure}"
    if not call.config.enforces(rule):
        if rule in run.memory:  # enforced, it would have happened once
            return
        run.memory[rule] = True
    message = f"the run's budget of {limit:,} {measure.replace('_', ' ')} is spent"
    call.refuse(call.make_error(BudgetError, rule, message), ends=run)
