"""One tool call, from LangGraph's request to its message."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from agentguard import ToolResult
from agentguard.integrations import Adapter, FrameworkTool, ToolAttempt
from agentguard.integrations.langchain.invocations import Invocation
from agentguard.integrations.langchain.pauses import node_of
from agentguard.integrations.langchain.results import own_message, saying, to_judge
from agentguard.integrations.langchain.subagents import with_guarded_subagents


class Prepared(NamedTuple):
    hosted: FrameworkTool
    rebuilt: BaseTool | None
    """What runs in place of the tool, if it has subagents to guard."""


class Tools:
    def __init__(self, adapter: Adapter, for_subagents: Callable[[], Any]) -> None:
        self._adapter, self._for_subagents = adapter, for_subagents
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
            result = await self._adapter.unknown_tool(name, written, known, is_async=is_async)
            return _message(request, result)
        hosted, rebuilt = self._prepared.get(id(request.tool)) or self._prepare(request.tool)
        tool = _watched(rebuilt or request.tool)
        latest: tuple[Any, Any] = None, None

        async def invoke(arguments: dict[str, Any], attempt: ToolAttempt) -> Any:
            nonlocal latest
            call: Any = {**request.tool_call, "args": arguments}
            try:
                output = await handler(request.override(tool_call=call, tool=tool))
            except ToolException as error:  # written for the model, as ag.Refuse is
                output = ToolMessage(str(error), tool_call_id=call["id"], status="error")
            message = own_message(call["id"], output)
            value = attempt.outcome(
                output if message is None else message.content,
                failed=message is not None and message.status == "error",
                watched=True,
                for_model=ToolException,
            )
            if message is not None and message.status != "error":
                value = to_judge(message, attempt, has_artifact=_has_artifact(tool))
            latest = output, value
            return value

        result = await self._adapter.call_tool(
            hosted, written, invoke, pause=pause, is_async=is_async
        )
        output, returned = latest
        if output is not None and Adapter.is_unchanged(result, returned):
            return output
        if result.ok and isinstance(result.value, Command):  # a fallback's
            return result.value
        if not result.ok or (message := own_message(request.tool_call["id"], output)) is None:
            return _message(request, result)
        return saying(output, message, result.content)

    def _prepare(self, tool: BaseTool) -> Prepared:
        covered = with_guarded_subagents(tool, self._for_subagents)
        hosted = self._adapter.tool(
            tool.name, _schema(tool), *_functions(covered).values(), envelope=_has_artifact(tool)
        )
        self._prepared[id(tool)] = prepared = Prepared(hosted, None if covered is tool else covered)
        weakref.finalize(tool, self._prepared.pop, id(tool), None)
        return prepared


def _functions(tool: BaseTool) -> dict[str, Any]:
    given = {key: each for key in ("func", "coroutine") if (each := getattr(tool, key, None))}
    has_async = type(tool)._arun is not BaseTool._arun
    return given or {"_run": tool._run, **({"_arun": tool._arun} if has_async else {})}


def _watched(tool: BaseTool) -> BaseTool:
    """A copy that reports its function's own result, which LangChain would turn into text.

    A tool class's methods stay bound to the original, which so keeps its state.
    """
    twin = tool.model_copy()
    vars(twin).update(
        {key: ToolAttempt.watch(function) for key, function in _functions(tool).items()}
    )
    return twin


def _schema(tool: BaseTool) -> dict[str, Any]:
    shown: dict[str, Any] = convert_to_openai_tool(tool)["function"].get("parameters", {})
    return shown


def _has_artifact(tool: Any) -> bool:
    return bool(tool.response_format == "content_and_artifact")


def _message(request: ToolCallRequest, result: ToolResult) -> ToolMessage:
    call = request.tool_call
    status = "success" if result.ok else "error"
    return ToolMessage(result.content, tool_call_id=call["id"], name=call["name"], status=status)
