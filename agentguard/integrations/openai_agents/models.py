"""A model behind the decision and output layers."""

import inspect
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from itertools import chain
from typing import Any

from agents import (
    FunctionTool,
    Model,
    ModelBehaviorError,
    ModelProvider,
    ModelResponse,
    Usage,
)
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseOutputItemDoneEvent,
    ResponseTextDeltaEvent,
)

from agentguard.integrations import Adapter, FrameworkMessage, FrameworkReply
from agentguard.integrations.openai_agents import internals, items
from agentguard.integrations.openai_agents.invocations import current_invocation

Attempt = Callable[[Model, dict[str, Any]], Awaitable[FrameworkReply]]

_PARAMETERS = list(inspect.signature(Model.get_response).parameters)[1:]
_ENDINGS = {
    "max_output_tokens": "length",
    "finish_reason='length'": "length",
    "reason='content_filter'": "content_filter",
    "status=incomplete": "incomplete",
    "status=failed": "failed",
    "status=cancelled": "cancelled",
    "terminal event `error`": "error",
}
"""The SDK raises for a reply that ended badly, and only the error's text says how."""
_WITHOUT_TEXT = ("response.created", "response.output_item.added", "response.content_part.added")


class GuardedProvider(ModelProvider):
    def __init__(self, provider: ModelProvider) -> None:
        self._provider = provider

    def get_model(self, model_name: str | None) -> Model:
        return GuardedModel(self._provider.get_model(model_name))


class GuardedModel(internals.WrapperModel):
    def __init__(self, model: Model) -> None:
        self.wrapped = model.wrapped if isinstance(model, GuardedModel) else model

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "wrapped"), name)

    def get_default_model_settings(self) -> Any:
        return self.wrapped.get_default_model_settings()

    async def close(self) -> None:
        await self.wrapped.close()

    def get_retry_advice(self, request: Any) -> Any:
        return self.wrapped.get_retry_advice(request)

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        asked = _by_name(args, kwargs)

        async def attempt(model: Model, sent: dict[str, Any]) -> FrameworkReply:
            response = await model.get_response(**sent)
            return items.reply_of(response.output, response.usage, response)

        reply = await self._ask(asked, attempt)
        response: ModelResponse = reply.native or ModelResponse([], Usage(), None)
        return replace(response, output=_remember_calls(items.output_of(reply, response.output)))

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        asked = _by_name(args, kwargs)

        async def work(emit: Callable[[Any], None]) -> None:
            stream_filter = _StreamFilter(current_invocation().adapter, emit)

            async def attempt(model: Model, sent: dict[str, Any]) -> FrameworkReply:
                return await stream_filter.read(model.stream_response(**sent))

            stream_filter.finish(await self._ask(asked, attempt))

        return Adapter.stream(work)

    async def _ask(self, asked: dict[str, Any], attempt: Attempt) -> FrameworkReply:
        invocation, given, schema = current_invocation(), asked["input"], asked["output_schema"]
        invocation.release()
        name = getattr(self.wrapped, "model", None)

        async def send(messages: list[Any]) -> FrameworkReply:
            sent, ending = (
                list(chain(*FrameworkMessage.to_native(messages, items.items_of))),
                internals.Ending(self.wrapped),
            )
            try:
                reply = await attempt(ending.model, asked | {"input": sent})
            except ModelBehaviorError as error:
                signs = (word for sign, word in _ENDINGS.items() if sign in str(error))
                if (finish := next(signs, None)) is None:
                    raise
                reply = items.reply_of([], internals.usage_of(error), error)
                code = re.search(r"\bcode='?(\w+)", str(error))
                reply.finish, reply.error = finish, code and {"code": code[1]}
            reply.finish = reply.finish or ending.finish
            return reply

        is_structured = schema is not None and not schema.is_plain_text()
        reply = await invocation.adapter.ask(
            send,
            items.history_of(asked["system_instructions"], given),
            model=name if isinstance(name, str) else None,
            tools=lambda: _definitions(asked),
            sees_all=not any(map(asked.get, ("previous_response_id", "conversation_id", "prompt"))),
            answers=invocation.faces_user and not is_structured,
        )
        if isinstance(reply.native, ModelBehaviorError):  # its rule is shadowed
            raise reply.native
        invocation.offered = [tool.name for tool in asked["tools"]]
        invocation.offered += (handoffs := [handoff.tool_name for handoff in asked["handoffs"]])
        # Of several, the SDK too takes the first.
        if made := next((call.name for call in reply.tool_calls if call.name in handoffs), None):
            invocation.adapter.note_hand_off(made, invocation.agent_name, reply.text)
        invocation.answered = bool(reply.text) and not reply.tool_calls
        if invocation.answered and invocation.faces_user and is_structured:
            reply.text = await _checked_structure(invocation.adapter, schema, reply.text)
        return reply


class _StreamFilter:
    """For one model call, with its retries. With output checks, only checked text goes out."""

    def __init__(self, adapter: Adapter, emit: Callable[[Any], None]) -> None:
        self._adapter, self._emit = adapter, emit
        self._preview = adapter.preview()
        self._delta = ResponseTextDeltaEvent.model_construct(
            type="response.output_text.delta", delta="", output_index=0, content_index=0
        )

    async def read(self, stream: Any) -> FrameworkReply:
        self._preview, done, last = self._adapter.preview(), [], None
        async with aclosing(stream):
            async for event in stream:
                if event.type == "response.output_item.done":
                    done.append(event.item)
                if event.type == "response.completed":
                    last = event
                elif (failure := internals.failure_of(event)) is not None:
                    raise failure
                elif not self._adapter.filters_streams or event.type in _WITHOUT_TEXT:
                    self._emit(event)
                elif event.type == "response.output_text.delta":
                    self._delta = event
                    self._emit_text(self._preview.push(event.delta))
        if last is None:
            raise ModelBehaviorError("The model's stream ended before its response was complete")
        last.response.output = last.response.output or done
        return items.reply_of(last.response.output, last.response.usage, last)

    def finish(self, reply: FrameworkReply) -> None:
        last = reply.native or ResponseCompletedEvent.model_construct(
            type="response.completed", response=Response.model_construct(id="", output=[])
        )
        output = _remember_calls(items.output_of(reply, last.response.output))
        if self._adapter.filters_streams or reply.native is None:
            self._emit_text(self._preview.rest(reply))
            for index, item in enumerate(output):
                self._emit(
                    ResponseOutputItemDoneEvent.model_construct(
                        type="response.output_item.done", item=item, output_index=index
                    )
                )
        last.response.output = output
        self._emit(last)

    def _emit_text(self, text: str) -> None:
        if text:
            self._emit(self._delta.model_copy(update={"delta": text, "logprobs": []}))


async def _checked_structure(adapter: Adapter, schema: Any, text: str) -> str:
    try:
        value = schema.validate_json(text)
    except ModelBehaviorError:  # the SDK raises it again, after the text has been streamed
        return str(await adapter.check_output(text))
    if (checked := await adapter.check_output(value)) == value:
        return text
    data = Adapter.as_data(checked)
    return json.dumps({"response": data} if internals.is_wrapped(schema) else data)


def _remember_calls(output: list[Any]) -> list[Any]:
    calls = (item for item in output if items.field_of(item, "type") == "function_call")
    current_invocation().written = {call.call_id: call.arguments for call in calls}
    return output


def _definitions(asked: dict[str, Any]) -> list[dict[str, Any]]:
    if asked["model_settings"].tool_choice == "none":
        return []
    tools = [(t.name, t.params_json_schema) for t in asked["tools"] if isinstance(t, FunctionTool)]
    tools += [(handoff.tool_name, handoff.input_json_schema) for handoff in asked["handoffs"]]
    return [{"name": name, "parameters": schema} for name, schema in tools]


def _by_name(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(_PARAMETERS, args, strict=False)) | kwargs
