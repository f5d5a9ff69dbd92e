"""The events of a streamed reply: Chat Completions, Responses and Anthropic Messages."""

import copy
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from agentguard.errors import ConfigError
from agentguard.providers.fields import get, items, put
from agentguard.providers.replies import Reply, RequestedCall, read_reply, tokens_of
from agentguard.providers.usage import Tokens
from agentguard.text import is_blank

_ANTHROPIC = ("message_", "content_block_")
_ANTHROPIC_HELPERS = ("text", "input_json", "thinking", "citation", "signature")
_OPENAI_HELPERS = ("content.", "refusal.", "tool_calls.", "logprobs.")

Path = tuple[str | int, ...]


@dataclass(slots=True)
class Event:
    provider: str
    text: str = ""
    text_at: Path = ()
    block: Hashable = None
    """Which of the reply's texts this adds to."""
    repeats_text: bool = False
    """Whether it may hold text that earlier events brought."""
    calls: tuple[tuple[Hashable, str, str], ...] = ()
    """Pieces of tool calls: which one, its name if given here, and more of its arguments."""
    finish: Any = None
    usage: Any = None
    model: Any = None
    unfollowable: bool = False
    """It holds the text in a way that a check could not keep up with."""


def read_event(item: Any) -> Event | None:
    """``None`` for text, and for anything that is not a provider's event."""
    if isinstance(item, str):
        return None
    if isinstance(get(item, "choices"), list):
        return _chat_chunk(item)
    if not isinstance(kind := get(item, "type"), str):
        return None
    if kind.startswith("response."):
        return _responses_event(item, kind)
    if kind.startswith(_ANTHROPIC) or kind == "ping":
        return _anthropic_event(item, kind)
    package = type(item).__module__.partition(".")[0]
    if package == "anthropic" and kind in _ANTHROPIC_HELPERS:
        return Event("anthropic", repeats_text=kind == "text")
    if package == "openai" and (kind == "chunk" or kind.startswith(_OPENAI_HELPERS)):
        event = _chat_chunk(item.chunk) if kind == "chunk" else Event("openai")
        event.unfollowable = True
        return event
    return None


def with_text(item: Any, event: Event, text: str) -> Any:
    changed = copy.deepcopy(item)
    holder = changed
    for step in event.text_at[:-1]:
        if get(holder, "logprobs") is not None:
            put(holder, "logprobs", None)  # they spell out the text too
        holder = holder[step] if isinstance(step, int) else get(holder, step)
    if get(holder, "logprobs"):
        put(holder, "logprobs", [])
    put(holder, str(event.text_at[-1]), text)
    return changed


class StreamedReply:
    """Adds a stream up. Keeps the text only if it is asked to."""

    def __init__(self, *, keep: bool) -> None:
        self.reply = Reply()
        self.has_content = False
        self.has_final_usage = False
        self._texts: list[str] | None = [] if keep else None
        self._calls: dict[Hashable, tuple[str, list[str]]] = {}

    def add(self, item: Any, event: Event | None) -> str:
        """Returns what the model wrote in this item, arguments included."""
        reply = self.reply
        if event is None:
            text = item if isinstance(item, str) else ""
            self.has_content = self.has_content or not isinstance(item, str)
            calls: tuple[tuple[Hashable, str, str], ...] = ()
        else:
            text, calls = event.text, event.calls
            reply.provider, reply.model = event.provider, event.model or reply.model
            reply.finish = event.finish or reply.finish
            if event.usage is not None:  # running totals, where they come more than once
                reply.tokens = Tokens(*map(max, reply.tokens, tokens_of(event.usage)))
                self.has_final_usage = reply.finish is not None
        self.has_content = self.has_content or bool(calls) or not is_blank(text)
        if self._texts is not None:
            self._texts.append(text)
            for which, name, arguments in calls:
                self._calls.setdefault(which, (name, []))[1].append(arguments)
        return text + "".join(arguments for _, _, arguments in calls)

    def whole(self) -> Reply:
        self.reply.text = "".join(self._texts or ())
        self.reply.tool_calls = [
            RequestedCall(name, {"arguments": "".join(pieces)}, "arguments")
            for name, pieces in self._calls.values()
        ]
        return self.reply


def cannot_follow() -> ConfigError:
    return ConfigError(
        "Checks cannot follow this stream, which has several choices or comes from "
        "chat.completions.stream(). Use chat.completions.create(stream=True), with n=1."
    )


def _chat_chunk(item: Any) -> Event:
    event = Event("openai", usage=get(item, "usage"), model=get(item, "model"))
    if choices := items(item, "choices"):
        delta = get(choices[0], "delta")
        event.unfollowable = len(choices) > 1 or bool(get(choices[0], "index")) or delta is None
        event.text, event.text_at = get(delta, "content") or "", ("choices", 0, "delta", "content")
        event.finish = "refusal" if get(delta, "refusal") else get(choices[0], "finish_reason")
        event.calls = tuple(
            (get(call, "index"), get(function, "name") or "", get(function, "arguments") or "")
            for call in items(delta, "tool_calls")
            if (function := get(call, "function")) is not None
        )
    return event


def _responses_event(item: Any, kind: str) -> Event:
    event = Event("openai", repeats_text=True)
    if kind == "response.output_text.delta":
        event.text, event.text_at = get(item, "delta") or "", ("delta",)
        event.block = get(item, "output_index"), get(item, "content_index")
    elif kind == "response.function_call_arguments.delta":
        event.calls = ((get(item, "output_index"), "", get(item, "delta") or ""),)
    elif kind == "response.output_item.added" and get(get(item, "item"), "type") not in (
        "message",
        "reasoning",
    ):
        event.calls = ((get(item, "output_index"), get(get(item, "item"), "name") or "", ""),)
    elif (response := get(item, "response")) is not None:
        event.model, event.usage = get(response, "model"), get(response, "usage")
        if kind in ("response.completed", "response.incomplete"):
            event.finish = (read_reply(response) or Reply()).finish or "stop"
    return event


def _anthropic_event(item: Any, kind: str) -> Event:
    event, delta, index = Event("anthropic"), get(item, "delta"), get(item, "index")
    if kind == "message_start":
        event.model, event.usage = (
            get(get(item, "message"), "model"),
            get(get(item, "message"), "usage"),
        )
    elif kind == "message_delta":
        event.finish, event.usage = get(delta, "stop_reason"), get(item, "usage")
    elif get(delta, "type") == "text_delta":
        event.text, event.text_at, event.block = get(delta, "text") or "", ("delta", "text"), index
    elif get(delta, "type") == "input_json_delta":
        event.calls = ((index, "", get(delta, "partial_json") or ""),)
    elif (
        kind == "content_block_start"
        and get(block := get(item, "content_block"), "type") == "tool_use"
    ):
        event.calls = ((index, get(block, "name") or "", ""),)
    else:
        event.repeats_text = kind.endswith("_stop")
    return event
