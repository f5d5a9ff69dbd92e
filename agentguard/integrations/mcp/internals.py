"""The parts of the MCP SDK that are not public."""

from collections.abc import Callable
from typing import Any

from mcp import Client
from mcp.server.connection import Connection
from mcp.server.context import ServerRequestContext
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.tools import ToolManager
from mcp.server.session import ServerSession

from agentguard.integrations import require_internals


def check_client() -> None:
    require_internals("mcp", Client, "__post_init__")


def check_server() -> None:
    require_internals("mcp", MCPServer, "_tool_manager")
    require_internals("mcp", ToolManager, "call_tool")
    require_internals("mcp", ServerSession, "_connection")
    require_internals("mcp", Connection, "session_id")


def remake_transport(client: Client) -> None:
    """A client reads its options for the transport only when it is made."""
    client.__post_init__()


def tool_manager(server: MCPServer[Any]) -> ToolManager:
    return server._tool_manager


def intercept_calls(manager: ToolManager, call_tool: Callable[..., Any]) -> None:
    """A middleware would see only the text that the SDK makes of a tool's result or exception."""
    vars(manager)["call_tool"] = call_tool


def issued_session(context: ServerRequestContext[Any, Any]) -> str | None:
    """Not the header, which a stateless server takes on trust."""
    return context.session._connection.session_id
