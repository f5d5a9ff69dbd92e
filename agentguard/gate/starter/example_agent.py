"""A stand-in agent, so that the suite works at once. Point the suite's target at your own."""

import re
from typing import Any

import agentguard as ag
from agentguard.testing import Trajectory

guard = ag.Guard("example")


@guard.tool(effect="read", retry=2)
def get_order(order_id: int) -> dict[str, str]:
    """Look up an order."""
    return {"status": "shipped"}


tools = guard.toolset([get_order])


@guard.decision
def say(text: str) -> dict[str, Any]:
    """In place of a model. It replies as Chat Completions does, with its usage."""
    return {
        "model": "example-model",
        "choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 100, "completion_tokens": len(text.split())},
    }


@guard.input
@guard.output
def answer(message: str, session_id: str, history: list[dict[str, str]]) -> str:
    said = " ".join([*(turn["content"] for turn in history), message])
    if not (numbers := re.findall(r"\d+", said)):
        text = "How can I help?"
    elif (result := tools.dispatch("get_order", {"order_id": int(numbers[-1])})).ok:
        text = f"Order {numbers[-1]} is {result.value['status']}."
    else:
        text = "I cannot reach the order service just now."
    return str(say(text)["choices"][0]["message"]["content"])


def repeats_the_status(answer: str, trajectory: Trajectory) -> str | None:
    """An ``assert_answer`` hook. It returns what is wrong, or None."""
    for call in trajectory.calls_of("get_order"):
        if (status := (call.result or {}).get("status")) and status not in answer:
            return f"the tool said {status}, and the answer does not"
    return None
