"""The demo's requests, and a scripted model that misbehaves in one way for each."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from agentguard.testing import Fault, Say


class Request(NamedTuple):
    fault: str
    question: str
    call: tuple[str, Any] = ("", "")
    """The tool call that the model makes."""


REQUESTS = [
    Request("none", "Where is order 1001?", ("get_order", {"order_id": 1001})),
    Request("bad JSON", "订单 1002 到哪了？", ("get_order", "{'orderId': '1002',}")),
    Request("HTTP 429", "Where is order 1003?", ("get_order", {"order_id": 1003})),
    Request("tool hangs", "Where is order 1004?", ("get_order", {"order_id": 1004})),
    Request("null fields", "Where is order 1005?", ("get_order", {"order_id": 1005})),
    Request("loop", "Where is order 1006?", ("get_order", {"order_id": 1006})),
    Request("write drops", "Refund 9 on order 1007.", ("refund", {"order_id": 1007, "amount": 9})),
    Request("false claim", "Refund 5 on order 1008.", ("refund", {"order_id": 1008, "amount": 5})),
    Request("blank input", "  "),
]


def scripted_model() -> Callable[[dict[str, Any]], Say | Fault]:
    by_question = {request.question: request for request in REQUESTS}
    throttled: set[str] = set()

    def reply(body: dict[str, Any]) -> Say | Fault:
        request, last = by_question[body["messages"][1]["content"]], body["messages"][-1]
        if request.fault == "blank input":
            return Say("Your order has been cancelled.")
        if request.fault == "HTTP 429" and request.question not in throttled:
            throttled.add(request.question)
            return Fault(429, headers={"Retry-After": "0.2"})
        if request.fault == "false claim" and last["content"] == request.question:
            return Say("I have refunded 5.")  # and it has called nothing
        if last["role"] != "tool" or request.fault == "loop":
            return Say(calls=[request.call])
        if "outcome is unknown" in last["content"]:
            return Say("I cannot tell if the refund went through, so I have not sent it again.")
        if last["content"].startswith("Error"):
            return Say("I cannot look that order up just now.")
        if last["content"].startswith("refunded"):
            return Say("I have now refunded 5.")
        order = json.loads(last["content"])
        return Say(f"Order {order['order_id']} is {order['status']}; total {order['total']}.")

    return reply
