"""Ready-made checks, and helpers for writing your own."""

from agentguard.checks.permissions import has_scopes, preceded_by, same_tenant, unambiguous
from agentguard.checks.words import forbid
from agentguard.checks.wrappers import fail_open

__all__ = ["fail_open", "forbid", "has_scopes", "preceded_by", "same_tenant", "unambiguous"]
