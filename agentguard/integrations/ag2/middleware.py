"""AG2's hooks, each handed to one of the guard's layers."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Unpack

from ag2.context import ConversationContext
from ag2.events import (
    BaseEvent,
    DataInput,
    Input,
    ModelMessage,
    ModelMessageChunk,
    ModelRequest,
    ModelResponse,
    TextInput,
    ToolCallEvent,
    ToolNotFoundEvent,
    ToolResult,
    ToolResultEvent,
)
from ag2.exceptions import HumanInputError
from ag2.middleware import BaseMiddleware
from ag2.utils import AGENT_CONTEXT_DEPENDENCY_KEY

from agentguard import ConfigError, Guard
from agentguard.integrations import Adapter, AdapterOptions, FrameworkReply
from agentguard.integrations.ag2 import events as translate
from agentguard.integrations.ag2 import internals, tools

_CURRENT: ContextVar["_TurnMiddleware | None"] = ContextVar("agentguard.ag2", default=None)
_STOPPED = "Error: the run was stopped."


class GuardMiddleware:
    """Guards an agent: ``Agent(name, config=config, middleware=[GuardMiddleware(guard)])``.

    List it first, so that input is checked before any other middleware reads it.
    """

    def __init__(self, guard: Guard, **options: Unpack[AdapterOptions]) -> None:
        internals.check()
        self._guard, self._adapter = guard, Adapter(guard, **options)

    def __call__(self, event: BaseEvent, context: ConversationContext) -> BaseMiddleware:
        return _TurnMiddleware(event, context, self._guard, self._adapter)


class _TurnMiddleware(BaseMiddleware):
    """AG2 makes one for each turn of an agent."""

    def __init__(
        self, event: BaseEvent, context: ConversationContext, guard: Guard, adapter: Adapter
    ) -> None:
        super().__init__(event, context)
        outer = _CURRENT.get()
        self._guard, self._adapter = guard, adapter
        self._outer = outer if outer is not None and not outer._is_over else None
        # A subagent's task is no user's input, and its report is no answer.
        self._faces_user = self._outer is None or self._outer._adapter is not adapter
        self._is_over: bool = False
        self._failure: Exception | None = None
        """What ends the turn. Raised in a tool's hook, it would go to the model as a traceback."""
        self._schemas: dict[str, dict[str, Any]] = {}
        self._calls: dict[str, ToolCallEvent] = {}
        self._checked_parts: list[Input] = []

    async def on_turn(self, call_next: Any, event: BaseEvent, context: Any) -> ModelResponse:
        around = _CURRENT.get()
        if around is not None and around.context is self.context and around._guard is self._guard:
            raise ConfigError(
                "This guard is in the middleware twice, and would count each call twice. Give it "
                "to the agent or to ask(), not to both."
            )
        stream, token = context.stream, _CURRENT.set(self)
        try:
            with (
                self._adapter.request(str(stream.id)),
                # Messages that are enqueued, and calls of unknown tools, reach no hook.
                stream.where(ModelRequest).sub_scope(self._checked_request, interrupt=True),
                stream.where(ToolNotFoundEvent).sub_scope(self._unknown_tool, interrupt=True),
            ):
                response: ModelResponse = await call_next(
                    await self._checked_request(event), context
                )
                self._raise_if_failed()
                return response
        except ConfigError as error:
            if self._outer is not None:  # AG2 would give the parent only the error's text
                self._outer._fail(error)
            raise
        finally:
            self._is_over = True
            _CURRENT.reset(token)

    async def on_llm_call(
        self, call_next: Any, events: Sequence[BaseEvent], context: Any
    ) -> ModelResponse:
        self._raise_if_failed()
        self._schemas, stream_filter = (
            internals.offered_schemas(call_next),
            _StreamFilter(self._adapter, context),
        )

        async def send(messages: list[Any]) -> FrameworkReply:
            with stream_filter.holding():
                return translate.reply_of(await call_next(translate.events_of(messages), context))

        agent = context.dependencies.get(AGENT_CONTEXT_DEPENDENCY_KEY)
        model = getattr(getattr(agent, "config", None), "model", None)
        reply = await self._adapter.ask(
            send,
            list(translate.history_of(context.prompt, events)),
            model=model if isinstance(model, str) else None,
            tools=lambda: [{"name": n, "parameters": s} for n, s in self._schemas.items()],
            answers=self._faces_user,
        )
        response = translate.response_of(reply)
        self._calls = {call.id: call for call in response.tool_calls.calls}
        await stream_filter.finish(reply, response)
        return response

    async def on_tool_execution(self, call_next: Any, event: ToolCallEvent, context: Any) -> Any:
        function = internals.function_of(tool := internals.tool_behind(call_next))
        own = getattr(getattr(getattr(tool, "schema", None), "function", None), "parameters", {})
        try:
            self._raise_if_failed()
            internals.require_guarded_subagents(event.name, function, GuardMiddleware)
            result = await tools.call_tool(
                self._adapter,
                call_next,
                event,
                context,
                self._schemas.get(event.name, own),
                function,
                has_human=self._has_human(),
            )
            if isinstance(result, ToolResultEvent) and result.result.final and self._faces_user:
                return await self._checked_final(result)
        except HumanInputError:
            raise
        except Exception as error:
            self._fail(error)
            return tools.failure(event, _STOPPED)
        return result

    async def _checked_request(self, event: BaseEvent) -> BaseEvent:
        if not (isinstance(event, ModelRequest) and self._faces_user):
            return event
        parts = [await self._checked_part(part, len(event.parts)) for part in event.parts]
        self._checked_parts = parts
        return translate.changed(event, parts=parts)

    async def _checked_part(self, part: Input, among: int) -> Input:
        if any(part is each for each in self._checked_parts):
            return part
        if isinstance(part, TextInput) and (part.content or among == 1):
            return translate.changed(part, content=await self._adapter.check_input(part.content))
        if isinstance(part, DataInput):
            text = json.dumps(Adapter.as_data(part.data), ensure_ascii=False)
            if (checked := await self._adapter.check_input(text)) != text:
                return TextInput(checked)
        return part

    async def _checked_final(self, event: ToolResultEvent) -> ToolResultEvent:
        value = translate.value_of(event.result.parts)
        checked = await self._adapter.check_output(value)
        result = ToolResult(checked, final=True, metadata=event.result.metadata)
        return event if checked is value else translate.changed(event, result=result)

    async def _unknown_tool(self, event: ToolNotFoundEvent) -> ToolNotFoundEvent:
        call = self._calls.get(event.parent_id)
        try:
            result = await self._adapter.unknown_tool(
                event.name or "", call.arguments if call else "{}", self._schemas
            )
        except Exception as error:
            self._fail(error)
            return translate.changed(event, result=ToolResult(_STOPPED))
        return translate.changed(event, result=ToolResult(result.content))

    def _has_human(self) -> bool:
        """A subagent with no hook of its own forwards its questions to its parent."""
        agent = self.context.dependencies.get(AGENT_CONTEXT_DEPENDENCY_KEY)
        if self._outer is None or getattr(agent, "has_hitl_hook", False):
            return internals.has_human(self.context)
        return internals.has_human(self.context) and self._outer._has_human()

    def _fail(self, error: Exception) -> None:
        if self._failure is None:
            self._failure = error

    def _raise_if_failed(self) -> None:
        if self._failure is not None:
            raise self._failure


class _StreamFilter:
    """A client sends text to the stream as it comes. This holds it for the output checks."""

    def __init__(self, adapter: Adapter, context: ConversationContext) -> None:
        self._adapter, self._context = adapter, context
        self._preview, self._streamed = adapter.preview(), False

    @contextmanager
    def holding(self) -> Iterator[None]:
        """For one attempt."""
        if not self._adapter.filters_streams:
            yield
            return
        self._preview, self._streamed = self._adapter.preview(), False
        text = self._context.stream.where(ModelMessageChunk | ModelMessage)
        with text.sub_scope(self._checked_chunk, interrupt=True):
            yield

    async def finish(self, reply: FrameworkReply, response: ModelResponse) -> None:
        if self._streamed and (rest := self._preview.rest(reply)):
            await self._context.send(ModelMessageChunk(rest))
        if self._adapter.filters_streams and response.message is not None:
            await self._context.send(response.message)

    async def _checked_chunk(self, event: BaseEvent) -> BaseEvent | None:
        if not isinstance(event, ModelMessageChunk):
            return None
        self._streamed = True
        text = self._preview.push(event.content)
        return ModelMessageChunk(text) if text else None
