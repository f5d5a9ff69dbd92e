"""Keep an LLM agent that works in a demo working in production."""

import importlib
import typing

from agentguard.clock import Clock
from agentguard.engine.call import Call, current_call
from agentguard.engine.run import Run, current_run
from agentguard.errors import (
    ApprovalRequired,
    BudgetError,
    CircuitOpenError,
    ConfigError,
    ContractError,
    GuardError,
    GuardTimeoutError,
    LoopError,
    PolicyError,
    Refuse,
    SecurityError,
    StoreError,
)
from agentguard.guard import Guard
from agentguard.principal import Principal
from agentguard.rules.budgets.budget import Budget
from agentguard.rules.loops.calls import Loops
from agentguard.rules.resilience.breaker import Breaker
from agentguard.rules.resilience.fallback import answer_without_tool
from agentguard.rules.resilience.retry import Retry
from agentguard.violation import Violation

if typing.TYPE_CHECKING:
    from agentguard import checks
    from agentguard.approval_request import ApprovalRequest
    from agentguard.audit.settings import Audit
    from agentguard.engine.verdicts import Fail, Replace
    from agentguard.parsing.decision import Decision, ToolCall
    from agentguard.rules.actions.approvers import TerminalApprover
    from agentguard.rules.contracts.parse import parse
    from agentguard.rules.contracts.relative_time import RelativeTime
    from agentguard.rules.window.window import Window
    from agentguard.telemetry.providers import telemetry_providers
    from agentguard.toolset import ToolResult, Toolset

__all__ = [
    "ApprovalRequest",
    "ApprovalRequired",
    "Audit",
    "Breaker",
    "Budget",
    "BudgetError",
    "Call",
    "CircuitOpenError",
    "Clock",
    "ConfigError",
    "ContractError",
    "Decision",
    "Fail",
    "Guard",
    "GuardError",
    "GuardTimeoutError",
    "LoopError",
    "Loops",
    "PolicyError",
    "Principal",
    "Refuse",
    "RelativeTime",
    "Replace",
    "Retry",
    "Run",
    "SecurityError",
    "StoreError",
    "TerminalApprover",
    "ToolCall",
    "ToolResult",
    "Toolset",
    "Violation",
    "Window",
    "answer_without_tool",
    "checks",
    "current_call",
    "current_run",
    "parse",
    "telemetry_providers",
]

# Imported on first use, so that a process pays only for what it needs.
_HOMES = {
    "ApprovalRequest": "approval_request",
    "Audit": "audit.settings",
    "Decision": "parsing.decision",
    "Fail": "engine.verdicts",
    "RelativeTime": "rules.contracts.relative_time",
    "Replace": "engine.verdicts",
    "TerminalApprover": "rules.actions.approvers",
    "ToolCall": "parsing.decision",
    "ToolResult": "toolset",
    "Toolset": "toolset",
    "Window": "rules.window.window",
    "parse": "rules.contracts.parse",
    "telemetry_providers": "telemetry.providers",
}

if not typing.TYPE_CHECKING:  # or a type checker would take any misspelt name

    def __getattr__(name):
        if name == "checks":
            return importlib.import_module("agentguard.checks")
        if name not in _HOMES:
            raise AttributeError(f"module 'agentguard' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"agentguard.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__})
