"""The Model Context Protocol: a server's tools, and a client's calls."""

from agentguard.integrations import needing_framework

with needing_framework("mcp", "The MCP adapter", "mcp>=2.4"):
    from agentguard.integrations.mcp.client import guard_client
    from agentguard.integrations.mcp.server import guard_server

__all__ = ["guard_client", "guard_server"]
