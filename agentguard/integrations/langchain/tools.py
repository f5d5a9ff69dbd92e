"""One tool call, from LangGraph's request to its message."""

import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from agentguard.bridge.bridge import Bridge, stands_as_returned
from agentguard.bridge.tools import HostedTool
from agentguard.integrations.langchain.invocations import Invocation
from agentguard.integrations.langchain.pauses import node_of
from agentguard.integrations.langchain.subagents import with_guarded_subagents
from agentguard.layers.handoff import Handoff, watch
from agentguard.toolset import ToolResult


class Prepared(NamedTuple):
    hosted: HostedTool
    watched: BaseTool | None
    """A copy whose function reports its own result, which LangChain would turn into text."""


class Tools:
    def __init__(self, bridge: Bridge, for_subagents: Callable[[], Any]) -> None:
        self._bridge, self._for_subagents = bridge, for_subagents
        self._prepared: dict[int, Prepared] = {}

    async def call(
        self, invocation: Invocation, request: ToolCallRequest, handler: Any, *, is_async: bool
    ) -> Any:
        node = await node_of(invocation, request, is_async)
        return await node.run(
            request.tool_call["id"],
            lambda pause: self._call(request, handler, pause, is_async),
            is_async,
        )

    async def _call(
        self, request: ToolCallRequest, handler: Any, pause: Any, is_async: bool
    ) -> Any:
        name, written = request.tool_call["name"], request.tool_call["args"]
        if request.tool is None:
            known = [tool.name for tool in request.runtime.tools]
            result = await self._bridge.unknown_tool(name, written, known, is_async=is_async)
            return _message(request, result)
        hosted, watched = self._prepared.get(id(request.tool)) or self._prepare(request.tool)
        tool = watched or request.tool
        latest: tuple[Any, Any] = None, None

        async def invoke(arguments: dict[str, Any], handoff: Handoff) -> Any:
            nonlocal latest
            call: Any = {**request.tool_call, "args": arguments}
            try:
                output = await handler(request.override(tool_call=call, tool=tool))
            except ToolException as error:  # written for the model, as ag.Refuse is
                output = ToolMessage(str(error), tool_call_id=call["id"], status="error")
            message = _own_message(request, output)
            value = handoff.outcome(
                output if message is None else message.content,
                failed=message is not None and message.status == "error",
                watched=watched is not None,
                for_model=ToolException,
            )
            is_envelope = isinstance(value, Command | ToolMessage) or _has_artifact(request.tool)
            if message is not None and is_envelope and message.status != "error":
                value = message.content
            latest = output, value
            return value

        result = await self._bridge.call_tool(
            hosted, written, invoke, pause=pause, is_async=is_async
        )
        output, returned = latest
        if output is not None and stands_as_returned(result, returned):
            return output
        if result.ok and isinstance(result.value, Command):  # a fallback's
            return result.value
        if not result.ok or (message := _own_message(request, output)) is None:
            return _message(request, result)
        mended = message.model_copy(update={"content": result.content, "status": "success"})
        if output is message:
            return mended
        messages = [mended if each is message else each for each in output.update["messages"]]
        return replace(output, update={**output.update, "messages": messages})

    def _prepare(self, tool: BaseTool) -> Prepared:
        covered = with_guarded_subagents(tool, self._for_subagents)
        functions = {
            key: function
            for key in ("func", "coroutine")
            if (function := getattr(covered, key, None)) is not None
        }
        watched = covered.model_copy(update={key: watch(f) for key, f in functions.items()})
        function = next(iter(functions.values()), None) or tool._run
        decorated = (
            f for f in (*functions.values(), tool._arun) if hasattr(f, "__agentguard_tool__")
        )
        hosted = self._bridge.tool(
            tool.name, _schema(tool), next(decorated, function), envelope=_has_artifact(tool)
        )
        self._prepared[id(tool)] = prepared = Prepared(hosted, watched if functions else None)
        weakref.finalize(tool, self._prepared.pop, id(tool), None)
        return prepared


def _schema(tool: BaseTool) -> dict[str, Any]:
    shown: dict[str, Any] = convert_to_openai_tool(tool)["function"].get("parameters", {})
    return shown


def _has_artifact(tool: Any) -> bool:
    return bool(tool.response_format == "content_and_artifact")


def _own_message(request: ToolCallRequest, output: Any) -> ToolMessage | None:
    update = output.update if isinstance(output, Command) else None
    messages = update.get("messages") if isinstance(update, dict) else [output]
    for message in messages if isinstance(messages, list) else ():
        if isinstance(message, ToolMessage) and message.tool_call_id == request.tool_call["id"]:
            return message
    return None


def _message(request: ToolCallRequest, result: ToolResult) -> ToolMessage:
    call = request.tool_call
    status = "success" if result.ok else "error"
    return ToolMessage(result.content, tool_call_id=call["id"], name=call["name"], status=status)
