"""One item of a history, whichever API it is written for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agentguard.providers.replies import RequestedCall


@dataclass(slots=True)
class CallResult:
    """A tool's result, as a conversation's history holds it."""

    id: str | None
    """The id of its call, or ``None`` in a format without ids."""
    content: Any
    """Text, the API's blocks, or data."""
    is_error: bool = False
    """Whether it is marked as a failure."""
    name: str | None = None
    """The tool's name, if the format has it."""
    native: Any = None
    """The API's own message or block."""


@dataclass(slots=True)
class Message:
    """One message of a conversation's history, whichever API it came from."""

    role: str
    """``system``, ``user`` or ``assistant``; or ``tool``, if it has results."""
    text: str = ""
    """The words of its author, without the results beside them."""
    calls: Sequence[RequestedCall] = ()
    """The tool calls that it asks for."""
    results: Sequence[CallResult] = ()
    """The tool results that it brings."""
    continues: bool = False
    """Whether it is one item of a reply that takes several, as in the Responses API."""
