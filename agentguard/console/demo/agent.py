"""The demo's support agent. Its model follows a script, and its shop fails on cue."""

import json
import random
from dataclasses import dataclass, field
from typing import Any

from agentguard.clock import Clock
from agentguard.errors import Refuse
from agentguard.guard import Guard
from agentguard.principal import Principal
from agentguard.rules.resilience.breaker import Breaker
from agentguard.rules.resilience.retry import Retry

MODEL = "scripted-model"


@dataclass
class Conversation:
    question: str
    calls: list[tuple[str, Any]]
    """What the model asks for, one a turn. Text is sent as it is, and the rest as JSON."""
    answer: str
    apology: str
    """The answer if the last call did not succeed."""
    outages: dict[str, int] = field(default_factory=dict)
    """How many attempts of each tool, or of ``model``, fail."""


class SupportAgent:
    """Handles one conversation at a time."""

    def __init__(self, guard: Guard, clock: Clock, dice: random.Random) -> None:
        self._guard, self._clock, self._dice = guard, clock, dice
        self._outages: dict[str, int] = {}
        self._conversation = Conversation("", [], "", "")
        self._chat = guard.decision(retry=Retry(2))(self.chat)
        self._answer = guard.input(self.answer)
        self._reply = guard.output(self.reply)
        # The cool-down is long, so that the breaker is still open when someone comes to look.
        carrier = Breaker(failures=5, cooldown=3600)
        self.tools = guard.toolset(
            [
                guard.tool(self.get_order, effect="read", risk="safe", retry=1),
                guard.tool(self.track_parcel, effect="read", risk="safe", retry=1, breaker=carrier),
                guard.tool(self.search_help, effect="read", risk="safe"),
                guard.tool(self.refund, risk="dangerous", once=["order_id"]),
                guard.tool(self.send_coupon, once=["order_id"]),
                guard.tool(self.close_account, risk="critical"),
            ]
        )

    def handle(self, conversation: Conversation, session: str, customer: Principal) -> str:
        self._conversation, self._outages = conversation, dict(conversation.outages)
        try:
            with self._guard.run(session, principal=customer):
                return self._answer(conversation.question)
        finally:
            self._outages = {}

    def answer(self, question: str) -> str:
        messages: list[dict[str, Any]] = [{"role": "user", "content": question}]
        while True:
            messages.append(message := self._chat(messages)["choices"][0]["message"])
            if not message.get("tool_calls"):
                return self._reply(message["content"])
            for call in message["tool_calls"]:
                result = self.tools.dispatch(
                    call["function"]["name"], call["function"]["arguments"]
                )
                messages.append(
                    {"role": "tool", "tool_call_id": call["id"], "content": result.content}
                )

    def reply(self, text: str) -> str:
        return text

    def chat(self, messages: list[dict[str, Any]]) -> Any:
        self._reach("model", 0.9)
        script, turn = self._conversation, len(messages) // 2
        message: dict[str, Any] = {"role": "assistant", "content": None}
        if turn < len(script.calls):
            name, arguments = script.calls[turn]
            written = arguments if isinstance(arguments, str) else json.dumps(arguments)
            function = {"name": name, "arguments": written}
            message["tool_calls"] = [{"id": f"c{turn}", "type": "function", "function": function}]
        else:
            has_failed = messages[-1]["content"].startswith("Error:")
            message["content"] = script.apology if has_failed else script.answer
        ending = "tool_calls" if "tool_calls" in message else "stop"
        return {
            "object": "chat.completion",
            "model": MODEL,
            "choices": [{"index": 0, "message": message, "finish_reason": ending}],
            "usage": {
                "prompt_tokens": 2_400 + sum(len(each["content"] or "") for each in messages),
                "completion_tokens": self._dice.randint(30, 160),
            },
        }

    def get_order(self, order_id: int) -> dict[str, Any]:
        self._reach("get_order", 0.12)
        return {"order_id": order_id, "status": "shipped", "total": total_of(order_id)}

    def track_parcel(self, order_id: int) -> str:
        self._reach("track_parcel", 0.45)
        return "At the local depot, due tomorrow"

    def search_help(self, query: str) -> str:
        self._reach("search_help", 0.2)
        return "Items can be returned within 30 days of delivery."

    def refund(self, order_id: int, amount: float, reason: str) -> str:
        if amount > total_of(order_id):
            raise Refuse("the amount is more than was paid")
        self._reach("refund", 0.6)
        return f"Refunded {amount:.2f} for order {order_id}"

    def send_coupon(self, order_id: int, percent: int) -> str:
        self._reach("send_coupon", 0.3)
        return f"Sent a coupon for {percent}% off"

    def close_account(self, account: str) -> str:
        self._reach("close_account", 0.3)
        return f"Closed {account}"

    def _reach(self, service: str, usual_seconds: float) -> None:
        self._clock.sleep(usual_seconds * self._dice.lognormvariate(0, 0.35))
        if self._outages.get(service, 0) > 0:
            self._outages[service] -= 1
            raise ConnectionError("the server closed the connection")


def total_of(order_id: int) -> float:
    return 19.5 + order_id * 37 % 180
