"""A ready-made contract for an agent that decides in JSON."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from agentguard.text import is_blank


class ToolCall(BaseModel):
    """A tool to run."""

    model_config = ConfigDict(defer_build=True)

    tool_name: str = Field(min_length=1)
    """The tool's name."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    """Its arguments, by name."""
    reasoning: str = ""
    """Why the model chose it."""


class Decision(BaseModel):
    """The next step: call a tool, give the final answer, or ask the user a question."""

    model_config = ConfigDict(defer_build=True)

    action: Literal["tool_call", "final_answer", "ask_user"]
    """What the model wants to do next."""
    tool_call: ToolCall | None = None
    """The tool to run, if ``action`` is ``"tool_call"``."""
    answer: str | None = None
    """The text for the user, if ``action`` is ``"final_answer"`` or ``"ask_user"``."""

    @model_validator(mode="after")
    def _has_what_the_action_needs(self) -> Self:
        if self.action == "tool_call":
            if self.tool_call is None:
                raise ValueError("the action tool_call needs a tool_call")
        elif is_blank(self.answer or ""):
            raise ValueError(f"the action {self.action} needs an answer that is not empty")
        return self
