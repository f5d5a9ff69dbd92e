"""A stand-in for a model: rules that read the conversation and write a chat completion."""

import json
import re
from typing import Any

CONTEXT_TOKENS = 16_000

Message = dict[str, Any]


def complete(messages: list[Message]) -> Message:
    prompt_tokens = len(json.dumps(messages, ensure_ascii=False)) // 4
    if prompt_tokens > CONTEXT_TOKENS:
        raise ValueError(f"the prompt has {prompt_tokens:,} tokens, over the context window")
    message = _reply(messages)
    return {
        "model": "scripted-1",
        "choices": [{"message": {"role": "assistant", **message}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": len(str(message)) // 4},
    }


def call(name: str, **arguments: Any) -> Message:
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"content": None, "tool_calls": [{"id": "call", "function": function}]}


def _reply(messages: list[Message]) -> Message:
    said = [message["content"] for message in messages if message["role"] == "user"]
    request = next(text for text in reversed(said) if not text.startswith("The "))  # not feedback
    number = re.search(r"\d+", request)
    if messages[-1]["role"] == "tool":
        text = _from_result(messages[-1]["content"], as_json="JSON" in request)
    elif number is not None:
        return call("get_order", order_id=int(number[0]))
    elif "so far" in request:
        text = "You said: " + " / ".join(said[-3:])
    else:
        text = "How can I help?"
    names = [name for message in messages for name in re.findall(r"Call me (\w+)", str(message))]
    return {"content": f"{names[-1]}: {text}" if names else text}


def _from_result(result: str, *, as_json: bool) -> str:
    try:
        order = json.loads(result)
    except ValueError:
        return "I cannot look that up just now."
    if as_json:
        return json.dumps({"order_id": order["order_id"], "status": order["status"]})
    return f"Order {order['order_id']} is {order['status']}."
