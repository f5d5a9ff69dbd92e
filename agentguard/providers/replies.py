"""A model's reply: Chat Completions, Responses or Anthropic Messages."""

from dataclasses import dataclass, field
from typing import Any

from agentguard.providers.fields import count, get, items, put, text_of
from agentguard.providers.usage import Tokens

_CUT_OFF = ("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded")
_DECLINED = ("content_filter", "refusal")
_NOT_AN_ANSWER = ("message", "text", "reasoning", "thinking", "redacted_thinking")


@dataclass(slots=True)
class RequestedCall:
    name: str
    holder: Any
    key: str

    @property
    def arguments(self) -> Any:
        """JSON text from OpenAI, a dict from Anthropic."""
        return get(self.holder, self.key)

    def rewrite(self, arguments: Any) -> None:
        put(self.holder, self.key, arguments)


@dataclass(slots=True)
class Reply:
    text: str = ""
    tool_calls: list[RequestedCall] = field(default_factory=list)
    finish: Any = None
    has_other_output: bool = False
    """Audio, a built-in tool's call, or anything else that the guard leaves unread."""
    provider: str | None = None
    model: Any = None
    tokens: Tokens = field(default_factory=Tokens)

    @property
    def truncated(self) -> bool:
        return self.finish in _CUT_OFF

    @property
    def declined(self) -> bool:
        return self.finish in _DECLINED

    @property
    def empty(self) -> bool:
        return not (self.text.strip() or self.tool_calls or self.has_other_output)


def read_reply(response: Any) -> Reply | None:
    """``None`` for anything that is neither text nor a provider's reply."""
    if isinstance(response, str | Reply):
        return response if isinstance(response, Reply) else Reply(response)
    choices = get(response, "choices")
    if isinstance(choices, list) and (
        get(choices[0], "message") is not None if choices else get(response, "usage") is not None
    ):
        first = choices[0] if choices else None
        reply = _chat_message(get(first, "message"), get(first, "finish_reason"))
    elif get(response, "object") == "response" or any(
        get(item, "type") in ("message", "function_call", "reasoning")
        for item in items(response, "output")
    ):
        reply = _responses(response)
    elif isinstance(get(response, "content"), list) and (
        get(response, "stop_reason") is not None or get(response, "role") == "assistant"
    ):
        reply = _anthropic(response)
    elif get(response, "role") == "assistant":
        return _chat_message(response, None)
    else:
        return None
    reply.model = get(response, "model")
    reply.tokens = tokens_of(get(response, "usage"))
    return reply


def tokens_of(usage: Any) -> Tokens:
    """Anthropic reports cached input apart from the rest; OpenAI includes it."""
    read, written = (
        count(usage, "cache_read_input_tokens"),
        count(usage, "cache_creation_input_tokens"),
    )
    details = get(usage, "prompt_tokens_details") or get(usage, "input_tokens_details")
    return Tokens(
        count(usage, "prompt_tokens") or count(usage, "input_tokens") + read + written,
        count(usage, "completion_tokens") or count(usage, "output_tokens"),
        read or count(details, "cached_tokens"),
        written or count(details, "cache_write_tokens"),
    )


def _chat_message(message: Any, finish: Any) -> Reply:
    reply = Reply(text_of(get(message, "content")), finish=finish, provider="openai")
    if refusal := get(message, "refusal"):
        reply.text, reply.finish = str(refusal), "refusal"
    reply.has_other_output = bool(get(message, "audio") or get(message, "function_call"))
    for call in items(message, "tool_calls"):
        if (function := get(call, "function")) is None:
            reply.has_other_output = True
        else:
            reply.tool_calls.append(
                RequestedCall(str(get(function, "name")), function, "arguments")
            )
    return reply


def _responses(response: Any) -> Reply:
    reply = Reply(finish=get(get(response, "incomplete_details"), "reason"), provider="openai")
    if reply.finish is None and get(response, "status") == "incomplete":
        reply.finish = "length"
    reply.has_other_output = get(response, "status") in ("queued", "in_progress")
    for item in items(response, "output"):
        kind = get(item, "type")
        if kind == "function_call":
            reply.tool_calls.append(RequestedCall(str(get(item, "name")), item, "arguments"))
        elif kind == "message":
            reply.text += text_of(get(item, "content"))
            for block in items(item, "content"):
                if get(block, "type") == "refusal":
                    reply.text, reply.finish = str(get(block, "refusal")), "refusal"
        elif kind not in _NOT_AN_ANSWER:
            reply.has_other_output = True
    return reply


def _anthropic(response: Any) -> Reply:
    blocks = items(response, "content")
    reply = Reply(text_of(blocks), finish=get(response, "stop_reason"), provider="anthropic")
    for block in blocks:
        if get(block, "type") == "tool_use":
            reply.tool_calls.append(RequestedCall(str(get(block, "name")), block, "input"))
        elif get(block, "type") not in _NOT_AN_ANSWER:
            reply.has_other_output = True
    return reply


def as_completion(reply: Reply) -> dict[str, Any]:
    """Any reply as the JSON of a chat completion."""
    calls = [{"function": {"name": c.name, "arguments": c.arguments}} for c in reply.tool_calls]
    message = {"role": "assistant", "content": reply.text, "tool_calls": calls}
    return {
        "model": reply.model,
        "choices": [{"message": message, "finish_reason": reply.finish}],
        "usage": {"prompt_tokens": reply.tokens.input, "completion_tokens": reply.tokens.output},
    }


def reasoning_of(data: Any) -> str:
    """What the model thought, wherever in a response's JSON its provider puts that."""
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
