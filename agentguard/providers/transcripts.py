"""A recorded conversation in any provider's format, and the tool definitions that go with it."""

import json
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from agentguard.errors import ConfigError
from agentguard.providers.base import Provider
from agentguard.providers.chat import tokens_of
from agentguard.providers.fields import get, text_of
from agentguard.providers.messages import CallResult, Message
from agentguard.providers.registry import Providers
from agentguard.providers.replies import RequestedCall
from agentguard.providers.usage import Tokens

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_ENVELOPES = ("data", "kwargs")  # LangChain saves a message inside one of these
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
_DEFINITION_KEYS = ("name", "description", "function", "toolSpec", *_SCHEMA_KEYS)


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
    tokens: Tokens = Tokens()  # noqa: RUF009 - a tuple
    continues: bool = False
    """More calls of the reply before, and no model call of its own."""
    text: str = ""
    messages: list[Any] = field(default_factory=list)
    """Those since the turn before, and its own, as they were recorded."""


class _Waiting:
    """The calls that have no result yet, oldest first, under each thing that may identify them."""

    def __init__(self) -> None:
        self._calls: dict[tuple[str, str], deque[RecordedCall]] = defaultdict(deque)

    def add(self, asked: RequestedCall) -> RecordedCall:
        call = RecordedCall(asked.name, asked.arguments)
        for key in (("id", _id_text(asked.id)), ("name", asked.name), ("any", "")):
            self._calls[key].append(call)
        return call

    def take(self, id_: str, name: str | None, *, is_name_binding: bool) -> RecordedCall | None:
        if id_:
            keys = [("id", id_)]
        elif name:
            keys = [("name", name)] if is_name_binding else [("name", name), ("id", "")]
        else:
            keys = [("id", ""), ("any", "")]
        for key in keys:
            calls = self._calls[key]
            while calls:
                if (call := calls.popleft()).result is None:
                    return call
        return None


def read_transcript(providers: Providers, messages: Any) -> list[RecordedTurn]:
    """The user's and the assistant's turns, each call joined to its result."""
    if not isinstance(messages, list | tuple):
        raise ConfigError(f"messages must be a list, not {type(messages).__name__}")
    turns: list[RecordedTurn] = []
    unplaced: list[Any] = []
    waiting = _Waiting()
    previous, has_substance = Message("system"), False
    for index, saved in enumerate(messages):
        place, native = f"messages[{index}]", _unwrapped(providers, saved)
        provider, message = _read(providers, native, place)
        count = len(turns)
        unplaced.append(native)
        for result in message.results:
            _join(waiting, provider, result, native, place)
        if message.role == "user" or (message.results and message.text):
            turns.append(RecordedTurn("user"))
        elif message.role == "assistant":
            turns.append(turn := RecordedTurn("assistant", tokens=_tokens(providers, native)))
            turn.continues = get(native, "continues") is True or (
                previous.role == "assistant" and (message.continues or previous.continues)
            )
            for asked in message.calls:
                call = waiting.add(asked)
                if not (message.continues and asked.id is None):  # one of the provider's own tools
                    turn.calls.append(call)
        if len(turns) > count:
            turns[-1].text, turns[-1].messages, unplaced = message.text, unplaced, []
        previous = message
        has_substance = has_substance or bool(message.calls) or not message.continues
    if messages and not has_substance:  # anything with a type passes for an item of a reply
        raise _unreadable(messages[0], "messages[0]")
    return turns


def read_definitions(providers: Providers, tools: Any) -> dict[str, Mapping[str, Any]]:
    """Each tool's argument schema by name, from any provider's or MCP's definitions."""
    if not isinstance(tools, list | tuple):
        raise ConfigError(f"tools must be a list of definitions, not {type(tools).__name__}")
    schemas = {}
    for index, tool in enumerate(tools):
        found = providers.read_tools(tool)
        if found is None and _is_providers_own(tool):
            continue
        if found is None or "" in found:
            raise ConfigError(f"tools[{index}] has no name")
        for name, schema in found.items():
            if schema is None:  # people wrap MCP's definitions as they are
                given = (get(get(tool, "function"), key) for key in _SCHEMA_KEYS)
                schema = next((each for each in given if each is not None), {"properties": {}})
            if not isinstance(schema, Mapping):
                raise ConfigError(f"tools[{index}] ({name}): the parameters must be a JSON Schema")
            schemas[name] = schema
    return schemas


def read_descriptions(providers: Providers, tools: Sequence[Any]) -> dict[str, str]:
    found: dict[str, str] = {}
    for tool in tools:
        holders = (tool, get(tool, "function"), get(tool, "toolSpec"))
        text = next((t for each in holders if isinstance(t := get(each, "description"), str)), "")
        found |= dict.fromkeys(providers.read_tools(tool) or (), text)
    return found


def _is_providers_own(tool: Any) -> bool:
    """Web search and the like: a type or a group of settings, and nothing of a function."""
    if any(get(tool, key) is not None for key in _DEFINITION_KEYS):
        return False
    if isinstance(kind := get(tool, "type"), str):
        return kind != "function"
    fields = tool if isinstance(tool, Mapping) else getattr(tool, "__dict__", {})
    given = [value for value in fields.values() if value is not None]
    return bool(given) and not any(isinstance(value, str | int | float | list) for value in given)


def _unwrapped(providers: Providers, saved: Any) -> Any:
    if get(saved, "role") is None:
        for key in _ENVELOPES:
            if isinstance(inner := get(saved, key), dict) and providers.read_message(inner)[1]:
                return inner
    return saved


def _read(providers: Providers, native: Any, place: str) -> tuple[Provider, Message]:
    provider, message = providers.read_message(native)
    if message is None or message.role not in _ROLES:
        raise _unreadable(native, place)
    if message.role == "assistant":
        _require_names(provider, native, message, place)
    return provider, message


def _unreadable(native: Any, place: str) -> ConfigError:
    return ConfigError(
        f"{place}: role must be one of {', '.join(_ROLES)}, not {get(native, 'role')!r:.40}, "
        "unless the message is in another provider's format"
    )


def _require_names(provider: Provider, native: Any, message: Message, place: str) -> None:
    if provider.name != "openai":
        for index, asked in enumerate(message.calls):
            if not asked.name:
                raise ConfigError(f"{place}: call {index + 1} has no name")
        return
    # This provider takes anything with a role, and passes over what is malformed.
    if not isinstance(calls := get(native, "tool_calls") or [], list | tuple):
        raise ConfigError(f"{place}: tool_calls must be a list")
    if legacy := get(native, "function_call"):
        calls = [*calls, {"function": legacy}]
    for index, call in enumerate(calls):
        if not isinstance(get(get(call, "function"), "name"), str):
            raise ConfigError(f"{place}.tool_calls[{index}] has no function.name")


def _tokens(providers: Providers, native: Any) -> Tokens:
    if (usage := get(native, "usage")) is not None:
        return tokens_of(usage)
    reply = providers.read_reply(native)
    return Tokens() if reply is None else reply.tokens


def _join(
    waiting: _Waiting, provider: Provider, result: CallResult, native: Any, place: str
) -> None:
    # No API takes a number for an id, but a converted recording may have one.
    id_ = _id_text(get(native, "tool_call_id") if result.id is None else result.id)
    # In a chat message the name is only a label.
    if (call := waiting.take(id_, result.name, is_name_binding=provider.name != "openai")) is None:
        which = f"the id {id_!r:.60}" if id_ else f"a result from {result.name or 'any tool':.60}"
        raise ConfigError(f"{place}: no earlier call awaits {which}")
    content = result.content
    call.result = text_of(content) or (json.dumps(content, default=str) if content else "")
    call.is_error = result.is_error or get(native, "is_error") is True
    call.seconds = took if type(took := get(native, "seconds")) in (int, float) else None


def _id_text(id_: Any) -> str:
    return "" if id_ is None else str(id_)
