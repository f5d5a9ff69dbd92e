"""Ready-made checks, and helpers for writing your own."""

from agentguard.checks.citations import references
from agentguard.checks.consent import confirmed
from agentguard.checks.credentials import secrets
from agentguard.checks.injections import injection
from agentguard.checks.memory import has_tags, no_duplicate, reads_back, relevant
from agentguard.checks.permissions import has_scopes, preceded_by, same_tenant, unambiguous
from agentguard.checks.personal import pii
from agentguard.checks.words import conflicts, forbid, require
from agentguard.checks.wrappers import background, fail_open, sampled

__all__ = [
    "background",
    "confirmed",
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
