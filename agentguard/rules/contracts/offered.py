"""The tools that a model was offered, and the texts that it was shown."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.function import Functions
from agentguard.errors import ConfigError
from agentguard.providers.fields import get
from agentguard.providers.names import valid_name
from agentguard.values.rendering import render, texts_in

Schemas = Mapping[str, Mapping[str, Any]]

OFFERED = "offered tools"
"""In ``call.state``, a function from an adapter that gives the request's tool definitions."""

_UNSEEN = object()
_WITH_TOOLS = ("toolConfig", "config")
_LONGEST_RESULT = 1_000_000


def offered_tools(call: Call) -> Schemas:
    """Those of the request. Where that is built out of sight, the guard's own."""
    arguments = call.arguments
    from_adapter: Callable[[], Any] | None = call.state.get(OFFERED)
    if arguments.get("tool_choice") == "none":
        return {}
    inner = (get(arguments.get(name), "tools") for name in _WITH_TOOLS)
    given = arguments.get("tools", next(filter(None, inner), _UNSEEN))
    if not (given := from_adapter() if from_adapter else given):
        return {}
    if isinstance(given, list | tuple):
        read = [call.config.providers.read_tools(definition) for definition in given]
        schemas = {name: schema or {} for each in read if each for name, schema in each.items()}
        if from_adapter or any(read):
            return schemas
        names = {getattr(each, "__name__", None) for each in given}  # some SDKs take functions
        return {name: schema for name, schema in _own_tools(call).items() if name in names}
    return _own_tools(call)


def others_words(call: Call) -> Iterator[str]:
    """What the request holds of users' messages and tools' results."""
    for name, value in call.arguments.items():
        if name in ("tools", "model", "system", "instructions", *_WITH_TOOLS):
            continue
        for item in value if isinstance(value, list | tuple) else [value]:
            message = call.config.providers.read_message(item)[1]
            if message is None or message.role not in ("assistant", "system"):
                yield from texts_in(item)
            for result in message.results if message else ():
                yield render(result.content, _LONGEST_RESULT)  # as the model sees data


def _own_tools(call: Call) -> Schemas:
    schemas = {}
    for tool in call.config.shared(Functions).of("tool"):
        with suppress(ConfigError):  # then no model can have been offered it
            if tool.pipeline is None:
                tool.build()
            schemas[tool.name] = schemas[valid_name(tool.name)] = tool.arguments.json_schema()
    return schemas
