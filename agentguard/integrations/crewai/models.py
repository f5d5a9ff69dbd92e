"""An agent's model, behind the decision layer."""

import copy
import json
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from crewai.llms.base_llm import BaseLLM, llm_call_context
from crewai.types.usage_metrics import UsageMetrics
from crewai.utilities.agent_utils import extract_tool_call_info, is_tool_call_list

from agentguard.integrations import Adapter, FrameworkMessage, FrameworkReply
from agentguard.integrations.crewai.internals import ModelHooks, adapter_of, adapter_or_none, mix_in
from agentguard.integrations.crewai.kickoffs import in_kickoff

_ATTEMPT: ContextVar["ModelAttempt | None"] = ContextVar("agentguard.crewai.attempt", default=None)


def guarded_model(model: Any, adapter: Adapter) -> Any:
    """A copy, since agents that are not guarded may share the model."""
    if not isinstance(model, BaseLLM) or adapter_or_none(model) is adapter:
        return model
    return mix_in(copy.copy(model), GuardedModel, adapter)


class ModelAttempt:
    """What a provider tells only CrewAI's event bus: usage, why it stopped, and streamed text."""

    def __init__(self, adapter: Adapter) -> None:
        self.reply, self.preview = FrameworkReply(), adapter.preview()
        self.streamed: list[str] = []
        self.emit: Callable[[str], None] | None = None

    def send(self, text: str) -> None:
        if text and self.emit is not None:
            with llm_call_context():
                self.emit(text)

    def finish_stream(self, judged: str, answer: Any) -> None:
        """Whether a reply is the answer is known only once the agent has stopped or gone on."""
        remark = FrameworkReply(judged)
        remark.add_call("", "")
        rest = self.preview.rest(remark)
        if answer is not None:
            text = Adapter.as_text(answer)
            if not (rest and text in judged):
                rest = self.preview.rest(FrameworkReply(text))
        self.send(rest)


class GuardedModel(ModelHooks):
    __slots__ = ()

    def call(self, messages: Any, *args: Any, **options: Any) -> Any:
        call: Any = super().call  # type: ignore[safe-super]

        async def send(history: Any) -> Any:
            return call(history, *args, **options)

        return Adapter.run_sync(_ask(self, send, messages, _tools(args, options), is_async=False))

    async def acall(self, messages: Any, *args: Any, **options: Any) -> Any:
        call = super().acall
        tools = _tools(args, options)
        return await _ask(
            self, lambda sent: call(sent, *args, **options), messages, tools, is_async=True
        )

    def _guard_usage(self, usage_data: dict[str, Any]) -> None:
        if (attempt := _ATTEMPT.get()) and (usage := UsageMetrics.from_provider_dict(usage_data)):
            before = attempt.reply.tokens
            attempt.reply.set_usage(
                before.input + usage.prompt_tokens,
                before.output + usage.completion_tokens,
                usage.cached_prompt_tokens,
                usage.cache_creation_tokens,
            )

    def _guard_finish(self, reason: object) -> None:
        if attempt := _ATTEMPT.get():
            attempt.reply.finish = str(reason).lower()

    def _guard_text(self, chunk: str, emit: Callable[[str], None]) -> None:
        attempt = _ATTEMPT.get()
        if attempt is None or not adapter_of(self).filters_streams:
            emit(chunk)
            return
        attempt.streamed.append(chunk)
        attempt.emit = emit
        if ready := attempt.preview.push(chunk):
            emit(ready)


async def _ask(
    model: BaseLLM,
    call: Callable[[Any], Awaitable[Any]],
    messages: Any,
    tools: Any,
    *,
    is_async: bool,
) -> Any:
    if _ATTEMPT.get() is not None:  # a provider that calls itself again, or acall by way of call
        return await call(messages)
    adapter, attempts = adapter_of(model), []

    async def send(history: list[Any]) -> FrameworkReply:
        attempts.append(attempt := ModelAttempt(adapter))
        token = _ATTEMPT.set(attempt)
        try:
            response = await call(FrameworkMessage.to_native(history, _message))
        finally:
            _ATTEMPT.reset(token)
        return _reply_of(response, attempt, model)

    history = [_message("user", messages)] if isinstance(messages, str) else messages
    with in_kickoff(adapter) as kickoff:
        kickoff.end_reply(None)
        reply = await adapter.ask(
            send,
            list(map(_guard_message, history)),
            model=model.model,
            tools=lambda: tools,
            answers=False,
            is_async=is_async,
        )
        if attempts:
            kickoff.finish_stream = partial(attempts[-1].finish_stream, reply.text)
        if reply.tool_calls:
            kickoff.end_reply(None)
        return _response_of(reply)


def _tools(args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return args[0] if args else options.get("tools")


def _message(role: str, text: str) -> dict[str, str]:
    return {"role": role, "content": text}


def _guard_message(message: Any) -> FrameworkMessage:
    calls = filter(None, map(extract_tool_call_info, message.get("tool_calls") or ()))
    return FrameworkMessage(
        message, message["role"], message.get("content"), [call[1:] for call in calls]
    )


def _calls(response: Any) -> list[tuple[str, str, Any]]:
    if not (isinstance(response, list) and is_tool_call_list(response)):
        return []
    return list(filter(None, map(extract_tool_call_info, response)))


def _reply_of(response: Any, attempt: ModelAttempt, model: BaseLLM) -> FrameworkReply:
    reply = attempt.reply
    reply.native, reply.model, reply.provider = response, model.model, model.provider
    for _, name, arguments in _calls(response):
        reply.add_call(name, arguments)
    reply.text = response if isinstance(response, str) else "".join(attempt.streamed)
    reply.has_other_output = not (isinstance(response, str | None) or reply.tool_calls)
    return reply


def _response_of(reply: FrameworkReply) -> Any:
    if not reply.tool_calls:
        return reply.native if reply.has_other_output else reply.text
    written = _calls(reply.native)
    if [call[1:] for call in written] == [(c.name, c.arguments) for c in reply.tool_calls]:
        return reply.native
    return [
        {
            "id": written[index][0] if index < len(written) else call.id or f"call_{index}",
            "type": "function",
            "function": {"name": call.name, "arguments": _as_text(call.arguments)},
        }
        for index, call in enumerate(reply.tool_calls)
    ]


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)
