"""A request for a person's approval."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from agentguard.principal import Principal


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    """One call that waits for a yes. An approval holds for exactly this call, and for no other."""

    id: str
    tool: str
    arguments: dict[str, Any]
    """All of them, validated, as JSON data that can be dispatched again."""
    session_id: str | None
    principal: Principal | None
    expires_at: datetime
    reason: Literal["dangerous", "critical", "untrusted"]
    covers: int | Literal["session"] = 1
    """How many calls of the tool a yes allows. Any after the first may have other arguments."""
