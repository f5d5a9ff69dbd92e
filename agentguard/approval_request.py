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


@dataclass(frozen=True, slots=True, kw_only=True)
class FiledRequest(ApprovalRequest):
    """A request in a store, and where it came from. An earlier release did not record that."""

    guard: str | None = None
    filed_at: datetime | None = None
    trace_id: str | None = None
    """Of the run that made the call."""
    in_transaction: bool = False
    """Whether the call was one step of a transaction, so that it must not be run by itself."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ApprovedCall(FiledRequest):
    """A request that was approved, and whose call has not run."""

    approved_by: str
    approved_at: datetime | None = None
