"""AG2 1.x."""

from agentguard.integrations import needing_framework

with needing_framework("ag2", "The AG2 adapter", "ag2>=1.1.2"):
    from agentguard.integrations.ag2.middleware import GuardMiddleware

__all__ = ["GuardMiddleware"]
