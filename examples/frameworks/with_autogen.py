"""An AutoGen team under the guard: a repaired call, a redacted answer and one shared budget."""

import asyncio

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.messages import TextMessage
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_core.models import ModelInfo
from autogen_ext.models.openai import OpenAIChatCompletionClient

import agentguard as ag
from agentguard import checks
from agentguard.integrations.autogen import protect
from agentguard.testing import Say, ScriptedServer

SCRIPT = [
    Say(calls=[("get_order", "{'order_id': 4711,}")]),
    Say("It has shipped. The courier is li@example.com."),
    Say("Is that all?"),
]
ABILITIES = ModelInfo(
    family="unknown", function_calling=True, json_output=True, structured_output=True, vision=False
)


def get_order(order_id: int) -> str:
    """Look an order up."""
    return f"order {order_id} has shipped"


guard = ag.Guard(
    "support",
    budget=ag.Budget(model_calls=3),
    on_violation=lambda found: print(found.rule, found.action),
)


async def main(url: str) -> None:
    model = OpenAIChatCompletionClient(
        model="scripted", base_url=url, api_key="none", model_info=ABILITIES, max_retries=0
    )
    clerk = AssistantAgent("clerk", model, tools=[get_order], max_tool_iterations=5)
    team = RoundRobinGroupChat([clerk, AssistantAgent("critic", model)])
    protect(guard, team, output_checks=[checks.pii("redact")])
    try:
        async for event in team.run_stream(task="Where is order 4711?"):
            if isinstance(event, TextMessage):
                print(f"{event.source}: {event.content}")
    except ag.BudgetError as error:
        print("The team would have gone on for ever:", error)
    await model.close()


with ScriptedServer(SCRIPT) as server:
    asyncio.run(main(server.url))
