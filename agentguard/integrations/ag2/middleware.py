"""AG2's hooks, each handed to one of the guard's layers."""

import json
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, Unpack

from ag2.context import ConversationContext
from ag2.events import (
    BaseEvent,
    DataInput,
    Input,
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
from agentguard.integrations.ag2 import reach, tools
from agentguard.integrations.ag2.relay import Relay

_TURN: ContextVar["_Turn | None"] = ContextVar("agentguard.ag2", default=None)
_STOPPED = "Error: the run was stopped."


class GuardMiddleware:
    """Guards an agent: ``Agent(name, config=config, middleware=[GuardMiddleware(guard)])``.

    List it first, so that input is checked before any other middleware reads it.
    """

    def __init__(self, guard: Guard, **options: Unpack[AdapterOptions]) -> None:
        self._guard, self._adapter = guard, Adapter(guard, **options)

    def __call__(self, event: BaseEvent, context: ConversationContext) -> BaseMiddleware:
        return _Turn(event, context, self._guard, self._adapter)


class _Turn(BaseMiddleware):
    def __init__(
        self, event: BaseEvent, context: ConversationContext, guard: Guard, adapter: Adapter
    ) -> None:
        super().__init__(event, context)
        outer = _TURN.get()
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
        around = _TURN.get()
        if around is not None and around.context is self.context and around._guard is self._guard:
            raise ConfigError(
                "This guard is in the middleware twice, and would count each call twice. Give it "
                "to the agent or to ask(), not to both."
            )
        stream, token = context.stream, _TURN.set(self)
        try:
            with (
                self._adapter.request(str(stream.id)),
                # Messages that are enqueued, and calls of unknown tools, meet no hook.
                stream.where(ModelRequest).sub_scope(self._checked_request, interrupt=True),
                stream.where(ToolNotFoundEvent).sub_scope(self._unknown_tool, interrupt=True),
            ):
                response: ModelResponse = await call_next(
                    await self._checked_request(event), context
                )
                self._raise_if_failed()
                return response
        except ConfigError as error:
            if self._outer is not None:  # which would get only its text
                self._outer._fail(error)
            raise
        finally:
            self._is_over = True
            _TURN.reset(token)

    async def on_llm_call(
        self, call_next: Any, events: Sequence[BaseEvent], context: Any
    ) -> ModelResponse:
        self._raise_if_failed()
        self._schemas, relay = reach.offered_schemas(call_next), Relay(self._adapter, context)

        async def send(messages: list[Any]) -> FrameworkReply:
            with relay.holding():
                return translate.reply_of(await call_next(translate.events_of(messages), context))

        agent = context.dependencies.get(AGENT_CONTEXT_DEPENDENCY_KEY)
        model = getattr(getattr(agent, "config", None), "model", None)
        reply = await self._adapter.ask(
            send,
            list(translate.history_of(context.prompt, events)),
            model=model if isinstance(model, str) else None,
            answers=self._faces_user,
        )
        response = translate.response_of(reply)
        self._calls = {call.id: call for call in response.tool_calls.calls}
        await relay.finish(reply, response)
        return response

    async def on_tool_execution(self, call_next: Any, event: ToolCallEvent, context: Any) -> Any:
        function = reach.function_of(tool := reach.tool_behind(call_next))
        own = getattr(getattr(getattr(tool, "schema", None), "function", None), "parameters", {})
        try:
            self._raise_if_failed()
            reach.require_guarded_subagents(event.name, function, GuardMiddleware)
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
            return reach.has_human(self.context)
        return reach.has_human(self.context) and self._outer._has_human()

    def _fail(self, error: Exception) -> None:
        if self._failure is None:
            self._failure = error

    def _raise_if_failed(self) -> None:
        if self._failure is not None:
            raise self._failure
