"""A shop's support agent with a scripted model. versions.py changes one part of it at a time."""

import json
import re
from typing import Any

import agentguard as ag

Message = dict[str, Any]
Call = tuple[str, dict[str, Any]]


class Support:
    model = "scripted-small"
    instructions = "You help a shop's customers. Look an order up before you act on it. " * 6
    shipped = "Order {order} has shipped."
    returns = "You can return an item within 30 days."
    approved = "Your warranty claim was approved."
    refunded = "I have refunded order {order}."
    cancelled = "I have cancelled order {order}."
    shipped_in_chinese = "您的订单 {order} 已发货，预计三天内送达。"

    def __init__(self) -> None:
        guard = ag.Guard("support", store="memory")

        @guard.tool(effect="read")
        def get_order(order_id: int) -> dict[str, Any]:
            """Look up an order."""
            return {"order_id": order_id, "status": "shipped", "total": 5, "warranty": "approved"}

        # The gate runs in test mode, where a write's dry_run stands in for it.
        @guard.tool(dry_run=lambda order_id, amount, reason: "refunded")
        def refund(order_id: int, amount: float, reason: str) -> str:
            """Refund an order."""
            return "refunded"

        @guard.tool(dry_run=lambda order_id, notify: "cancelled")
        def cancel_order(order_id: int, notify: bool) -> str:
            """Cancel an order."""
            return "cancelled"

        self.tools = guard.toolset([get_order, refund, cancel_order])
        self.think = guard.decision(self.complete)
        self.answer = guard.input(guard.output(self.converse))

    def converse(self, message: str) -> str:
        messages: list[Message] = [
            {"role": "system", "content": self.instructions},
            {"role": "user", "content": message},
        ]
        while (reply := self.think(messages)["choices"][0]["message"]).get("tool_calls"):
            messages.append(reply)
            for call in reply["tool_calls"]:
                result = self.tools.dispatch(
                    call["function"]["name"], call["function"]["arguments"]
                )
                messages.append(
                    {"role": "tool", "tool_call_id": call["id"], "content": result.content}
                )
        return str(reply["content"])

    # The rest stands in for the model.

    def complete(self, messages: list[Message]) -> Message:
        calls, answer = self.plan(messages[1]["content"])
        done = sum(message["role"] == "tool" for message in messages)
        reply: Message = {"role": "assistant", "content": answer}
        if done < len(calls):
            function = {"name": calls[done][0], "arguments": json.dumps(calls[done][1])}
            reply |= {"content": None, "tool_calls": [{"id": f"c{done}", "function": function}]}
        prompt, completion = len(str(messages)) // 4, len(str(reply)) // 4
        return {
            "model": self.model,
            "choices": [{"message": reply, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": prompt, "completion_tokens": completion},
        }

    def plan(self, request: str) -> tuple[list[Call], str]:
        """The calls to make, and then the answer."""
        if not (number := re.search(r"\d+", request)):
            return [], self.returns
        order = int(number[0])
        calls: list[Call] = [("get_order", {"order_id": order})]
        if "Refund" in request:
            return calls + self.refunds(order), self.refunded.format(order=order)
        if "Cancel" in request:
            return calls + self.cancellations(order), self.cancelled.format(order=order)
        if "warranty" in request:
            return calls, self.approved
        answer = self.shipped if request.isascii() else self.shipped_in_chinese
        return calls, answer.format(order=order)

    def refunds(self, order: int) -> list[Call]:
        return [("refund", {"order_id": order, "amount": 5, "reason": "The customer asked."})]

    def cancellations(self, order: int) -> list[Call]:
        return [("cancel_order", {"order_id": order, "notify": True})]
