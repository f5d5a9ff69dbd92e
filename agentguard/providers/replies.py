"""A model's reply, whichever API it came from."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from agentguard.providers.endings import Ending, ending_of
from agentguard.providers.fields import get, items
from agentguard.providers.usage import Tokens


@dataclass(slots=True)
class RequestedCall:
    """A tool call that a model asked for."""

    name: str
    """The tool's name."""
    arguments: Any
    """JSON text or a dict, as the API gives them."""
    id: str | None = None
    """Its id: ``None`` if there is none, and ``""`` if the API needs one and it is missing."""


@dataclass(slots=True)
class Reply:
    """A model's whole reply, whichever API it came from."""

    text: str = ""
    """All that a user would be shown."""
    tool_calls: list[RequestedCall] = field(default_factory=list)
    """The calls that the application is to run, without those of the provider's own tools."""
    finish: Any = None
    """The API's word for how it ended. Translate one of your own to ``stop``, ``length``,
    ``content_filter`` or ``error``."""
    has_other_output: bool = False
    """Whether it holds audio, a built-in tool's call, or anything else that is left unread."""
    provider: str | None = None
    """The provider's name, as OpenTelemetry's ``gen_ai.provider.name`` has it."""
    model: Any = None
    """The model that answered."""
    tokens: Tokens = Tokens()  # noqa: RUF009 - a tuple
    """All the tokens that are billed."""
    reasoning: str = ""
    """The model's reasoning, if the API gives it apart from the text."""
    answer: str | None = None
    """The text without the model's commentary, if the API tells the two apart."""
    error: Any = None
    """What the API says of a failed reply, with a ``code`` and a ``message`` if it has them."""
    id: Any = None
    """The API's id for the reply."""
    usage: Any = None
    """The API's own account of the tokens, for prices that ``tokens`` cannot tell."""
    has_other_calls: bool = False
    """Whether it asks the application for a call that is no function's, such as a custom tool's."""
    prompt_tokens: int | None = None
    """The size of the request, if that is less than the input that is billed."""

    def copy(self) -> Self:
        """One whose text and calls can be changed."""
        return replace(self, tool_calls=[replace(call) for call in self.tool_calls])

    @property
    def ending(self) -> Ending | None:
        return ending_of(self.finish)

    @property
    def empty(self) -> bool:
        return not (self.text.strip() or self.tool_calls or self.has_other_output)


def as_completion(reply: Reply) -> dict[str, Any]:
    """Any reply as the JSON of a chat completion."""
    calls = [{"function": {"name": c.name, "arguments": c.arguments}} for c in reply.tool_calls]
    message = {"role": "assistant", "content": reply.text, "tool_calls": calls}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    return {
        "model": reply.model,
        "choices": [{"message": message, "finish_reason": reply.finish}],
        "usage": {"prompt_tokens": reply.tokens.input, "completion_tokens": reply.tokens.output},
    }


def reasoning_of(data: Any) -> str:
    """What the model thought, wherever in a response's JSON its provider or framework puts that."""
    if isinstance(data, list):
        return "".join(map(reasoning_of, data))
    if not isinstance(data, dict):
        return ""
    if data.get("type") == "reasoning":
        parts = (*items(data, "summary"), *items(data, "content"))
        return "\n".join(str(get(part, "text")) for part in parts) or str(data.get("reasoning", ""))
    thoughts = (data.get(key) for key in ("reasoning_content", "reasoning", "thinking"))
    inner = (value for key, value in data.items() if key not in ("input", "args", "arguments"))
    return next((t for t in thoughts if t and isinstance(t, str)), None) or reasoning_of([*inner])
