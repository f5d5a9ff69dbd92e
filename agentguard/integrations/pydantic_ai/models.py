"""A model behind the decision and output layers. Unlike a hook, it may ask again."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from datetime import datetime
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from agentguard.integrations import Adapter, FrameworkReply
from agentguard.integrations.pydantic_ai import messages as translate
from agentguard.integrations.pydantic_ai.internals import RelayedStream

Attempt = Callable[[list[ModelMessage]], Awaitable[ModelResponse]]


class GuardedModel(WrapperModel):
    def __init__(
        self,
        model: Model,
        adapter: Adapter,
        on_answer: Callable[[str], None],
        allows_none: Callable[[], bool],
    ) -> None:
        super().__init__(model)
        self._adapter, self._on_answer = adapter, on_answer
        self._allows_none = allows_none

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        def attempt(sent: list[ModelMessage]) -> Awaitable[ModelResponse]:
            return self.wrapped.request(sent, model_settings, model_request_parameters)

        return translate.response_of(
            await self._ask(messages, model_settings, model_request_parameters, attempt)
        )

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: Any = None,
    ) -> AsyncGenerator[StreamedResponse]:
        parameters = model_request_parameters

        async def attempt(sent: list[ModelMessage]) -> ModelResponse:
            opening = self.wrapped.request_stream(sent, model_settings, parameters, run_context)
            async with opening as stream:
                await filtered.read(stream)
            return stream.get()

        async def work(emit: Callable[[Any], None]) -> None:
            filtered.emit, filtered.task = emit, asyncio.current_task()
            try:
                filtered.finish(await self._ask(messages, model_settings, parameters, attempt))
            except asyncio.CancelledError:
                if not filtered.cancelled:
                    raise

        filtered = _FilteredStream(self._adapter, self.model_name, parameters, Adapter.stream(work))
        async with aclosing(filtered.events):
            await anext(filtered.events)  # a request that fails does so here, as it does unguarded
            yield filtered

    async def _ask(
        self,
        messages: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
        attempt: Attempt,
    ) -> FrameworkReply:
        async def send(history: list[Any]) -> FrameworkReply:
            reply = translate.reply_of(await attempt(translate.messages_of(history, messages)))
            if not reply.text and self._allows_none():  # which is the output ``None``
                reply.has_other_output = True
            return reply

        answers = parameters.allow_text_output and parameters.output_object is None
        history = translate.history_of(messages)
        is_forbidden = settings is not None and settings.get("tool_choice") in ("none", [])
        offered = (*(() if is_forbidden else parameters.function_tools), *parameters.output_tools)
        reply = await self._adapter.ask(
            send,
            history,
            model=self.model_name,
            tools=lambda: [
                {"name": t.name, "parameters": t.parameters_json_schema} for t in offered
            ],
            context=[getattr(messages[-1], "instructions", None) or ""] if messages else (),
            answers=answers,
        )
        if answers and not reply.tool_calls:
            self._on_answer(reply.text)
        outputs = {tool.name for tool in parameters.output_tools}
        for call in (call for call in reply.tool_calls if call.name in outputs):
            if (screened := await self._adapter.screen(call.arguments)) != call.arguments:
                call.arguments = screened
                reply.changed = True
        return reply


class _FilteredStream(RelayedStream):
    """For one model call, with its retries. With output checks, only checked text goes out."""

    emit: Callable[[Any], None]
    task: asyncio.Task[Any] | None

    def __init__(
        self,
        adapter: Adapter,
        model_name: str,
        parameters: ModelRequestParameters,
        events: AsyncGenerator[Any],
    ) -> None:
        super().__init__(parameters)
        self._adapter, self.events = adapter, events
        self._source: StreamedResponse | ModelResponse = ModelResponse([], model_name=model_name)
        self._preview, self._has_text = adapter.preview(), False

    async def read(self, stream: StreamedResponse) -> None:
        self._source, self._preview, self._has_text = stream, self._adapter.preview(), False
        self.model_request_parameters = stream.model_request_parameters
        self.emit(None)
        async for event in stream:
            if not isinstance(event, PartStartEvent | PartDeltaEvent):
                continue
            if self._adapter.filters_streams:
                self._emit_text(self._preview.push(_text_in(event)))
            else:
                self.emit(event)

    def finish(self, reply: FrameworkReply) -> None:
        self._source = response = translate.response_of(reply)
        self.emit(None)
        if self._adapter.filters_streams or reply.native is None:
            self._emit_text(self._preview.rest(reply))
            others = (part for part in response.parts if not isinstance(part, TextPart))
            for index, part in enumerate(others, start=self._has_text):
                self.emit(PartStartEvent(index=index, part=part))

    def _emit_text(self, text: str) -> None:
        if text and self._has_text:
            self.emit(PartDeltaEvent(index=0, delta=TextPartDelta(text)))
        elif text:
            self._has_text = True
            self.emit(PartStartEvent(index=0, part=TextPart(text)))

    def get(self) -> ModelResponse:
        if self.is_finished and isinstance(self._source, ModelResponse):
            return self._source
        return super().get()

    async def close_stream(self) -> None:
        self.mark_cancelled()  # an outer stream calls this, and not ``cancel``
        if self.task is not None:  # closing the source under it would be a failure to retry
            self.task.cancel()
            await asyncio.wait([self.task])

    @property
    def usage(self) -> RequestUsage:
        return self._source.usage

    @property
    def model_name(self) -> str:
        return self._source.model_name or ""

    @property
    def provider_name(self) -> str | None:
        return self._source.provider_name

    @property
    def provider_url(self) -> str | None:
        return self._source.provider_url

    @property
    def timestamp(self) -> datetime:
        return self._source.timestamp


def _text_in(event: PartStartEvent | PartDeltaEvent) -> str:
    if isinstance(event, PartStartEvent):
        return event.part.content if isinstance(event.part, TextPart) else ""
    return event.delta.content_delta if isinstance(event.delta, TextPartDelta) else ""
