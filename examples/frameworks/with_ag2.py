"""An AG2 agent under the guard: a repaired call, an approval and a redacted answer."""

import asyncio

from ag2 import Agent
from ag2.config import OpenAIConfig
from ag2.events import HumanInputRequest

import agentguard as ag
from agentguard import checks
from agentguard.integrations.ag2 import GuardMiddleware
from agentguard.testing import Say, ScriptedServer

SCRIPT = [
    Say(calls=[("refund", "{'order_id': 4711,}")]),
    Say("Refunded. The receipt went to li@example.com."),
]


def refund(order_id: int) -> str:
    """Pay an order back."""
    return f"order {order_id} is refunded"


def human(event: HumanInputRequest) -> str:
    print(event.content, "y")
    return "y"


guard = ag.Guard("support", on_violation=lambda found: print(found.rule, found.action))
guard.tool_policy("refund", risk="dangerous")

with ScriptedServer(SCRIPT) as server:
    agent = Agent(
        "clerk",
        config=OpenAIConfig(model="scripted", base_url=server.url, api_key="none", max_retries=0),
        tools=[refund],
        middleware=[GuardMiddleware(guard, output_checks=[checks.pii("redact")])],
        hitl_hook=human,
    )
    print(asyncio.run(agent.ask("Refund order 4711")).body)
