"""One item of a history, whichever API it is written for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agentguard.providers.replies import RequestedCall


@dataclass(slots=True)
class CallResult:
    id: str | None
    """That of its call, or ``None`` in a format without ids."""
    content: Any
    """Text, the API's blocks, or data."""
    is_error: bool = False
    name: str | None = None
    native: Any = None
    """The API's own message or block."""


@dataclass(slots=True)
class Message:
    role: str
    """``system``, ``user`` or ``assistant``; or ``tool``, if it has results."""
    text: str = ""
    """The words of its author, without the results beside them."""
    calls: Sequence[RequestedCall] = ()
    results: Sequence[CallResult] = ()
    continues: bool = False
    """Whether it is one item of a reply that takes several, as in the Responses API."""
