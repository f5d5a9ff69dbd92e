"""Keep an LLM agent that works in a demo working in production."""

import importlib
import typing

from agentguard.core.call import Call, current_call
from agentguard.core.clock import Clock
from agentguard.core.errors import (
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
from agentguard.core.principal import Principal
from agentguard.core.run import Run, current_run
from agentguard.core.violation import Violation
from agentguard.guard import Guard
from agentguard.limits.budget import Budget
from agentguard.limits.loops import Loops
from agentguard.resilience.breaker import Breaker
from agentguard.resilience.fallback import answer_without_tool
from agentguard.resilience.retry import Retry

if typing.TYPE_CHECKING:
    from agentguard import checks
    from agentguard.actions.approvers import TerminalApprover
    from agentguard.audit.settings import Audit
    from agentguard.contracts.decision import Decision, ToolCall
    from agentguard.core.approval import ApprovalRequest
    from agentguard.core.verdicts import Fail, Replace
    from agentguard.limits.window import Window
    from agentguard.parsing.parse import parse
    from agentguard.parsing.relative import RelativeTime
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
    "ApprovalRequest": "core.approval",
    "Audit": "audit.settings",
    "Decision": "contracts.decision",
    "Fail": "core.verdicts",
    "RelativeTime": "parsing.relative",
    "Replace": "core.verdicts",
    "TerminalApprover": "actions.approvers",
    "ToolCall": "contracts.decision",
    "ToolResult": "toolset",
    "Toolset": "toolset",
    "Window": "limits.window",
    "parse": "parsing.parse",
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
