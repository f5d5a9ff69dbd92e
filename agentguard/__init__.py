"""Keep an LLM agent that works in a demo working in production."""

from agentguard import checks
from agentguard.approval_request import ApprovalRequest, ApprovedCall
from agentguard.audit.settings import Audit
from agentguard.clock import Clock
from agentguard.coverage import Coverage
from agentguard.engine.call import Call, current_call
from agentguard.engine.findings import Finding
from agentguard.engine.run import Run, current_run
from agentguard.engine.verdicts import Fail, Replace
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
from agentguard.history.history import History
from agentguard.history.records import CallRecord
from agentguard.parsing.decision import Decision, ToolCall
from agentguard.principal import Principal
from agentguard.rules.actions.approvers import TerminalApprover
from agentguard.rules.actions.worker import ApprovedResult
from agentguard.rules.budgets.budget import Budget
from agentguard.rules.contracts.parse import parse
from agentguard.rules.contracts.relative_time import RelativeTime
from agentguard.rules.loops.calls import Loops
from agentguard.rules.resilience.breaker import Breaker
from agentguard.rules.resilience.fallback import answer_without_tool
from agentguard.rules.resilience.retry import Retry
from agentguard.rules.window.window import Window
from agentguard.telemetry.providers import telemetry_providers
from agentguard.toolset import ToolResult, Toolset
from agentguard.violation import Violation

__all__ = [
    "ApprovalRequest",
    "ApprovalRequired",
    "ApprovedCall",
    "ApprovedResult",
    "Audit",
    "Breaker",
    "Budget",
    "BudgetError",
    "Call",
    "CallRecord",
    "CircuitOpenError",
    "Clock",
    "ConfigError",
    "ContractError",
    "Coverage",
    "Decision",
    "Fail",
    "Finding",
    "Guard",
    "GuardError",
    "GuardTimeoutError",
    "History",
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
