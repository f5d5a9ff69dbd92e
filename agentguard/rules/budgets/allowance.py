"""A run's allowance. A call is counted before it starts, so calls in parallel cannot overshoot."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from agentguard.engine.call import Call
from agentguard.engine.config import Allowance, GuardConfig
from agentguard.engine.middleware import Proceed
from agentguard.engine.run import Run
from agentguard.errors import BudgetError
from agentguard.runtime.finalizers import locked
from agentguard.runtime.signals import is_control_flow

if TYPE_CHECKING:
    from agentguard.rules.budgets.meters import Meter

DEFAULT_ALLOWANCE = Allowance(model_calls=500, tool_calls=1000)


async def run_budget(call: Call, proceed: Proceed) -> Any:
    """Count one attempt against the run and every run around it."""
    run, is_tool = call.run, call.layer == "tool"
    several_guards = len(run.lineage) > 1 or call.config is not run.config
    with run.lock:
        spent = _spent(run, run.config.allowance, is_tool)
        if spent is None and several_guards:
            spent = _spent_further_out(call, is_tool)
        if spent is None or not call.config.enforces(f"budget.{spent[1]}"):
            _count(run, is_tool, 1)
    if spent is not None:
        _refuse(call, *spent)
    try:
        if several_guards or call.config.meters:
            return await through_meters(call.meters(), call, proceed)
        return await proceed(call)
    except BaseException as error:
        refund_if_due(call, error)
        raise


async def through_meters(
    meters: Iterable[tuple[GuardConfig, Meter]], call: Call, proceed: Proceed
) -> Any:
    for config, meter in reversed(list(meters)):
        if meter.applies_to(call):
            proceed = partial(meter.around, config, proceed=proceed)
    return await proceed(call)


def is_uncounted(call: Call, error: BaseException) -> bool:
    """Control flow is not counted, unless it cut into something that has had its effect."""
    opened_stream = call.streams and call.returned
    cancelled_write = call.has_effects and not isinstance(error, Exception)
    return is_control_flow(error) and not (call.emitted or opened_stream or cancelled_write)


def count_tool_call(run: Run) -> bool:
    """For a run with none around it. Says no, and counts nothing, if its allowance is spent."""
    run.lock.acquire()  # half the cost of a with block
    try:
        if _spent(run, run.config.allowance, True):
            return False
        run.usage.tool_calls += 1
        return True
    finally:
        run.lock.release()


def refund_if_due(call: Call, error: BaseException) -> None:
    if is_uncounted(call, error) or (isinstance(error, BudgetError) and not call.started):
        locked(call.run.lock, _count, call.run, call.layer == "tool", -1)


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
