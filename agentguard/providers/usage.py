"""What calls spend."""

from dataclasses import dataclass
from typing import NamedTuple


class Tokens(NamedTuple):
    input: int = 0
    """Cached ones included."""
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0


@dataclass(slots=True)
class Usage:
    """What a run has spent, failed attempts and child runs included."""

    input_tokens: int = 0
    output_tokens: int = 0
    model_calls: int = 0
    tool_calls: int = 0
    cost: float = 0.0
    """Worked out only when some budget is in money."""

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens
