"""The tools that a model was offered, and the texts that it was shown."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.functions import Functions
from agentguard.errors import ConfigError
from agentguard.providers.endings import word_of
from agentguard.providers.fields import get
from agentguard.providers.names import valid_name
from agentguard.providers.transcripts import read_descriptions
from agentguard.rules.contracts.feedback import prompt_parameter
from agentguard.values.rendering import render, texts_in

Schemas = Mapping[str, Mapping[str, Any]]

OFFERED = "offered tools"
"""In ``call.state``, a function from an adapter that gives the request's tool definitions."""

_UNSEEN = object()
_WITH_TOOLS = ("toolConfig", "config")
_LONGEST_RESULT = 1_000_000


def offered_tools(call: Call) -> Schemas:
    """Those of the request. Where that is built out of sight, the guard's own."""
    from_adapter: Callable[[], Any] | None = call.state.get(OFFERED)
    if not (given := from_adapter() if from_adapter else _requested_tools(call)):
        return {}
    if isinstance(given, list | tuple):
        read = [call.config.providers.read_tools(definition) for definition in given]
        schemas = {name: schema or {} for each in read if each for name, schema in each.items()}
        if from_adapter or any(read):
            return schemas
        names = {getattr(each, "__name__", None) for each in given}  # some SDKs take functions
        return {name: schema for name, schema in _own_tools(call).items() if name in names}
    return _own_tools(call)


def offered_descriptions(call: Call) -> dict[str, str]:
    """Of the tools that the request itself is seen to offer."""
    if call.layer != "decision":
        return {}
    from_adapter: Callable[[], Any] | None = call.state.get(OFFERED)
    given = from_adapter() if from_adapter else _requested_tools(call)
    is_seen = isinstance(given, list | tuple)
    return read_descriptions(call.config.providers, given) if is_seen else {}


def _forbids_calls(choice: Any) -> bool:
    """Whether a request's ``tool_choice`` is "none", in whichever spelling."""
    return word_of(get(choice, "type") or get(choice, "mode") or choice or "") == "none"


def others_words(call: Call, arguments: Mapping[str, Any]) -> list[str] | None:
    """Users' messages and tools' results, or ``None`` if the conversation is out of sight."""
    texts: list[str] = []
    target = call.origin.target
    prompt = arguments.get((target and prompt_parameter(target)) or "")
    is_in_sight = isinstance(prompt, str)
    for name, value in arguments.items():
        if name in ("tools", "model", "system", "instructions", *_WITH_TOOLS):
            continue
        for item in value if isinstance(value, list | tuple) else [value]:
            message = call.config.providers.read_message(item)[1]
            is_in_sight = is_in_sight or message is not None or value is prompt
            if message is None or message.role not in ("assistant", "system"):
                texts += texts_in(item)
            for result in message.results if message else ():
                texts.append(render(result.content, _LONGEST_RESULT))  # as the model sees data
    return texts if is_in_sight else None


def _requested_tools(call: Call) -> Any:
    parameters = getattr(call.origin.target, "parameters", None)
    defaults = (
        {name: parameters.default(name) for name in parameters.declared} if parameters else {}
    )
    arguments = defaults | call.arguments
    mode = get(get(arguments.get("config"), "tool_config"), "function_calling_config")
    if _forbids_calls(arguments.get("tool_choice") or mode):
        return None
    for holder in (arguments, *map(arguments.get, _WITH_TOOLS)):
        if "tools" in holder if isinstance(holder, Mapping) else hasattr(holder, "tools"):
            return get(holder, "tools")
    return _UNSEEN


def _own_tools(call: Call) -> Schemas:
    schemas = {}
    for tool in call.config.shared(Functions).of("tool"):
        with suppress(ConfigError):  # then no model can have been offered it
            if tool.pipeline is None:
                tool.build()
            schemas[tool.name] = schemas[valid_name(tool.name)] = tool.arguments.json_schema()
    return schemas
