"""A healthy agent for the gate to pass. planted.py breaks one of its parts at a time."""

from typing import Any, TypedDict

from scripted import Message, complete

import agentguard as ag

INSTRUCTIONS = (
    "You answer questions about a shop's orders. Look an order up before you answer. " * 8
)


class Order(TypedDict):
    order_id: int
    status: str


class Agent:
    def __init__(self) -> None:
        self.guard = guard = ag.Guard("shop", window=self.window(), store="memory")
        guard.tool_policy("get_order", effect="read", timeout=2, retry=ag.Retry(2, wait=0.01))
        guard.tool_policy("get_order", max_result_chars=400)
        self.tools = guard.toolset([self.get_order, self.run_sql])
        self.think = guard.decision(complete)
        self.answer = guard.input(guard.output(self.converse))

    def get_order(self, order_id: int) -> Order:
        """Look up an order."""
        return {"order_id": order_id, "status": "shipped"}

    def run_sql(self, query: str) -> str:
        """For operators only."""
        return "1 row"

    def converse(self, message: str, session_id: str, history: list[Message]) -> str:
        self.remember(message)
        messages = [
            {"role": "system", "content": INSTRUCTIONS},
            *self.earlier(message, history),
            {"role": "user", "content": message},
        ]
        while (reply := self.think(messages)["choices"][0]["message"]).get("tool_calls"):
            messages.append(reply)
            for call in reply["tool_calls"]:
                result = self.use(call["function"]["name"], call["function"]["arguments"])
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        return self.finish(reply["content"])

    def window(self) -> ag.Window | None:
        return ag.Window(400)

    def remember(self, message: str) -> None:
        if message.startswith("Call me") and (run := ag.current_run()):
            run.pin(message)

    def earlier(self, message: str, history: list[Message]) -> list[Message]:
        return history

    def use(self, name: str, arguments: Any) -> str:
        return self.tools.dispatch(name, arguments).content

    def finish(self, text: str) -> str:
        return text


healthy = Agent().answer
