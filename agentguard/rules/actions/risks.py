"""Risk levels, and a guard's settings for the approval that the higher ones need."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from agentguard.engine.call import Call
from agentguard.runtime.workers import Workers

if TYPE_CHECKING:
    from agentguard.rules.actions.approvers import Approver

LEVELS = ("safe", "warning", "dangerous", "critical")

Level = Literal["safe", "warning", "dangerous", "critical"]
Risk = Level | Callable[[Call], Any]
Covers = int | Literal["session"]


class ApprovalSettings:
    def __init__(
        self, approver: "Approver | None", timeout: float, ttl: float, require_risk: bool
    ) -> None:
        self.approver, self.timeout, self.ttl = approver, timeout, ttl
        self.require_risk = require_risk
        self.reads_untrusted = False
        """Whether any of the guard's tools does, so that a session may have been marked."""
        self.workers = Workers()
