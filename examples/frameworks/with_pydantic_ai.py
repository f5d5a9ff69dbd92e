"""A Pydantic AI agent under the guard: a repaired call, an approval and a redacted answer."""

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import agentguard as ag
from agentguard import checks
from agentguard.integrations.pydantic_ai import GuardCapability
from agentguard.testing import Say, ScriptedServer

SCRIPT = [
    Say(calls=[("refund", "{'order_id': 4711,}")]),
    Say("Refunded. The receipt went to li@example.com."),
]


def refund(order_id: int) -> str:
    """Pay an order back."""
    return f"order {order_id} is refunded"


guard = ag.Guard(
    "support", store="memory", on_violation=lambda found: print(found.rule, found.action)
)
guard.tool_policy("refund", risk="dangerous")

with ScriptedServer(SCRIPT) as server:
    agent = Agent(
        OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=server.url, api_key="none")),
        tools=[refund],
        output_type=[str, DeferredToolRequests],
        capabilities=[GuardCapability(guard, output_checks=[checks.pii("redact")])],
    )
    paused = agent.run_sync("Refund order 4711")
    assert isinstance(paused.output, DeferredToolRequests)
    (call,) = paused.output.approvals
    print("Waiting for:", call.tool_name, call.args)
    approved = DeferredToolResults(approvals={call.tool_call_id: True})
    done = agent.run_sync(message_history=paused.all_messages(), deferred_tool_results=approved)
    print(done.output)
