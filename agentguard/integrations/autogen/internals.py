"""The parts of AutoGen that are not public."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from autogen_agentchat.agents import (
    AssistantAgent,
    BaseChatAgent,
    MessageFilterAgent,
    SocietyOfMindAgent,
)
from autogen_agentchat.teams import BaseGroupChat, MagenticOneGroupChat, SelectorGroupChat
from autogen_agentchat.teams._group_chat._base_group_chat_manager import BaseGroupChatManager
from autogen_agentchat.tools._task_runner_tool import TaskRunnerTool
from autogen_core import AgentId, FunctionCall
from autogen_core.models import FunctionExecutionResult
from autogen_core.tools import BaseTool, FunctionTool, StaticWorkbench, Workbench

from agentguard.integrations import require_internals

if TYPE_CHECKING:
    Mixin = Any
else:
    Mixin = ABC  # as AutoGen's classes are, or `__class__` could not be set

Execute = Callable[[FunctionCall, list[Workbench]], Awaitable[FunctionExecutionResult]]
"""AutoGen's own way to run a call."""

_NEEDED: dict[type, tuple[str, ...]] = {
    AssistantAgent: (
        "_model_client",
        "_execute_tool_call",
        "_check_and_handle_handoff",
        "_summarize_tool_use",
    ),
    SocietyOfMindAgent: ("_team", "_model_client"),
    MessageFilterAgent: ("_wrapped_agent",),
    BaseGroupChat: (
        "_participants",
        "_embedded_runtime",
        "_initialized",
        "_runtime",
        "_team_id",
        "_group_chat_manager_topic_type",
    ),
    SelectorGroupChat: ("_model_client",),
    MagenticOneGroupChat: ("_model_client",),
    BaseGroupChatManager: ("_active_speakers",),
    TaskRunnerTool: ("_task_runner",),
    FunctionTool: ("_func",),
    StaticWorkbench: ("_tools", "_override_name_to_original", "_format_errors"),
}


def check() -> None:
    for kind, names in _NEEDED.items():
        require_internals("autogen-agentchat", kind, *names)


def mix_in(runner: Any, mixin: type) -> None:
    own = type(runner)
    runner.__class__ = type(own.__name__, (mixin, own), {"__module__": own.__module__})


def members_of(runner: Any) -> list[Any]:
    if isinstance(runner, BaseGroupChat):
        return list(runner._participants)
    inner = getattr(runner, "_team", None), getattr(runner, "_wrapped_agent", None)
    return [each for each in inner if isinstance(each, BaseChatAgent | BaseGroupChat)]


def client_of(runner: Any) -> Any:
    return getattr(runner, "_model_client", None)


def set_client(runner: Any, client: Any) -> None:
    runner._model_client = client


def model_of(client: Any) -> str | None:
    """Only some clients know the name, and a reply is guarded as well without it."""
    name: str | None = getattr(client, "_create_args", {}).get("model")
    return name


def owns_runtime(team: BaseGroupChat) -> bool:
    return team._embedded_runtime


def has_handed_out_client(team: BaseGroupChat) -> bool:
    """A team gives its client to its manager when it is first used."""
    return team._initialized and client_of(team) is not None


async def forget_speakers(team: Any) -> None:
    address = AgentId(team._group_chat_manager_topic_type, team._team_id)
    manager = await team._runtime.try_get_underlying_agent_instance(address)
    manager._active_speakers.clear()


def tool_in(workbench: Workbench | None, name: str) -> BaseTool[Any, Any] | None:
    if not isinstance(workbench, StaticWorkbench):
        return None
    name = workbench._override_name_to_original.get(name, name)
    return next((tool for tool in workbench._tools if tool.name == name), None)


def runner_of(tool: object) -> Any:
    return tool._task_runner if isinstance(tool, TaskRunnerTool) else None


def function_of(tool: object) -> Callable[..., Any] | None:
    return tool._func if isinstance(tool, FunctionTool) else None


def rewired(
    workbench: Any, tool: Any, function: Any, format_error: Callable[[Exception], str]
) -> Any:
    """A copy in which ``tool`` calls ``function``, if one is given."""
    copied = copy.copy(workbench)
    copied._format_errors = format_error
    if function is not None:
        changed = copy.copy(tool)
        changed._func = function
        copied._tools = [changed if each is tool else each for each in workbench._tools]
    return copied


class AssistantHooks(Mixin):  # type: ignore[misc]
    """Gives an ``AssistantAgent`` a hook around each tool call, handoffs included."""

    @classmethod
    @abstractmethod
    async def _guard_tool_call(
        cls, call: FunctionCall, workbenches: Any, handoff_tools: Any, execute: Execute
    ) -> FunctionExecutionResult: ...

    @classmethod
    async def _execute_tool_call(
        cls, tool_call: FunctionCall, workbench: Any, handoff_tools: Any, **rest: Any
    ) -> Any:
        own = super()._execute_tool_call

        async def execute(call: FunctionCall, workbenches: Any) -> Any:
            return (await own(call, workbenches, handoff_tools, **rest))[1]

        return tool_call, await cls._guard_tool_call(tool_call, workbench, handoff_tools, execute)

    @classmethod
    def _check_and_handle_handoff(
        cls, model_result: Any, executed_calls_and_results: Any, handoffs: Any, **rest: Any
    ) -> Any:
        """AutoGen would hand off even though the call was refused."""
        made = {call.name for call, result in executed_calls_and_results if not result.is_error}
        return super()._check_and_handle_handoff(
            model_result=model_result,
            executed_calls_and_results=executed_calls_and_results,
            handoffs={name: handoff for name, handoff in handoffs.items() if name in made},
            **rest,
        )

    @classmethod
    def _summarize_tool_use(cls, handoffs: Any, **rest: Any) -> Any:
        """A handoff that gets this far was refused, which the summary must say."""
        return super()._summarize_tool_use(handoffs={}, **rest)
