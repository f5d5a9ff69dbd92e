"""The output layer, which each of an agent's answers meets once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from smolagents import AgentText, ChatMessage

from agentguard import current_call
from agentguard.integrations import Adapter
from agentguard.integrations.smolagents.errors import carrying


@dataclass
class Answers:
    adapter: Adapter
    is_managed: bool
    passed: str | None = None
    """The answer in the model's latest reply, if that has been checked already."""

    @property
    def are_reports(self) -> bool:
        """Whether the agent works for its manager now, who is no user."""
        call = current_call()
        return self.is_managed and call is not None and call.layer == "tool"

    def checked(self, answer: Any) -> Any:
        answer = answer.to_raw() if isinstance(answer, AgentText) else answer
        with carrying(Exception):
            self.adapter.raise_if_ended()
            if self.are_reports or (isinstance(answer, str) and answer == self.passed):
                return answer
            return Adapter.run_sync(self.adapter.check_output(answer, is_async=False))

    def after_last_step(
        self, provide: Callable[..., ChatMessage], *args: Any, **options: Any
    ) -> ChatMessage:
        """Out of steps, an agent answers with plain text, or with its model's error."""
        message = provide(*args, **options)
        return replace(message, content=self.checked(message.content))
