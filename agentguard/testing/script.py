"""The lines of a scripted model."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Say:
    """A line of a script: the model's reply. Plain text in a script stands for ``Say(text)``."""

    text: str | None = None
    """What the model says."""
    _: KW_ONLY
    calls: Sequence[tuple[str, Any]] = ()
    """Its tool calls. Each is a name and arguments: a dict, or text sent exactly as written."""
    truncated: bool = False
    """Whether the reply ends as one that ran out of tokens."""
    usage: tuple[int, int] | None = None
    """Input and output tokens. By default, a quarter of the characters."""
    delay: float = 0.0
    """Seconds to wait first. Closing the server ends the wait."""
    chunk_chars: int = 5
    """When streamed, how much text or argument goes in each event."""
    stall_after: int | None = None
    """When streamed, go silent after this many events, until the server is closed."""


@dataclass(frozen=True)
class Fault:
    """A line of a script: an HTTP error, in the provider's own format.

    Args:
        status: The HTTP status, such as 429.
        code: The provider's error code, such as ``"insufficient_quota"``.
        message: The error's text.
        headers: More response headers, such as ``Retry-After``.
    """

    status: int
    _: KW_ONLY
    code: str | None = None
    message: str = "scripted fault"
    headers: Mapping[str, str] = field(default_factory=dict)
