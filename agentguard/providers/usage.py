"""What calls spend."""

from dataclasses import dataclass
from typing import NamedTuple


class Tokens(NamedTuple):
    """The tokens that a reply is billed for."""

    input: int = 0
    """Input tokens, cached ones included."""
    output: int = 0
    """Output tokens, reasoning included."""
    cache_read: int = 0
    """How many of the input tokens were read from the provider's cache."""
    cache_write: int = 0
    """How many of the input tokens were written to that cache."""


@dataclass(slots=True)
class Usage:
    """What a run has spent, failed attempts and child runs included."""

    input_tokens: int = 0
    """Tokens that were sent to models, cached ones included."""
    output_tokens: int = 0
    """Tokens that models wrote, reasoning included."""
    model_calls: int = 0
    """Attempts at model calls."""
    tool_calls: int = 0
    """Attempts at tool calls."""
    cost: float = 0.0
    """Money spent on models. It is worked out only when some budget is in money."""

    @property
    def total_tokens(self) -> int:
        """Input and output tokens together."""
        return self.input_tokens + self.output_tokens
