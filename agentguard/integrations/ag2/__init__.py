"""AG2 1.x."""

from agentguard.integrations import needing_extra

with needing_extra("ag2", "The AG2 adapter"):
    from agentguard.integrations.ag2.middleware import GuardMiddleware

__all__ = ["GuardMiddleware"]
