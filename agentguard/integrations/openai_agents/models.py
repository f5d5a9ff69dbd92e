"""A model behind the decision and output layers."""

import inspect
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import Any

from agents import (
    FunctionTool,
    Model,
    ModelBehaviorError,
    ModelProvider,
    ModelResponse,
    OpenAIChatCompletionsModel,
    Usage,
)
from agents.models._response_terminal import (
    response_error_event_failure_error,
    response_terminal_failure_error,
)
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseOutputItemDoneEvent,
    ResponseTextDeltaEvent,
)

from agentguard.integrations import Adapter, FrameworkMessage, FrameworkReply
from agentguard.integrations.openai_agents import items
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


class GuardedModel(Model):
    def __init__(self, model: Model) -> None:
        self.wrapped: Any = model.wrapped if isinstance(model, GuardedModel) else model

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "wrapped"), name)

    def get_default_model_settings(self) -> Any:
        return self.wrapped.get_default_model_settings()

    def _get_request_settings(self, *args: Any, **kwargs: Any) -> Any:
        return self.wrapped._get_request_settings(*args, **kwargs)

    async def _cleanup_on_run_end(self, owner: object) -> None:
        await self.wrapped._cleanup_on_run_end(owner)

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
                _Ending(self.wrapped),
            )
            try:
                reply = await attempt(ending.model, asked | {"input": sent})
            except ModelBehaviorError as error:
                signs = (word for sign, word in _ENDINGS.items() if sign in str(error))
                if (finish := next(signs, None)) is None:
                    raise
                reply = items.reply_of([], getattr(error, "_terminal_usage", None), error)
                code = re.search(r"\bcode='?(\w+)", str(error))
                reply.finish, reply.error = finish, code and {"code": code[1]}
            reply.finish = reply.finish or ending.finish
            return reply

        given = items.items_of("user", given) if isinstance(given, str) else given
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
        invocation.offered += [handoff.tool_name for handoff in asked["handoffs"]]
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
                elif event.type in ("response.incomplete", "response.failed"):
                    raise response_terminal_failure_error(event.type, event.response)
                elif event.type in ("error", "response.error"):
                    raise response_error_event_failure_error(event.type, event)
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
    return json.dumps({"response": data} if getattr(schema, "_is_wrapped", False) else data)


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


class _Ending:
    """Notices how a Chat Completions reply ended, which the SDK hides if there is text.

    It is for one attempt, which must be made with ``model``.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self.finish: str | None = None
        if isinstance(model, OpenAIChatCompletionsModel):
            kind: type = type(model)
            self.model = object.__new__(_observing(kind))
            self.model.__dict__, self.model._ending = vars(model), self

    def observe(self, completion: Any) -> None:
        for choice in completion.choices or ():
            if not choice.index and choice.finish_reason:
                self.finish = choice.finish_reason


@lru_cache(maxsize=64)
def _observing(kind: Any) -> type:
    class Observing(kind):  # type: ignore[misc]
        __slots__ = ("_ending",)  # the ``__dict__`` is the original's, which other runs share

        async def _fetch_response(self, *args: Any, **kwargs: Any) -> Any:
            fetched = await super()._fetch_response(*args, **kwargs)
            if isinstance(fetched, tuple):
                return fetched[0], _ObservedStream(fetched[1], self._ending)
            self._ending.observe(fetched)
            return fetched

    return Observing


class _ObservedStream:
    def __init__(self, stream: Any, ending: _Ending) -> None:
        self._stream, self._ending = stream, ending

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for chunk in self._stream:
            self._ending.observe(chunk)
            yield chunk
