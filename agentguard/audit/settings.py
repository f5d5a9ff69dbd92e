"""``Audit``: where the log is, and how much of what it keeps."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from agentguard.audit.locations import require_location, shown
from agentguard.engine.spans import SpanCheck
from agentguard.errors import ConfigError
from agentguard.options import as_tuple, require_amount, require_count, require_type


@dataclass(frozen=True, slots=True, repr=False)
class Audit:
    """The settings of an audit log. ``Guard(audit="audit.db")`` is this with its defaults.

    Args:
        path: A SQLite file, or a ``postgresql://`` URL, which needs the ``postgres`` extra.
        sample: The share of traces whose passing steps are kept. Runs, violations, failures and
            writes are kept for all.
        max_days: Records that are older than this many days are deleted.
        max_mb: Past this many megabytes, the oldest records are deleted.
        queue: How many records may wait to be written.
        redact: Checks such as ``checks.pii()``, whose findings are redacted as secrets are.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    sample: float = 1.0
    max_days: float = 90
    max_mb: float = 1_000
    queue: int = 20_000
    redact: Any | Sequence[Any] = ()

    def __post_init__(self) -> None:
        require_type("audit", self.path or None, str | os.PathLike, "a path, a URL or an Audit")
        require_location(self.path)
        require_amount("sample", self.sample, zero=True)
        if self.sample > 1:
            raise ConfigError(f"sample is a share, from 0 to 1, not {self.sample!r}")
        require_amount("max_days", self.max_days)
        require_amount("max_mb", self.max_mb)
        require_count("queue", self.queue)
        for check in as_tuple(self.redact):
            require_type("each of redact", check, SpanCheck, "a check such as checks.pii()")

    def __repr__(self) -> str:
        """Without a URL's password."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        if (name := shown(self.path)) != os.fspath(self.path):
            values["path"] = name
        return f"Audit({', '.join(f'{name}={value!r}' for name, value in values.items())})"
