"""One tool call, from LangGraph's request to its message."""

import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.prebuilt.tool_node import ToolCallRequest, msg_content_output
from langgraph.types import Command

from agentguard import ToolResult
from agentguard.integrations import Adapter, FrameworkTool, ToolAttempt
from agentguard.integrations.langchain import internals
from agentguard.integrations.langchain.invocations import Invocation
from agentguard.integrations.langchain.messages import users_text, with_text
from agentguard.integrations.langchain.pauses import node_of
from agentguard.integrations.langchain.subagents import with_guarded_subagents

_MEDIA = ("image", "image_url", "audio", "input_audio", "video", "file")


class _PreparedTool(NamedTuple):
    framework_tool: FrameworkTool
    rebuilt: BaseTool | None
    """What runs in place of the tool, if it has subagents to guard."""


class ToolCalls:
    def __init__(self, adapter: Adapter, for_subagents: Callable[[], Any]) -> None:
        self._adapter, self._for_subagents = adapter, for_subagents
        self._prepared: dict[int, _PreparedTool] = {}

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
            return _message_from_result(request, result)
        framework_tool, rebuilt = self._prepared.get(id(request.tool)) or self._prepare(
            request.tool
        )
        tool = _watched(rebuilt or request.tool)
        latest: tuple[Any, Any] = None, None

        async def invoke(arguments: dict[str, Any], attempt: ToolAttempt) -> Any:
            nonlocal latest
            call: Any = {**request.tool_call, "args": arguments}
            try:
                output = await handler(request.override(tool_call=call, tool=tool))
            except ToolException as error:  # written for the model, as ag.Refuse is
                output = ToolMessage(str(error), tool_call_id=call["id"], status="error")
            message = _message_for_call(call["id"], output)
            value = attempt.outcome(
                output if message is None else message.content,
                failed=message is not None and message.status == "error",
                watched=True,
                for_model=ToolException,
            )
            if message is not None and message.status != "error":
                value = _value_to_check(message, attempt, has_artifact=_has_artifact(tool))
            latest = output, value
            return value

        result = await self._adapter.call_tool(
            framework_tool, written, invoke, pause=pause, is_async=is_async
        )
        output, returned = latest
        if output is not None and Adapter.is_unchanged(result, returned):
            return output
        if result.ok and isinstance(result.value, Command):  # a fallback's
            return result.value
        if not result.ok or (message := _message_for_call(request.tool_call["id"], output)) is None:
            return _message_from_result(request, result)
        return _with_content(output, message, result.content)

    def _prepare(self, tool: BaseTool) -> _PreparedTool:
        covered = with_guarded_subagents(tool, self._for_subagents)
        # LangChain caches this on first use. Read here, each call's copy inherits the value.
        getattr(covered, "_injected_args_keys", None)
        framework_tool = self._adapter.tool(
            tool.name, _schema(tool), *_functions(covered).values(), envelope=_has_artifact(tool)
        )
        prepared = _PreparedTool(framework_tool, None if covered is tool else covered)
        self._prepared[id(tool)] = prepared
        weakref.finalize(tool, self._prepared.pop, id(tool), None)
        return prepared


def _functions(tool: BaseTool) -> dict[str, Any]:
    given = {key: each for key in ("func", "coroutine") if (each := getattr(tool, key, None))}
    has_async = type(tool)._arun is not BaseTool._arun
    return given or {"_run": tool._run, **({"_arun": tool._arun} if has_async else {})}


def _watched(tool: BaseTool) -> BaseTool:
    """A copy that reports its function's own result, which LangChain would turn into text.

    A tool class's methods stay bound to the original, so that it keeps its state.
    """
    copied = tool.model_copy()
    vars(copied).update(
        {key: ToolAttempt.watch(function) for key, function in _functions(tool).items()}
    )
    return copied


def _schema(tool: BaseTool) -> dict[str, Any]:
    shown: dict[str, Any] = convert_to_openai_tool(tool)["function"].get("parameters", {})
    return shown


def _has_artifact(tool: Any) -> bool:
    return bool(tool.response_format == "content_and_artifact")


def _message_from_result(request: ToolCallRequest, result: ToolResult) -> ToolMessage:
    call = request.tool_call
    status = "success" if result.ok else "error"
    return ToolMessage(result.content, tool_call_id=call["id"], name=call["name"], status=status)


def _message_for_call(call_id: Any, output: Any) -> ToolMessage | None:
    update = output.update if isinstance(output, Command) else None
    messages = update.get("messages") if isinstance(update, dict) else [output]
    for message in messages if isinstance(messages, list) else ():
        if isinstance(message, ToolMessage) and message.tool_call_id == call_id:
            return message
    return None


def _value_to_check(message: ToolMessage, attempt: ToolAttempt, *, has_artifact: bool) -> Any:
    """The function's own value, if that is what the message says."""
    if _has_media(message):  # cut to size as text, an image would be lost
        return attempt.untyped(users_text(message))
    if has_artifact or isinstance(attempt.value, Command | ToolMessage):
        return message.content
    if attempt.returned and message.content == _content_for(attempt.value):
        return attempt.value
    # A middleware further in answered for the tool, or rewrote its result.
    return attempt.untyped(message.content) if isinstance(message.content, str) else message.content


def _with_content(output: Any, message: ToolMessage, text: str) -> Any:
    """``output``, with ``text`` in its ``message``."""
    content = with_text(message, text).content if _has_media(message) else text
    rewritten = message.model_copy(update={"content": content, "status": "success"})
    if output is message:
        return rewritten
    messages = [rewritten if each is message else each for each in output.update["messages"]]
    return replace(output, update={**output.update, "messages": messages})


def _content_for(value: Any) -> Any:
    if isinstance(value, str):
        return value
    made = internals.as_message(value)
    return msg_content_output(made.content) if isinstance(made, ToolMessage) else None


def _has_media(message: ToolMessage) -> bool:
    """Whether it holds media, and beside them only text."""
    if isinstance(message.content, str):
        return False
    kinds = [block.get("type") for block in message.content if isinstance(block, dict)]
    others = [kind for kind in kinds if kind != "text"]
    return bool(others) and all(kind in _MEDIA for kind in others)
