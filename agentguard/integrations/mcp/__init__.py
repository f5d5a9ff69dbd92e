"""The Model Context Protocol: a server's tools, and a client's calls."""

from agentguard.integrations import needing_extra

with needing_extra("mcp", "The MCP adapter"):
    from agentguard.integrations.mcp.client import guard_client
    from agentguard.integrations.mcp.server import guard_server

__all__ = ["guard_client", "guard_server"]
