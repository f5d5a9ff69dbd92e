"""A smolagents CodeAgent under the guard: a repaired call, a refused one and a redacted answer."""

import os

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"}

from smolagents import CodeAgent, LogLevel, OpenAIModel, tool

import agentguard as ag
from agentguard import checks
from agentguard.integrations.smolagents import guard_agent
from agentguard.testing import ScriptedServer

SCRIPT = [
    "<code>print(get_order(orderId='4711'))</code>",
    "<code>print(refund(4711))</code>",
    "<code>final_answer('It has shipped, and refunds are closed. Write to li@example.com.')</code>",
]


def get_order(order_id: int) -> str:
    """Look an order up.

    Args:
        order_id: The order's number.
    """
    return f"order {order_id} has shipped; the contact is li@example.com"


def refund(order_id: int) -> str:
    """Pay an order back.

    Args:
        order_id: The order's number.
    """
    return f"order {order_id} is refunded"


guard = ag.Guard("support", on_violation=lambda found: print(found.rule, found.action))
guard.tool_policy("refund", before=lambda call: "refunds are closed today")

with ScriptedServer(SCRIPT) as server:
    model = OpenAIModel("scripted", api_base=server.url, api_key="none")
    agent = CodeAgent([tool(get_order), tool(refund)], model, verbosity_level=LogLevel.OFF)
    guard_agent(guard, agent, output_checks=[checks.pii("redact")])
    print(agent.run("Refund order 4711"))
