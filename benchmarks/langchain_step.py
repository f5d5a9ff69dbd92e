"""What the adapter adds to a LangChain step, beside LangChain's own middleware for the same jobs.

A step is one model call and one tool call. The model answers in process: no socket is timed.
"""

from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware, ToolCallLimitMiddleware, ToolRetryMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from timing import microseconds, repeating, verdict

import agentguard as ag
from agentguard import checks
from agentguard.integrations.langchain import GuardMiddleware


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


def per_step(steps):
    request, contenders = {"messages": [("user", "Where are my orders?")]}, {}
    for name, middleware in {"bare": [], "theirs": theirs(), "ours": ours()}.items():
        agent = create_agent(Model(steps=steps), [get_order], middleware=middleware)
        assert len(agent.invoke(request)["messages"]) == 2 * steps + 2
        contenders[name] = repeating(agent.invoke, request)
    return [time / steps for time in microseconds(contenders, 60 // steps, rounds=25).values()]


def main():
    print(f"{'µs per step':14}{'bare':>8}{'theirs adds':>13}{'ours adds':>11}{'ratio':>7}")
    ratios = {}
    for steps in (1, 5, 20):
        bare, with_theirs, with_ours = per_step(steps)
        added, own = with_theirs - bare, with_ours - bare
        ratios[steps] = own / added
        print(f"{f'run of {steps}':14}{bare:8.0f}{added:13.0f}{own:11.0f}{ratios[steps]:7.2f}")
    verdict({"in a run of 20 steps: at most a quarter": ratios[20] <= 0.25})


if __name__ == "__main__":
    main()
