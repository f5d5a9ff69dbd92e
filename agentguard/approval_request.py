"""A request for a person's approval."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from agentguard.principal import Principal


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    """One call that waits for a person's approval, which holds for exactly this call."""

    id: str
    """What ``guard.approve`` and ``guard.deny`` take."""
    tool: str
    """The tool's name."""
    arguments: dict[str, Any]
    """All the call's arguments, validated, as JSON data that can be dispatched again."""
    session_id: str | None
    """The session in which the call was made."""
    principal: Principal | None
    """Whom the run acted for."""
    expires_at: datetime
    """When the request expires."""
    reason: Literal["dangerous", "critical", "untrusted"]
    """Why the call needs approval."""
    covers: int | Literal["session"] = 1
    """How many calls of the tool a yes allows. Any after the first may have other arguments."""


@dataclass(frozen=True, slots=True, kw_only=True)
class FiledRequest(ApprovalRequest):
    """A request in a store, and where it came from. An earlier release did not record that."""

    guard: str | None = None
    """The name of the guard that filed the request."""
    filed_at: datetime | None = None
    """When it was filed."""
    trace_id: str | None = None
    """The trace id of the run that made the call."""
    in_transaction: bool = False
    """Whether the call was one step of a transaction, so that it must not be run by itself."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ApprovedCall(FiledRequest):
    """An ``ApprovalRequest`` that was approved, and whose call has not run."""

    approved_by: str
    """Who approved it."""
    approved_at: datetime | None = None
    """When it was approved."""
