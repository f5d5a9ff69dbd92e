"""What AG2 does not tell a middleware, read from the chain of handlers behind it."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import ag2.agent
from ag2 import Agent
from ag2.context import ConversationContext
from ag2.events import HumanInputRequest
from ag2.stream import MemoryStream
from ag2.tools import dynamic
from ag2.tools.final import function_tool
from ag2.tools.final.function_tool import FunctionTool, FunctionToolSchema
from ag2.tools.tool import Tool

from agentguard import ConfigError
from agentguard.integrations import require_internals

_MAKE_AGENTS = ("ag2.agent._build_subtask_toolkit.", "ag2.tools.dynamic.")


def check() -> None:
    require_internals("ag2", MemoryStream, "_interrupters")
    require_internals("ag2", ag2.agent, "_build_subtask_toolkit")
    require_internals("ag2", dynamic, "dynamic_agent")
    require_internals("ag2", function_tool, "_wrap_middleware")
    require_internals("ag2", FunctionTool, "model")
    # A closure has no names to ask for, so the way from a hook to a subagent is tried out.
    agent = Agent("probe")
    tool: Any = agent.as_tool(description="Never runs.")
    function = function_of(tool_behind(function_tool._wrap_middleware(print, tool)))  # type: ignore[arg-type]
    if agent not in _subagents(_own_function(function)):
        raise _hidden("subagents")


def offered_schemas(call_model: Any) -> dict[str, dict[str, Any]]:
    for link in _links(call_model):
        if isinstance(link, partial) and "tools" in link.keywords:
            functions = [s for s in link.keywords["tools"] if isinstance(s, FunctionToolSchema)]
            return {each.function.name: each.function.parameters for each in functions}
    raise _hidden("tools")


def tool_behind(call_tool: Any) -> Tool | None:
    return next((link for link in _links(call_tool) if isinstance(link, Tool)), None)


def function_of(tool: Tool | None) -> Callable[..., Any] | None:
    return tool.model.call if isinstance(tool, FunctionTool) else None


def require_guarded_subagents(name: str, function: Any, middleware: type) -> None:
    """A subagent inherits no middleware, so a tool that was denied could run through it."""
    if (function := _own_function(function)) is None:
        return
    if f"{function.__module__}.{function.__qualname__}".startswith(_MAKE_AGENTS):
        raise ConfigError(
            f"{name} makes agents with no middleware, whose tools would run unguarded. Build the "
            "subagent yourself, with GuardMiddleware, and offer its as_tool()."
        )
    for agent in _subagents(function):
        if not any(isinstance(each.middleware, middleware) for each in agent.middleware):
            raise ConfigError(
                f"The subagent {agent.name!r} would run unguarded. Give it GuardMiddleware too."
            )


def has_human(context: ConversationContext) -> bool:
    """A ``hitl_hook`` may be the agent's, the invocation's or a plugin's. Each interrupts."""
    question = HumanInputRequest("")
    interrupters = getattr(context.stream, "_interrupters", {}).values()
    return any(condition and condition(question) for condition, _ in interrupters)


def _hidden(what: str) -> ConfigError:
    return ConfigError(
        f"This version of AG2 keeps an agent's {what} where the guard cannot see them. See "
        "docs/reference/frameworks/index.md for the versions that are tested."
    )


def _own_function(function: Any) -> Any:
    """The plain function, if AG2 wrote it and not the user."""
    function = inspect.unwrap(function) if function else None
    is_own = inspect.isfunction(function) and function.__module__.startswith("ag2.")
    return function if is_own else None


def _subagents(function: Any) -> list[Agent[Any]]:
    held = _closure(function).values() if function else ()
    return [each for each in held if isinstance(each, Agent)]


def _links(link: Any) -> Iterator[Any]:
    while link is not None:
        yield link
        if isinstance(link, partial):
            link = link.args[0] if link.args else None
        else:
            link = _closure(link).get("inner") if inspect.isfunction(link) else None


def _closure(function: Any) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells}
