"""What the adapter adds to a LangChain step, beside LangChain's own middleware for the same jobs.

A step is one model call and one tool call. The model answers in process: no socket is timed.
"""

import time
import uuid
from statistics import median

from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    PIIMiddleware,
    ToolCallLimitMiddleware,
    ToolRetryMiddleware,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from timing import verdict

import agentguard as ag
from agentguard import checks
from agentguard.integrations.langchain import GuardMiddleware

CASES = {"1 step": (1, False), "20 steps": (20, False), "20 steps, checkpointer": (20, True)}


class Model(BaseChatModel):
    steps: int

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        step = len(messages) // 2
        call = {"name": "get_order", "args": {"order_id": step}, "id": f"call_{step}"}
        message = AIMessage("", tool_calls=[call]) if step < self.steps else AIMessage("Shipped.")
        return ChatResult(generations=[ChatGeneration(message=message)])


def get_order(order_id: int) -> str:
    """Look an order up."""
    return f"Order {order_id} has shipped, and will arrive on Tuesday."


def theirs():
    pii = PIIMiddleware("email", apply_to_output=True, apply_to_tool_results=True)
    return [ToolRetryMiddleware(max_retries=2), ToolCallLimitMiddleware(run_limit=100), pii]


def ours():
    guard, pii = ag.Guard("bench", budget=ag.Budget(tool_calls=100)), checks.pii("redact")
    guard.tool_policy("*", effect="read", retry=2, checks=pii)
    return [GuardMiddleware(guard, input_checks=pii, output_checks=pii)]


class EmptyHooks(AgentMiddleware):
    """What LangChain itself spends on the two hooks that any guard of a step needs."""

    def wrap_model_call(self, request, handler):
        return handler(request)

    def wrap_tool_call(self, request, handler):
        return handler(request)


def per_step(steps, saves, rounds=80):
    """The bare step, then what each adds to it. A run is too long to escape noise, so these are
    medians of the differences within a round, by the process's CPU clock."""
    agents = [
        create_agent(
            Model(steps=steps),
            [get_order],
            middleware=middleware,
            checkpointer=InMemorySaver() if saves else None,
        )
        for middleware in ([], theirs(), [EmptyHooks()], ours())
    ]
    times = [[timed(agent, steps) for agent in agents] for _ in range(rounds)]
    added = (median(each[index] - each[0] for each in times) for index in (1, 2, 3))
    return median(each[0] for each in times), *added


def timed(agent, steps):
    thread = {"configurable": {"thread_id": uuid.uuid4().hex}}
    started = time.process_time()
    messages = agent.invoke({"messages": [("user", "Where are my orders?")]}, thread)["messages"]
    took = time.process_time() - started
    assert len(messages) == 2 * steps + 2
    return took / steps * 1e6


def main():
    print(f"{'µs per step':24}{'bare':>7}{'theirs':>8}{'empty hooks':>13}{'ours':>7}{'ratio':>7}")
    ratios = {}
    for name, case in CASES.items():
        bare, added, empty, own = per_step(*case)
        ratios[name] = own / added
        print(f"{name:24}{bare:7.0f}{added:8.0f}{empty:13.0f}{own:7.0f}{ratios[name]:7.2f}")
    verdict({f"{name}: at most 0.45": ratios[name] <= 0.45 for name in [*CASES][1:]})


if __name__ == "__main__":
    main()
