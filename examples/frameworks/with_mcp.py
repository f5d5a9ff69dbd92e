"""An MCP server and its client, each under a guard: a repair, a refusal and a redacted result."""

import asyncio
import json

from mcp import Client, types
from mcp.server.mcpserver import MCPServer
from openai import OpenAI

import agentguard as ag
from agentguard import checks
from agentguard.integrations.mcp import guard_client, guard_server
from agentguard.testing import Say, ScriptedServer

SCRIPT = [Say(calls=[("get_order", {"orderId": "4711"}), ("refund", {"order_id": 4712})])]


def show(found: ag.Violation) -> None:
    print(found.rule, found.action)  # a server on stdio must leave stdout alone


server = MCPServer("shop", log_level="CRITICAL")


@server.tool()
def get_order(order_id: int) -> str:
    """Look an order up."""
    return f"order {order_id} was shipped to li@example.com"


@server.tool()
def refund(order_id: int) -> str:
    """Pay an order back."""
    return f"order {order_id} is refunded"


shop = ag.Guard("shop", store="memory", on_violation=show)
shop.tool_policy("refund", before=checks.preceded_by("get_order", same="order_id"))
guard_server(shop, server)

host = ag.Guard("support", on_violation=show)
host.tool_policy("*", timeout=10, breaker=True, checks=[checks.pii("redact")])


async def main(model: OpenAI) -> None:
    async with guard_client(host, Client(server)) as client, host.run("session-1"):
        reply = model.chat.completions.create(
            model="scripted", messages=[{"role": "user", "content": "Check 4711, refund 4712"}]
        )
        for call in reply.choices[0].message.tool_calls or ():
            assert call.type == "function"
            result = await client.call_tool(call.function.name, json.loads(call.function.arguments))
            for block in result.content:
                if isinstance(block, types.TextContent):
                    print("For the model:", block.text)


with ScriptedServer(SCRIPT) as scripted:
    asyncio.run(main(OpenAI(base_url=scripted.url, api_key="none")))
