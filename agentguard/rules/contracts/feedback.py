"""Adding feedback to what a model is sent."""

from typing import Any

from agentguard.text import clip, encodable

_LONGEST_QUOTE = 8_000


def with_feedback(prompt: str | list[Any] | tuple[Any, ...], reply: str, feedback: str) -> Any:
    """A copy of a prompt or message list that goes on with the failed reply and what was wrong.

    The reply travels as text even if it was a tool call: providers answer 400 to a history with
    broken arguments, or with a call that has no result.
    """
    reply = encodable(clip(reply.strip(), _LONGEST_QUOTE))
    if isinstance(prompt, str):
        quote = f"Your previous reply was:\n{reply}\n\n" if reply else ""
        return f"{prompt}\n\n{quote}{feedback}"
    said = [{"role": "assistant", "content": reply}] if reply else []
    return [*prompt, *said, {"role": "user", "content": feedback}]
