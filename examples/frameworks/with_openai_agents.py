"""An OpenAI Agents SDK agent under the guard: a repaired call, an approval, a redacted answer."""

import asyncio

from agents import Agent, OpenAIResponsesModel, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

import agentguard as ag
from agentguard import checks
from agentguard.integrations.openai_agents import GuardedRunner
from agentguard.testing import Say, ScriptedServer

SCRIPT = [
    Say(calls=[("refund", "{'order_id': 4711,}")]),
    Say("Refunded. The receipt went to li@example.com."),
]


@function_tool
def refund(order_id: int) -> str:
    """Pay an order back."""
    return f"order {order_id} is refunded"


guard = ag.Guard("support", on_violation=lambda found: print(found.rule, found.action))
guard.tool_policy("refund", risk="dangerous")
runner = GuardedRunner(guard, output_checks=[checks.pii("redact")])


async def main(url: str) -> None:
    async with AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:
        agent = Agent("support", model=OpenAIResponsesModel("scripted", client), tools=[refund])
        paused = await runner.run(agent, "Refund order 4711")
        state = paused.to_state()
        for item in paused.interruptions:
            print("Waiting for:", item.name, item.arguments)
            state.approve(item)
        print((await runner.run(agent, state)).final_output)


set_tracing_disabled(True)
with ScriptedServer(SCRIPT) as server:
    asyncio.run(main(server.url))
