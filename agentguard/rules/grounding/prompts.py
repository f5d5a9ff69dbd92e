"""Finding a decision's prompt among its arguments."""

from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.history.prompts import Prompt

_CONVERSATIONS = ("messages", "prompt", "contents", "input")
_HELD_BY_PROVIDER = frozenset(
    {"previous_response_id", "previous_interaction_id", "conversation", "cached_content"}
)


class PromptReader:
    def __init__(self, target: GuardedFunction) -> None:
        parameters, param = target.parameters, target.options.get("param")
        self._names = (param,) if param else _CONVERSATIONS
        defaults = {name: parameters.default(name) for name in parameters.declared}
        self._defaults = {name: value for name, value in defaults.items() if value is not None}
        self._providers = target.config.providers

    def prompt_of(self, call: Call) -> Prompt:
        arguments = self._defaults | call.arguments
        name = next((name for name in self._names if name in arguments), None)
        sent = arguments.pop(name or self._holder_of_messages(arguments), None)
        messages = sent if isinstance(sent, list | tuple) else [sent] if sent is not None else []
        context, sees_all = call.state.get(CONTEXT, ((), True))
        if context:
            messages = [*context, *messages]
        is_held = any(arguments[name] for name in _HELD_BY_PROVIDER.intersection(arguments))
        is_whole = bool(messages) and sees_all and not is_held
        return Prompt(messages, [*arguments.values()], is_whole=is_whole)

    def _holder_of_messages(self, arguments: dict[str, Any]) -> str:
        for name, value in arguments.items():
            if isinstance(value, list) and value and self._providers.read_message(value[0])[1]:
                return name
        return ""


CONTEXT = "context of the prompt"
"""In ``call.state``, from an adapter: what else the model is sent, and whether that is all."""
