"""The parts of the OpenAI Agents SDK that are not public."""

import copy
import functools
import inspect
import types
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import lru_cache
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    Model,
    ModelBehaviorError,
    OpenAIChatCompletionsModel,
    RunConfig,
    RunState,
)
from agents.agent_output import AgentOutputSchema
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.models._response_terminal import (
    response_error_event_failure_error,
    response_terminal_failure_error,
)
from agents.run_internal import guardrails
from agents.tool_context import ToolContext

from agentguard import ConfigError
from agentguard.integrations import require_internals

Invoke = Callable[[Any, str], Awaitable[Any]]

_NEEDED: dict[type, tuple[str, ...]] = {
    FunctionTool: ("_is_agent_tool", "_agent_instance"),
    Handoff: ("_agent_ref",),
    RunState: ("_current_agent",),
    Model: ("_cleanup_on_run_end",),
    OpenAIChatCompletionsModel: ("_fetch_response",),
    AgentOutputSchema: ("_is_wrapped",),
}


def check() -> None:
    for kind, names in _NEEDED.items():
        require_internals("openai-agents", kind, *names)
    # A closure has no names to ask for, so the way into one is tried out.
    agent: Agent[Any] = Agent("probe")
    if (found := agent_of(tool := agent.as_tool("probe", "Never runs."))) is not agent:
        raise _hidden_agent()
    with_agent(tool, found, lambda config: config, lambda run: run)


def agent_of(tool: FunctionTool) -> Agent[Any] | None:
    return tool._agent_instance if tool._is_agent_tool else None


def with_agent(
    tool: FunctionTool,
    agent: Agent[Any],
    configure: Callable[[RunConfig], RunConfig],
    around: Callable[[Invoke], Invoke],
) -> FunctionTool:
    """A copy of a tool from ``as_tool``, which keeps its agent and configuration in a closure."""
    tool = copy.copy(tool)
    invoker: Any = tool.on_invoke_tool
    impl = inspect.unwrap(getattr(invoker, "_invoke_tool_impl", invoker))
    held = _closure(impl)
    for cell in list(held.values()):  # a function beside it may be the one that reads a variable
        if getattr(_held(cell), "__module__", None) == impl.__module__:
            held = _closure(cell.cell_contents) | held
    if not {"self", "run_config"} <= held.keys():
        raise _hidden_agent()
    own = held["run_config"].cell_contents  # with none, it takes that of the calling run

    async def run(context: Any, written: str) -> Any:
        values = {id(held["self"]): agent, id(held["run_config"]): own and configure(own)}
        rebound = _rebound(impl, values)
        # Some releases have this decorator around the function, and unwrapping took it off.
        if decorator := getattr(guardrails, "agent_tool_input_guardrails", None):
            rebound = decorator()(rebound)
        return await rebound(context, written)

    invoker._invoke_tool_impl, tool._agent_instance = functools.wraps(impl)(around(run)), agent
    return tool


def has_paused(context: ToolContext[Any]) -> bool:
    """Whether the call is of an agent that waits for approval."""
    if context.tool_call is None:
        return False
    scope = get_agent_tool_state_scope(context)
    nested = peek_agent_tool_run_result(context.tool_call, scope_id=scope)
    return bool(nested and nested.interruptions)


def retarget(handoff: Handoff[Any, Any], change: Callable[[Any], Any]) -> None:
    """A saved state finds its agents by this reference."""
    if (target := handoff._agent_ref and handoff._agent_ref()) is not None:
        handoff._agent_ref = weakref.ref(change(target))


def current_agent(state: RunState[Any]) -> Any:
    return state._current_agent


def is_wrapped(output_schema: Any) -> bool:
    """Whether the model writes the value under the key ``response``."""
    return bool(getattr(output_schema, "_is_wrapped", False))


def failure_of(event: Any) -> ModelBehaviorError | None:
    """What the SDK raises for an event that ends a stream badly."""
    if event.type in ("response.incomplete", "response.failed"):
        return response_terminal_failure_error(event.type, event.response)
    if event.type in ("error", "response.error"):
        return response_error_event_failure_error(event.type, event)
    return None


def usage_of(error: ModelBehaviorError) -> Any:
    """Releases before 0.25 do not keep it."""
    return getattr(error, "_terminal_usage", None)


class WrapperModel(Model):
    """Passes on the private hooks, which the base class would answer for."""

    wrapped: Any

    def _get_request_settings(self, *args: Any, **kwargs: Any) -> Any:
        return self.wrapped._get_request_settings(*args, **kwargs)

    async def _cleanup_on_run_end(self, owner: object) -> None:
        await self.wrapped._cleanup_on_run_end(owner)


class Ending:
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
    def __init__(self, stream: Any, ending: Ending) -> None:
        self._stream, self._ending = stream, ending

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for chunk in self._stream:
            self._ending.observe(chunk)
            yield chunk


def _hidden_agent() -> ConfigError:
    return ConfigError(
        "An agent tool keeps its agent where the guard cannot reach it, and it would run "
        "unguarded. See docs/reference/frameworks/index.md for the versions of the SDK that are "
        "tested."
    )


def _closure(function: Any) -> dict[str, types.CellType]:
    if not inspect.isfunction(function):
        return {}
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _rebound(function: Any, values: dict[int, Any]) -> Any:
    """A copy with other values in some cells, by their ids, also in the functions beside it."""
    cells = _closure(function)
    for name, cell in cells.items():
        if id(cell) in values:
            cells[name] = types.CellType(values[id(cell)])
        elif any(id(each) in values for each in _closure(_held(cell)).values()):
            cells[name] = types.CellType(_rebound(cell.cell_contents, values))
    return types.FunctionType(
        function.__code__,
        function.__globals__,
        argdefs=function.__defaults__,
        closure=tuple(cells.values()),
    )


def _held(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # its variable was never set
        return None
