"""Findings that show only in how the guard is called."""

import math
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.config import DEFAULT_ALLOWANCE, GuardConfig
from agentguard.engine.findings import Finding, report
from agentguard.engine.function import GuardedFunction
from agentguard.engine.rule import Rule
from agentguard.options import warn_user
from agentguard.rules.contracts.size import size_limit
from agentguard.values.rendering import render

OPEN_A_RUN = "Wrap the request in `with guard.run():`, or its entry point in @guard.input"


def outside_run(config: GuardConfig, name: str) -> None:
    """For a tool that is called with no run around it."""
    message = (
        f"The tool {name} was called outside a run, where loop guards and budgets cannot work."
    )
    if config.open_runs:
        fix = "A run is open in another thread: use run.bind(fn) or toolset.bind() there."
        report(config, Finding("setup.outside_run", name, message, fix), "tool")
    elif config.allowance is not DEFAULT_ALLOWANCE:
        report(config, Finding("setup.budget", name, message, f"{OPEN_A_RUN}."), "tool")
    elif not (warned := config.shared(set, "tools with no run")):
        warned.add(name)
        warn_user(f"{message} {OPEN_A_RUN}; in a thread, use run.bind(fn).")


def restarted_budget(config: GuardConfig, name: str, reason: str, fix: str) -> None:
    if config.allowance is not DEFAULT_ALLOWANCE:
        message = f"The run's budget starts afresh {reason}."
        report(config, Finding("setup.budget", name, message, fix), "decision")


class UnmeteredRun(Rule):
    """A budget in tokens takes the place of the default cap, and may never hear of a token."""

    ids = ("setup.budget", "setup.outside_run", "setup.unmetered")

    def __init__(self, target: GuardedFunction) -> None:
        allowance = target.config.allowance
        self.applies = allowance.tokens < math.inf and allowance.model_calls == math.inf

    def prepare(self, call: Call) -> None:
        usage, cap = call.run.usage, DEFAULT_ALLOWANCE.model_calls
        if usage.model_calls >= cap and not usage.total_tokens:
            message = (
                f"A run has made {cap:.0f} model calls, and its token budget has heard of none."
            )
            fix = (
                f"Return the provider's whole response from {call.name}, or add "
                "Budget(model_calls=...)."
            )
            report(call.config, Finding("setup.unmetered", call.name, message, fix), "decision")


class WholeResult(Rule):
    """Only text can be cut in place. Any other value is cut when a toolset makes text of it."""

    ids = ("setup.oversized",)
    needs = "present"

    def __init__(self, target: GuardedFunction) -> None:
        self._limit = self._worth_a_look = size_limit(target)

    def finish(self, call: Call, result: Any) -> Any:
        record, limit = call.progress.record, self._limit
        if call.origin.from_model or record is None or record.result_size <= self._worth_a_look:
            return result
        if type(result) is str or (call.parent is not None and call.parent.layer == "tool"):
            return result
        if len(render(result, limit)) > limit:
            message = (
                f"A result of {call.name} is over {limit:,} characters, and was returned whole."
            )
            fix = (
                "Call it through guard.toolset(...).dispatch, or give it a larger max_result_chars."
            )
            report(call.config, Finding("setup.oversized", call.name, message, fix), "tool")
        self._worth_a_look = record.result_size * 5 // 4  # the size is only an estimate
        return result
