"""Pydantic AI."""

from agentguard.integrations import needing_extra

with needing_extra("pydantic-ai", "The Pydantic AI adapter"):
    from agentguard.integrations.pydantic_ai.capability import GuardCapability

__all__ = ["GuardCapability"]
