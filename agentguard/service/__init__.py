"""One guard's policy for several agents, over HTTP: the application, and a client for Python."""

from agentguard.options import needing_extra

with needing_extra("service", "The validation service"):
    from agentguard.service.app import create_app
    from agentguard.service.client import RemotePolicy

__all__ = ["RemotePolicy", "create_app"]
