"""A LangChain agent under the guard: a repaired call, an approval and a redacted answer."""

from typing import Any

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import SecretStr

import agentguard as ag
from agentguard import checks
from agentguard.integrations.langchain import GuardMiddleware
from agentguard.testing import Say, ScriptedServer

SCRIPT = [
    Say(calls=[("refund", "{'order_id': 4711,}")]),
    Say("Refunded. The receipt went to li@example.com."),
]


def refund(order_id: int) -> str:
    """Pay an order back."""
    return f"order {order_id} is refunded"


guard = ag.Guard("support", on_violation=lambda found: print(found.rule, found.action))
guard.tool_policy("refund", risk="dangerous")

with ScriptedServer(SCRIPT) as server:
    agent: Any = create_agent(
        ChatOpenAI(model="scripted", base_url=server.url, api_key=SecretStr("none")),
        [refund],
        middleware=[GuardMiddleware(guard, output_checks=[checks.pii("redact")])],
        checkpointer=InMemorySaver(),
    )
    thread = {"configurable": {"thread_id": "session-1"}}
    paused = agent.invoke({"messages": [("user", "Refund order 4711")]}, thread)
    print("Waiting for:", paused["__interrupt__"][0].value["arguments"])
    print(agent.invoke(Command(resume=True), thread)["messages"][-1].text)
