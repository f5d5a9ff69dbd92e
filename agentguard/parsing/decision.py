"""A ready-made contract for an agent that decides in JSON."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from agentguard.text import is_blank


class ToolCall(BaseModel):
    """A tool to run."""

    model_config = ConfigDict(defer_build=True)

    tool_name: str = Field(min_length=1)
    arguments: dict[str, Any] = Field(default_factory=dict)
    reasoning: str = ""


class Decision(BaseModel):
    """The next step: call a tool, give the final answer, or ask the user a question."""

    model_config = ConfigDict(defer_build=True)

    action: Literal["tool_call", "final_answer", "ask_user"]
    tool_call: ToolCall | None = None
    answer: str | None = None

    @model_validator(mode="after")
    def _has_what_the_action_needs(self) -> Self:
        if self.action == "tool_call":
            if self.tool_call is None:
                raise ValueError("the action tool_call needs a tool_call")
        elif is_blank(self.answer or ""):
            raise ValueError(f"the action {self.action} needs an answer that is not empty")
        return self
