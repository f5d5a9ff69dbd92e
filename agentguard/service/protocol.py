"""The questions that the service takes, and its answer. The OpenAPI document is made from these."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from agentguard.approval_request import ApprovalRequest
from agentguard.violation import Violation

Name = Annotated[str, Field(min_length=1, max_length=256, pattern=r"^[^\x00-\x1f\x7f]+$")]
MOST_TOKENS = 10**12
Count = Annotated[int, Field(ge=0, le=MOST_TOKENS)]


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Who(Closed):
    id: Name
    tenant: Name | None = None
    scopes: list[Name] = []


class Question(Closed):
    run_id: Name | None = None
    """Questions with one run_id, session and principal are one run. By default, the trace's id."""
    session_id: Name | None = None
    principal: Who | None = None


class ValueQuestion(Question):
    converted: bool = False
    """The values have been through the caller's validators, so the service must not change them."""


class InputQuestion(ValueQuestion):
    """May this message go to the agent? It starts a new turn."""

    message: Any
    name: Name | None = None
    """One of the guard's input functions. By default, the checks of all of them apply."""


class ModelCallQuestion(Question):
    """May the model be called? It counts as one call."""

    model: Name | None = None


class Spent(Closed):
    input_tokens: Count = 0
    output_tokens: Count = 0


class DecisionQuestion(ValueQuestion):
    """Can this reply be used? Its tokens are counted, and its tool calls repaired."""

    reply: str | dict[str, Any] | None = None
    """Text, or an OpenAI or Anthropic response. Leave it out to report usage alone."""
    value: Any = None
    """For the typed decision that name gives: the reply as it was parsed, judged in its place."""
    usage: Spent | None = None
    """For a reply that does not state its own."""
    model: Name | None = None
    counted: bool = False
    """Whether /v1/model-call was asked about this call already."""
    name: Name | None = None


class ToolCallQuestion(ValueQuestion):
    """May this tool run? If so, run it with the verdict's value, and report its result."""

    name: Name
    arguments: dict[str, Any] | str = Field(default_factory=dict)
    """An object, or the text that the model wrote."""
    unconverted: dict[str, Any] | None = None
    """With converted: the arguments as they came, for validators that refuse their own output."""


class ToolResultQuestion(ValueQuestion):
    """May this result go to the model? Loops are found from these."""

    name: Name
    arguments: dict[str, Any] = Field(default_factory=dict)
    """Those that it ran with."""
    result: Any = None
    error: str | None = None
    """In place of a result, if the tool failed."""
    nothing_happened: bool = False
    """With an error: the tool had no effect, so a once-only write may be tried again."""
    postponed: bool = False
    """The tool was not run yet, say for an approval of the caller's own. That is no failure."""


class OutputQuestion(ValueQuestion):
    """May this answer go to the user?"""

    answer: Any
    name: Name | None = None


class Verdict(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    allowed: bool
    value: Any = None
    """What to use from here on: the message, reply, arguments, result or answer, as repaired."""
    converted: bool = False
    """From /v1/input: the value has been through a type with validators. Do not run them again."""
    already_done: bool = False
    """A once-only write was made before, so it is not allowed. The value is its first result."""
    feedback: str | None = None
    """Text for the model: why not, or a warning."""
    notes: list[str] = []
    """The warnings within the feedback."""
    error: str | None = None
    """The class of the refusal, such as LoopError."""
    ended: bool = False
    """The run is over, and every later question about it gets this refusal."""
    approval: ApprovalRequest | None = None
    """What the call waits for. Once that is approved, ask again."""
    violation: Violation | None = None
    """Why it is not allowed."""
    violations: list[Violation] = []
    """All that this question turned up."""
    run_id: str = ""
    trace_id: str = ""


class Problem(BaseModel):
    error: str


QUESTIONS: dict[str, type[Question]] = {
    "input": InputQuestion,
    "model-call": ModelCallQuestion,
    "decision": DecisionQuestion,
    "tool-call": ToolCallQuestion,
    "tool-result": ToolResultQuestion,
    "output": OutputQuestion,
}
