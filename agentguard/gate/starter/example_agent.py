"""A stand-in agent, so that the suite works at once. Point the suite's target at your own."""

import re

import agentguard as ag

guard = ag.Guard("example")


@guard.tool(effect="read", retry=2)
def get_order(order_id: int) -> dict[str, str]:
    """Look up an order."""
    return {"status": "shipped"}


tools = guard.toolset([get_order])


@guard.input
@guard.output
def answer(message: str, session_id: str, history: list[dict[str, str]]) -> str:
    said = " ".join([*(turn["content"] for turn in history), message])
    numbers = re.findall(r"\d+", said)
    if not numbers:
        return "How can I help?"
    result = tools.dispatch("get_order", {"order_id": int(numbers[-1])})
    if not result.ok:
        return "I cannot reach the order service just now."
    return f"Order {numbers[-1]} is {result.value['status']}."
