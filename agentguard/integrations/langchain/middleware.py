"""LangChain's hooks, each handed to one of the guard's layers."""

import copy
from collections.abc import Awaitable, Callable
from typing import Any, Unpack

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt.tool_node import ToolCallRequest

from agentguard import Guard, GuardError
from agentguard.integrations import Adapter, AdapterOptions, FrameworkMessage, FrameworkReply
from agentguard.integrations.langchain import messages as translate
from agentguard.integrations.langchain.invocations import USE_GUARD_GRAPH, Invocations
from agentguard.integrations.langchain.streams import StreamFilter
from agentguard.integrations.langchain.tools import ToolCalls

Handler = Callable[[Any], Any]


class GuardMiddleware(AgentMiddleware[Any, Any, Any]):
    """Guards an agent: ``create_agent(model, tools, middleware=[GuardMiddleware(guard)])``.

    List it first, so that input is checked before any other middleware reads it. For a graph of
    your own, use ``guard_graph``.
    """

    def __init__(self, guard: Guard, **options: Unpack[AdapterOptions]) -> None:
        self._adapter = Adapter(guard, **options)
        self._invocations = Invocations(self._adapter)
        self._name = f"GuardMiddleware[{guard.name}]".replace("|", "_").replace(":", "_")
        self._faces_user, self._is_in_agent = True, False
        self._checks = {name: options.get(name) for name in ("input_checks", "output_checks")}
        self._tools = ToolCalls(self._adapter, self._for_subagents)

    @property
    def name(self) -> str:
        self._is_in_agent = True  # create_agent asks, and a bare ToolNode does not
        return self._name

    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return Adapter.run_sync(self._before(state, runtime, is_async=False))

    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return await self._before(state, runtime, is_async=True)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> ModelResponse[Any]:
        return Adapter.run_sync(self._ask(request, _awaitable(handler), is_async=False))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Handler
    ) -> ModelResponse[Any]:
        return await self._ask(request, handler, is_async=True)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        return Adapter.run_sync(self._call(request, _awaitable(handler), is_async=False))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        return await self._call(request, handler, is_async=True)

    def after_agent(self, state: Any, runtime: Any) -> None:
        self._after(runtime)

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        self._after(runtime)

    async def _before(self, state: Any, runtime: Any, *, is_async: bool) -> dict[str, Any] | None:
        invocation, messages = self._invocations.of(runtime), list(state["messages"])
        is_relayed = invocation.is_in_guarded_graph
        if not self._faces_user or (is_relayed and not self._checks["input_checks"]):
            return None
        # A thread's earlier turns were checked when they came. A caller's own history was not.
        first = translate.start_of_turn(messages) if invocation.continues_thread else 0
        missing = translate.missing_results(messages[:first]) if messages[first:] else []
        checked, changed = [*messages[:first], *missing], bool(missing)
        with invocation.visit():
            try:
                for message in messages[first:]:
                    checked.append(
                        await translate.checked(
                            self._adapter, message, is_async, starts_turn=not is_relayed
                        )
                    )
                    changed = changed or checked[-1] is not message
            except GuardError as error:
                # Raised by the next hook. This one has to take the message out of the thread.
                invocation.refusal, changed = error, True
                checked = messages[:first]
        return {"messages": [RemoveMessage(id=REMOVE_ALL_MESSAGES), *checked]} if changed else None

    async def _ask(self, request: Any, handler: Handler, *, is_async: bool) -> ModelResponse[Any]:
        adapter, stream_filter = self._adapter, StreamFilter(self._adapter)
        reads_history = adapter.reads_history

        async def send(messages: list[Any]) -> FrameworkReply:
            sent = FrameworkMessage.to_native(messages, translate.message_of)
            sent = sent[len(system) :] if reads_history else [*request.messages, *sent]
            with stream_filter.listening():
                response = await handler(request.override(messages=sent) if messages else request)
            return translate.reply_of(response, stream_filter.raw_arguments)

        system = [] if request.system_message is None else [request.system_message]
        read = (*system, *request.messages) if reads_history else ()
        history = [translate.guard_message(message) for message in read]
        model = getattr(request.model, "model_name", None) or getattr(request.model, "model", None)
        with self._invocations.of(request.runtime).visit(), stream_filter:
            reply = await adapter.ask(
                send,
                history,
                model=model if isinstance(model, str) else None,
                tools=lambda: _offered(request),
                context=() if reads_history else (*system, *request.messages),
                answers=self._faces_user and request.response_format is None,
                is_async=is_async,
            )
            response = translate.response_of(reply)
            if response.structured_response is not None and self._faces_user:
                response = await self._checked_structure(response, is_async)
            elif request.response_format is not None and self._faces_user and not reply.tool_calls:
                await adapter.check_output(reply.text, is_async=is_async)
            stream_filter.finish(
                reply, next(m for m in response.result if isinstance(m, AIMessage))
            )
        return response

    async def _checked_structure(self, response: Any, is_async: bool) -> ModelResponse[Any]:
        value = await self._adapter.check_output(response.structured_response, is_async=is_async)
        if value == response.structured_response:
            return ModelResponse(response.result, value)
        return ModelResponse(
            [translate.with_structured_value(m, value) for m in response.result], value
        )

    async def _call(self, request: ToolCallRequest, handler: Handler, *, is_async: bool) -> Any:
        invocation = self._invocations.of(request.runtime)
        with invocation.visit():
            if not (self._is_in_agent or invocation.is_in_guarded_graph):
                reason = "a ToolNode has only the tool layer"
                self._adapter.report_unused(self._checks, reason, USE_GUARD_GRAPH)
            output = await self._tools.call(invocation, request, handler, is_async=is_async)
            is_answer = self._faces_user and request.tool is not None and request.tool.return_direct
            if is_answer and isinstance(output, ToolMessage) and output.text:
                text = await self._adapter.check_output(str(output.text), is_async=is_async)
                output = output if text == output.text else translate.with_text(output, text)
            return output

    def _after(self, runtime: Any) -> None:
        invocation = self._invocations.of(runtime)
        with invocation.visit():
            self._adapter.raise_if_ended()
            invocation.request.close()

    def _for_subagents(self) -> "GuardMiddleware":
        """A subagent's task is no user's input, and its report is no answer."""
        inner = copy.copy(self)
        inner._faces_user = False
        return inner


def _offered(request: ModelRequest[Any]) -> list[dict[str, Any]]:
    is_forbidden = request.tool_choice in ("none", {"type": "none"})
    return [] if is_forbidden else [convert_to_openai_tool(tool) for tool in request.tools]


def _awaitable(handler: Handler) -> Callable[[Any], Awaitable[Any]]:
    async def call(request: Any) -> Any:
        return handler(request)

    return call
