"""The lines of a scripted model."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Say:
    """A reply. Each call is a name and its arguments: a dict, or text sent exactly as written."""

    text: str | None = None
    _: KW_ONLY
    calls: Sequence[tuple[str, Any]] = ()
    truncated: bool = False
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
    """An HTTP error, in the provider's own format."""

    status: int
    _: KW_ONLY
    code: str | None = None
    message: str = "scripted fault"
    headers: Mapping[str, str] = field(default_factory=dict)
