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
    """The layer in which the rule was broken."""
    rule: str
    """The rule's id, such as ``tool.arguments``. It stays the same between releases."""
    target: str
    """The name of the tool or function."""
    kind: Kind
    """A ``technical`` fault may be healed, ``business`` is refused, ``security`` ends the run."""
    action: Action
    """What the guard did: ``repaired``, ``retried``, ``degraded``, ``warned`` or ``blocked``."""
    enforced: bool
    """False in shadow mode, where ``action`` is what would have been done."""
    message: str
    """What was wrong, for a person to read."""
    trace_id: str | None = None
    """The trace id of the run."""
    session_id: str | None = None
    """The session id of the run."""
    version: str | None = None
    """The ``version`` of the guard, or of its policy."""
    field: str | None = None
    """Where a contract broke, with ``*`` for indices and undeclared keys: ``items.*.sku``."""
    repair: str | None = None
    """The kind of drift that was repaired, such as ``key_spelling``."""
