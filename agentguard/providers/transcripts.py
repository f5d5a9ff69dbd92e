"""A recorded conversation in OpenAI's chat format, and the tool definitions that go with it."""

import json
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from agentguard.errors import ConfigError
from agentguard.providers.fields import get, text_of

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")


@dataclass(slots=True)
class RecordedCall:
    name: str
    arguments: Any
    result: str | None = None
    """``None`` when the recording ends before the result."""
    is_error: bool = False
    seconds: float | None = None


@dataclass(slots=True)
class RecordedTurn:
    role: str
    calls: list[RecordedCall] = field(default_factory=list)
    usage: Any = None
    continues: bool = False
    """More calls of the reply before, and no model call of its own."""


def read_transcript(messages: Any) -> list[RecordedTurn]:
    """The user's and the assistant's turns, each call joined to its result."""
    if not isinstance(messages, list | tuple):
        raise ConfigError(f"messages must be a list, not {type(messages).__name__}")
    turns = []
    waiting: dict[str, deque[RecordedCall]] = defaultdict(deque)
    for index, message in enumerate(messages):
        place, role = f"messages[{index}]", get(message, "role")
        if role not in _ROLES:
            raise ConfigError(f"{place}: role must be one of {', '.join(_ROLES)}, not {role!r:.40}")
        content = get(message, "content")
        blocks = content if isinstance(content, list) else ()
        if any(get(block, "type") in ("tool_use", "tool_result") for block in blocks):
            raise ConfigError(f"{place}: this is Anthropic's format; replay reads OpenAI's")
        if role == "user":
            turns.append(RecordedTurn("user"))
        elif role == "assistant":
            turns.append(turn := RecordedTurn("assistant", usage=get(message, "usage")))
            turn.continues = get(message, "continues") is True
            for call_id, call in _calls(message, place):
                turn.calls.append(call)
                waiting[call_id].append(call)
        elif role in ("tool", "function"):
            call_id = str(get(message, "tool_call_id"))
            if not waiting[call_id]:
                raise ConfigError(f"{place}: no earlier call awaits tool_call_id {call_id!r:.60}")
            call = waiting[call_id].popleft()
            call.result = text_of(content) or (json.dumps(content, default=str) if content else "")
            call.is_error = get(message, "is_error") is True
            call.seconds = took if type(took := get(message, "seconds")) in (int, float) else None
    return turns


def read_definitions(tools: Any) -> dict[str, Mapping[str, Any]]:
    """Each tool's argument schema by name, from OpenAI, Anthropic or MCP definitions."""
    if not isinstance(tools, list | tuple):
        raise ConfigError(f"tools must be a list of definitions, not {type(tools).__name__}")
    schemas = {}
    for index, tool in enumerate(tools):
        definition = get(tool, "function") or tool
        if not isinstance(name := get(definition, "name"), str):
            raise ConfigError(f"tools[{index}] has no name")
        given = (get(definition, key) for key in ("parameters", "input_schema", "inputSchema"))
        schema: Any = next((each for each in given if each is not None), {"properties": {}})
        if not isinstance(schema, Mapping):
            raise ConfigError(f"tools[{index}] ({name}): the parameters must be a JSON Schema")
        schemas[name] = schema
    return schemas


def _calls(message: Any, place: str) -> list[tuple[str, RecordedCall]]:
    calls = get(message, "tool_calls") or []
    if not isinstance(calls, list | tuple):
        raise ConfigError(f"{place}: tool_calls must be a list")
    if legacy := get(message, "function_call"):
        calls = [*calls, {"function": legacy}]
    found = []
    for index, call in enumerate(calls):
        function = get(call, "function")
        if not isinstance(name := get(function, "name"), str):
            raise ConfigError(f"{place}.tool_calls[{index}] has no function.name")
        found.append((str(get(call, "id")), RecordedCall(name, get(function, "arguments"))))
    return found
