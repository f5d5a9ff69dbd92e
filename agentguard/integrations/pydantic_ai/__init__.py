"""Pydantic AI."""

from agentguard.integrations import needing_framework

with needing_framework("pydantic-ai", "The Pydantic AI adapter", "pydantic-ai-slim>=2.80"):
    from agentguard.integrations.pydantic_ai.capability import GuardCapability

__all__ = ["GuardCapability"]
