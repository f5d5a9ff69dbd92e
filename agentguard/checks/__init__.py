"""Ready-made checks, and helpers for writing your own."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from agentguard.checks.citations import references
from agentguard.checks.memory import has_tags, no_duplicate, reads_back, relevant
from agentguard.checks.permissions import has_scopes, preceded_by, same_tenant, unambiguous
from agentguard.checks.words import conflicts, forbid, require
from agentguard.checks.wrappers import background, fail_open, sampled

if TYPE_CHECKING:
    from agentguard.checks.credentials import secrets
    from agentguard.checks.injections import injection
    from agentguard.checks.personal import pii
else:
    # Their patterns take a while to compile, so only those who use them wait for it.
    _LAZY = {"injection": "injections", "pii": "personal", "secrets": "credentials"}

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


__all__ = [
    "background",
    "conflicts",
    "fail_open",
    "forbid",
    "has_scopes",
    "has_tags",
    "injection",
    "no_duplicate",
    "pii",
    "preceded_by",
    "reads_back",
    "references",
    "relevant",
    "require",
    "same_tenant",
    "sampled",
    "secrets",
    "unambiguous",
]
