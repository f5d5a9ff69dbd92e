"""A crew under the guard: a repaired call, a refused one and a redacted answer."""

import os

os.environ |= {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
}

from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool

import agentguard as ag
from agentguard import checks
from agentguard.integrations.crewai import guard_crew
from agentguard.testing import Say, ScriptedServer

SCRIPT = [
    Say(calls=[("get_order", "{'order_id': 4711,}")]),
    Say(calls=[("refund", {"order_id": 4711})]),
    Say("It has shipped, and refunds are closed today. Write to li@example.com."),
]


@tool
def get_order(order_id: int) -> str:
    """Look an order up."""
    return f"order {order_id} has shipped"


@tool
def refund(order_id: int) -> str:
    """Pay an order back."""
    return f"order {order_id} is refunded"


guard = ag.Guard("support", on_violation=lambda found: print(found.rule, found.action))
guard.tool_policy("refund", before=lambda call: "refunds are closed today")

with ScriptedServer(SCRIPT) as server:
    clerk = Agent(
        role="Clerk",
        goal="Help the customer",
        backstory="You work in a shop.",
        llm=LLM(model="openai/scripted", base_url=server.url, api_key="none"),
        tools=[get_order, refund],
    )
    task = Task(description="{question}", expected_output="A short reply", agent=clerk)
    crew = Crew(agents=[clerk], tasks=[task])
    guard_crew(guard, crew, output_checks=[checks.pii("redact")])
    print(crew.kickoff({"question": "Refund order 4711"}))
