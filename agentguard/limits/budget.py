"""Budgets. A call is counted before it starts, so calls in parallel cannot overshoot."""

import math
from dataclasses import dataclass, fields
from typing import Any

from agentguard.core.call import Call
from agentguard.core.chain import Middleware, Proceed
from agentguard.core.errors import BudgetError, ConfigError
from agentguard.core.options import as_tuple, require_amount, require_count, require_type
from agentguard.core.policy import Allowance
from agentguard.core.run import Run
from agentguard.core.signals import is_control_flow

DEFAULT_ALLOWANCE = Allowance(model_calls=500, tool_calls=1000)


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    """The most that one run may spend, failed attempts included.

    Spent on a guard, it ends the run. On a tool, where ``tool_calls`` counts that tool alone, it
    refuses the call. Tokens and seconds are known only afterwards, so they stop the next call.
    """

    tokens: int | None = None
    seconds: float | None = None
    model_calls: int | None = None
    tool_calls: int | None = None

    def __post_init__(self) -> None:
        for name in ("tokens", "model_calls", "tool_calls"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name), 0)
        if self.seconds is not None:
            require_amount("seconds", self.seconds)
        if all(getattr(self, field.name) is None for field in fields(Allowance)):
            raise ConfigError("A Budget needs a limit: tokens, seconds, model_calls or tool_calls")


def allowance_of(option: Any) -> Allowance | None:
    """The tightest of each limit in one budget or several."""
    budgets = as_tuple(option)
    for budget in budgets:
        require_type("budget", budget, Budget, "a Budget or a list of them")
    limits = {
        field.name: min(given)
        for field in fields(Allowance)
        if (given := [x for budget in budgets if (x := getattr(budget, field.name)) is not None])
    }
    return Allowance(**limits) if limits else None


def tool_call_limit(option: Any) -> float | None:
    allowance = allowance_of(option)
    if allowance is not None and allowance != Allowance(tool_calls=allowance.tool_calls):
        raise ConfigError("a tool's budget counts tool_calls; set the other limits on the Guard")
    return None if allowance is None else allowance.tool_calls


async def run_budget(call: Call, proceed: Proceed) -> Any:
    """Count one attempt against the run and every run around it."""
    run, is_tool = call.run, call.layer == "tool"
    with run.lock:
        spent = _spent(run, run.policy.allowance, is_tool)
        if spent is None and (len(run.lineage) > 1 or call.policy is not run.policy):
            spent = _spent_further_out(call, is_tool)
        if spent is None or not call.policy.enforces(f"budget.{spent[1]}"):
            _count(run, is_tool, 1)
    if spent is not None:
        _refuse(call, *spent)
    try:
        return await proceed(call)
    except BaseException as error:
        if _is_uncounted(call, error):
            with run.lock:
                _count(run, is_tool, -1)
        raise


def tool_budget(limit: float) -> Middleware:
    async def stage(call: Call, proceed: Proceed) -> Any:
        # On the outermost run, or a child run would be a way round it.
        memory, key = call.run.lineage[-1].memory, ("calls", call.policy, call.name)
        with call.run.lock:
            allowed = memory.get(key, 0) < limit
            memory[key] = memory.get(key, 0) + allowed
        if not allowed:
            message = f"{call.name} may be called at most {limit:g} times in a run"
            feedback = f"{message}, so it was not run. Do not call it again."
            call.refuse(call.make_error(BudgetError, "budget.tool_calls", message, feedback))
        try:
            return await proceed(call)
        except BaseException as error:
            if allowed and _is_uncounted(call, error):
                with call.run.lock:
                    memory[key] -= 1
            raise

    return stage


def warn_if_unmetered(run: Run) -> None:
    """A token budget that is never told of any tokens would look as if it worked."""
    unmetered = run.policy.allowance.tokens is not math.inf and not run.usage.total_tokens
    if unmetered and any(step.layer == "decision" and step.outcome == "ok" for step in run.steps):
        Call(run.policy, "decision", run.policy.name, {}, run).report(
            "budget.unmetered",
            "the run has a token budget, but no reply reported usage. Return the provider's whole "
            "response from the decision, or call run.add_usage().",
        )


def _spent_further_out(call: Call, is_tool: bool) -> tuple[Run, str, float] | None:
    for run in call.run.lineage[1:]:
        if spent := _spent(run, run.policy.allowance, is_tool):
            return spent
    # A function of another guard brings that guard's own budget along.
    guest = call.policy.allowance
    if call.policy is not call.run.policy and guest is not DEFAULT_ALLOWANCE:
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
    if not call.policy.enforces(rule):
        if rule in run.memory:  # enforced, it would have happened once
            return
        run.memory[rule] = True
    message = f"the run's budget of {limit:,} {measure.replace('_', ' ')} is spent"
    call.refuse(call.make_error(BudgetError, rule, message), ends=run)


def _is_uncounted(call: Call, error: BaseException) -> bool:
    """Control flow is not counted, unless it cut into something that has had its effect."""
    cancelled_write = call.has_effects and not isinstance(error, Exception)
    return is_control_flow(error) and not (call.emitted or cancelled_write)
