"""Plain words for the guard's ids, for a reader who has not read its manual."""

from typing import Any, NamedTuple

from agentguard.console.formats import money, number
from agentguard.controls.budgets import BudgetState


class Label(NamedTuple):
    text: str
    tone: str
    meaning: str = ""


RUN_OUTCOMES = {
    "ok": Label("Went well", "good", "The run ended normally."),
    "degraded": Label("Degraded", "warn", "The run ended normally, but a step failed on the way."),
    "failed": Label("Failed", "bad", "The run ended with an error."),
    "stopped": Label("Stopped", "stop", "The guard ended this run."),
    "waiting": Label("Waiting", "info", "The run paused for a person's approval."),
    "interrupted": Label("Interrupted", "plain", "The run was cancelled or paused by its caller."),
    "unfinished": Label("Unfinished", "plain", "The run is still going, or its process died."),
}
STEP_OUTCOMES = {
    "ok": Label("Done", "good"),
    "degraded": Label("Used a fallback", "warn"),
    "repeated": Label("Already done", "plain"),
    "waiting": Label("Held for approval", "info"),
    "refused": Label("Refused", "stop"),
    "failed": Label("Failed", "bad"),
    "unknown": Label("Outcome unknown", "bad"),
    "interrupted": Label("Interrupted", "plain"),
    "started": Label("Started, no end recorded", "warn"),
}
ACTIONS = {
    "repaired": Label("Repaired", "good"),
    "retried": Label("Tried again", "warn"),
    "degraded": Label("Worked around", "warn"),
    "warned": Label("Noted", "plain"),
    "blocked": Label("Blocked", "stop"),
}
BREAKER_STATES = {
    "open": Label("Open: calls paused", "bad"),
    "half_open": Label("Trying again", "warn"),
    "closed": Label("Working", "good"),
    "unknown": Label("State unknown", "plain"),
}
EFFECTS = {
    "read": "Only reads",
    "idempotent": "Makes changes that are safe to repeat",
    "write": "Makes changes",
}
RISKS = {
    "dangerous": ", with approval",
    "critical": ", with approval each time",
    "varies": ", at times with approval",
}
LAYERS = {
    "input": "Request",
    "decision": "Model",
    "tool": "Tool",
    "state": "State",
    "output": "Answer",
}
WHY_IT_WAITS = {
    "dangerous": "This tool is marked as dangerous, so a person has to approve the call.",
    "critical": "This tool is marked as critical, so a person has to approve every call.",
    "untrusted": (
        "Earlier in this conversation the agent read outside content, which may have steered it. "
        "Check that the user really asked for this."
    ),
}
EVENTS = {
    "approved": "approved a call of",
    "denied": "denied a call of",
    "resolved": "resolved a write of",
    "breaker_reset": "reset the breaker of",
    "budget_reset": "reset the budget",
    "policy_applied": "applied the policy",
    "policy_rolled_back": "rolled the policy back to",
    "tool_disabled": "disabled",
    "tool_enabled": "enabled",
    "false_alarm": "marked a false alarm on",
}
RULES = {
    "input.contract": "The request had the wrong form",
    "input.blank": "The request was empty",
    "input.too_long": "The request was too long",
    "input.control": "The request held control characters",
    "input.session": "The session id was not valid",
    "decision.contract": "The model's reply had the wrong form",
    "decision.tool_call": "The model wrote a broken tool call",
    "decision.truncated": "The model's reply was cut off",
    "decision.declined": "The model declined to answer",
    "decision.failed": "The model's provider failed the reply",
    "decision.unfinished": "The model's reply never finished",
    "decision.ending": "The model's reply ended in an unknown way",
    "decision.unreadable": "The model's reply could not be read",
    "decision.history": "Calls and results in the history did not pair up",
    "decision.empty": "The model's reply was empty",
    "decision.text_call": "The model wrote a tool call as text",
    "decision.reasoning": "The model's reasoning was in its reply",
    "decision.repetition": "The model repeated itself",
    "decision.call_id": "A tool call had a missing or repeated id",
    "decision.error": "The model call failed",
    "decision.refused": "The model call was refused",
    "decision.timeout": "The model timed out",
    "decision.slow": "The model was slow",
    "decision.markup": "One argument swallowed another",
    "tool.unknown": "The model called a tool that does not exist",
    "tool.disabled": "A disabled tool was called",
    "tool.arguments": "A tool's arguments had the wrong form",
    "tool.result": "A tool's result had the wrong form",
    "tool.oversized": "A tool's result was too large",
    "tool.summarize": "A large result could not be summarised",
    "tool.error": "A tool failed",
    "tool.refused": "A tool refused the call",
    "tool.timeout": "A tool timed out",
    "tool.schema": "A tool's arguments could not be checked",
    "tool.test_mode": "A write was refused in test mode",
    "tool.slow": "A tool was slow",
    "tool.outcome_unknown": "A write may or may not have happened",
    "tool.stopped": "A tool that the run depends on failed",
    "tool.duplicate": "The same write was made twice",
    "grounding.claim": "The answer claimed something that was not done",
    "grounding.value": "The model used a value that it made up",
    "state.contract": "The agent's state became invalid",
    "state.frozen": "A frozen field was changed",
    "state.shared": "Shared data was changed",
    "output.contract": "The answer had the wrong form",
    "output.empty": "The answer was empty",
    "output.traceback": "The answer held a stack trace",
    "output.timeout": "The answer came too late",
    "output.error": "Writing the answer failed",
    "parse.contract": "Text had the wrong form",
    "check.crashed": "A check crashed",
    "check.skipped": "A check was skipped",
    "check.injection": "Text looked like a prompt injection",
    "check.secrets": "Text held a password or a key",
    "check.pii": "Text held personal data",
    "window.near": "The conversation is nearly too long",
    "window.trim": "The conversation was shortened",
    "window.summarize": "The conversation could not be summarised",
    "window.overflow": "The conversation no longer fits",
    "window.growth": "The prompt keeps growing",
    "loop.text": "The model's text went in a circle",
    "loop.repeat": "The agent kept repeating one call",
    "loop.cycle": "The agent went in a circle",
    "loop.error": "The agent kept meeting the same error",
    "loop.same_tool": "The agent kept calling one tool",
    "loop.stalled": "The agent was getting nowhere",
    "budget.tokens": "The token budget ran out",
    "budget.seconds": "The time budget ran out",
    "budget.model_calls": "The budget of model calls ran out",
    "budget.tool_calls": "The budget of tool calls ran out",
    "budget.cost": "The spending budget ran out",
    "budget.unmetered": "The model reported no usage",
    "budget.unpriced": "The model has no price",
    "risk.warning": "A risky tool was called",
    "risk.unstated": "A tool has no risk level",
    "approval.required": "A call needed approval",
    "approval.granted": "A call was approved",
    "approval.denied": "A call was denied",
    "approval.repeat": "An approved call had already run",
    "approval.unusable": "An approved call could not be carried out",
    "once.repeat": "A repeated write got its first result",
    "once.unknown": "A write of unknown outcome was repeated",
    "checkpoint.repeat": "A resumed call got its stored result",
    "undo.done": "A write was undone",
    "undo.failed": "A write could not be undone",
    "undo.skipped": "A write was not undone",
    "audit.unavailable": "The audit log could not be written",
    "service.unavailable": "The validation service did not answer",
    "store.unavailable": "The store could not be reached",
    "breaker.opened": "A breaker opened after repeated failures",
    "breaker.open": "A call was paused by its breaker",
    "retry.wait": "A retry could not be scheduled",
    "fallback.failed": "A fallback failed too",
}
_FAULTS = (".error", ".timeout", ".outcome_unknown", "breaker.open")
_FAMILIES = {
    "check": "The check “{}” did not pass",
    "setup": "The guard's set-up needs a look",
    "policy": "A rule of the agent's own refused the call",
    "security": "A security rule refused the call",
    "contract": "A value had the wrong form",
    "guard": "The guard refused the call",
}


def rule_in_words(rule: str) -> str:
    """Also takes a run's or a step's ``error``, which may be an exception's type instead."""
    family, _, name = rule.partition(".")
    if rule in RULES:
        return RULES[rule]
    return _FAMILIES[family].format(name.replace("_", " ")) if family in _FAMILIES else rule


def action_on(violation: dict[str, Any]) -> Label:
    if violation["action"] == "warned" and violation["rule"].endswith(_FAULTS):
        return Label("Not recovered", "bad")  # the error was passed on
    return label(ACTIONS, violation["action"])


def headline(run: dict[str, Any]) -> str | None:
    """The id of the rule that says most about a run in a list."""
    rules: list[str] = run["rules"]
    if run["error"] in rules:
        return str(run["error"])
    faults = [rule for rule in rules if rule.endswith(_FAULTS) and run["outcome"] != "ok"]
    return faults[-1] if faults else next(iter(rules), None)


def budget_holder(budget: BudgetState) -> str:
    if budget.scope is None:
        return "Unnamed, from an earlier release"
    if budget.session_id:
        return f"Session {budget.session_id}"
    if budget.scope == "principal" and budget.principal:
        return budget.principal + (f" of {budget.tenant}" if budget.tenant else "")
    if budget.scope == "global":
        return "Everyone"
    return budget.tenant or f"Runs with no {'tenant' if budget.scope == 'tenant' else 'user'}"


def budget_use(budget: BudgetState) -> str:
    say = money if budget.measure == "cost" else number
    unit = {"cost": "spent", "weight": "used"}.get(measure := budget.measure or "")
    amounts = f"{say(budget.spent or 0)} of {say(budget.limit or 0)}"
    period = "this session" if budget.period == "session" else f"the last {budget.period}"
    return f"{amounts} {unit or measure.replace('_', ' ')} in {period}"


def label(labels: dict[str, Label], key: str) -> Label:
    """A newer worker may write what this release has no word for."""
    return labels.get(key) or Label(key, "plain")
