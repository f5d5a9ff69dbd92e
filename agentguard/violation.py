"""The one record of everything that a guard notices."""

from dataclasses import dataclass
from typing import Literal

Layer = Literal["input", "decision", "tool", "state", "output"]
Kind = Literal["technical", "business", "security"]
Action = Literal["repaired", "retried", "degraded", "warned", "blocked"]


@dataclass(frozen=True, slots=True)
class Violation:
    """A broken rule, and what the guard did about it."""

    layer: Layer
    rule: str
    """Dotted and stable, such as ``tool.arguments``."""
    target: str
    """The name of the tool or function."""
    kind: Kind
    action: Action
    enforced: bool
    """False in shadow mode, where ``action`` is what would have been done."""
    message: str
    trace_id: str | None = None
    session_id: str | None = None
    version: str | None = None
    field: str | None = None
    """Where a contract broke, with ``*`` for indices and undeclared keys: ``items.*.sku``."""
    repair: str | None = None
    """The kind of drift that was repaired, such as ``key_spelling``."""
