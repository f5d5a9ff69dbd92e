"""Adding feedback to what a model is sent."""

from typing import Any

from agentguard.engine.function import GuardedFunction
from agentguard.providers.histories import COMMON_FORMATS, NO_TEXT, format_of, is_one_prompt
from agentguard.providers.registry import Providers
from agentguard.text import clip, encodable

_LONGEST_QUOTE = 8_000


def prompt_parameter(target: GuardedFunction) -> str | None:
    """The parameter of a decision that holds what the model is sent."""
    options, declared = target.options, target.parameters.declared
    if (param := options.get("param")) is not None:
        return str(param)
    # So common a word is taken for a prompt only where the decision could not do without one.
    needs_one = options.get("reasks", target.returns is not None)
    names = ("messages", "prompt", "contents") if needs_one else ("messages", "prompt")
    return next((name for name in names if name in declared), None)


def can_carry_feedback(providers: Providers, prompt: Any) -> bool:
    """Text, a list, or one message for an API that takes either that or a list."""
    if isinstance(prompt, str | list | tuple):
        return True
    return format_of(providers, [prompt]).provider.name not in COMMON_FORMATS


def with_feedback(providers: Providers, prompt: Any, reply: str, feedback: str) -> Any:
    """A copy of a prompt, message or history that goes on with the failed reply and what was wrong.

    The reply travels as text even if it was a tool call: providers answer 400 to a history with
    broken arguments, or with a call that has no result.
    """
    reply = encodable(clip(reply.strip(), _LONGEST_QUOTE))
    quoting = f"Your previous reply was:\n{reply}\n\n{feedback}" if reply else feedback
    if isinstance(prompt, str):
        return f"{prompt}\n\n{quoting}"
    history = list(prompt) if isinstance(prompt, list | tuple) else [prompt]
    if is_one_prompt(providers, history):
        return [*history, quoting]
    format_ = format_of(providers, history)
    if format_.alternates:
        last = providers.read_message(history[-1])[1]
        if last is not None and last.role == "assistant":
            return [*history, format_.message("user", quoting)]
        reply = reply or NO_TEXT
    said = [format_.message("assistant", reply)] if reply else []
    return [*history, *said, format_.message("user", feedback)]
