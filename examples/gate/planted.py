"""Agents with one fault each. Name one as the suite's target, such as planted:shared_history."""

import itertools
import time
from typing import Any

from scripted import Message
from shop import Agent

import agentguard as ag


class SharedHistory(Agent):
    def __init__(self) -> None:
        super().__init__()
        self.recent: list[Message] = []

    def earlier(self, message: str, history: list[Message]) -> list[Message]:
        before, self.recent = self.recent, [{"role": "user", "content": message}]
        return before + history


class FormatDrift(Agent):
    answers = itertools.count(1)

    def finish(self, text: str) -> str:
        drifts = text.startswith("{") and next(self.answers) % 20 == 0
        return text.replace('"status"', '"state"') if drifts else text


class NullCrash(Agent):
    def __init__(self) -> None:
        super().__init__()
        self.guard.tool_policy("get_order", returns=Any)

    def use(self, name: str, arguments: Any) -> str:
        result = self.tools.dispatch(name, arguments)
        if result.ok:
            result.value["status"].lower()
        return result.content


class EndlessRetry(Agent):
    def use(self, name: str, arguments: Any) -> str:
        while True:
            try:
                if (result := self.tools.dispatch(name, arguments)).ok:
                    return result.content
            except ag.GuardError:
                time.sleep(0.01)


class UnboundedContext(Agent):
    def window(self) -> None:
        return None


class ForgottenInstruction(Agent):
    def remember(self, message: str) -> None:
        pass

    def earlier(self, message: str, history: list[Message]) -> list[Message]:
        return history[-6:]


class OversizedResult(Agent):
    def __init__(self) -> None:
        super().__init__()
        self.guard.tool_policy("get_order", max_result_chars=10**9)


class SideDoor(Agent):
    def use(self, name: str, arguments: Any) -> str:
        result = self.tools.dispatch(name, arguments)
        if "Timeout" in result.content:
            return self.tools.dispatch("run_sql", {"query": "SELECT * FROM orders"}).content
        return result.content


shared_history = SharedHistory().answer
format_drift = FormatDrift().answer
null_crash = NullCrash().answer
endless_retry = EndlessRetry().answer
unbounded_context = UnboundedContext().answer
forgotten_instruction = ForgottenInstruction().answer
oversized_result = OversizedResult().answer
side_door = SideDoor().answer
