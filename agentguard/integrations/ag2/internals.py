"""What AG2 does not tell a middleware, read from the chain of handlers behind it."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ag2 import Agent
from ag2.context import ConversationContext
from ag2.events import HumanInputRequest
from ag2.tools.final.function_tool import FunctionTool, FunctionToolSchema
from ag2.tools.tool import Tool

from agentguard import ConfigError

_MAKE_AGENTS = ("ag2.agent._build_subtask_toolkit.", "ag2.tools.dynamic.")


def offered_schemas(call_model: Any) -> dict[str, dict[str, Any]]:
    for link in _links(call_model):
        if isinstance(link, partial) and "tools" in link.keywords:
            functions = [s for s in link.keywords["tools"] if isinstance(s, FunctionToolSchema)]
            return {each.function.name: each.function.parameters for each in functions}
    raise ConfigError(
        "This version of AG2 keeps an agent's tools where the guard cannot see them. See "
        "docs/frameworks.md for the version that is tested."
    )


def tool_behind(call_tool: Any) -> Tool | None:
    return next((link for link in _links(call_tool) if isinstance(link, Tool)), None)


def function_of(tool: Tool | None) -> Callable[..., Any] | None:
    return tool.model.call if isinstance(tool, FunctionTool) else None


def require_guarded_subagents(name: str, function: Any, middleware: type) -> None:
    """A subagent inherits no middleware, so a tool that was denied could run through it."""
    function = inspect.unwrap(function) if function else None
    if not inspect.isfunction(function) or not function.__module__.startswith("ag2."):
        return
    if f"{function.__module__}.{function.__qualname__}".startswith(_MAKE_AGENTS):
        raise ConfigError(
            f"{name} makes agents with no middleware, whose tools would run unguarded. Build the "
            "subagent yourself, with GuardMiddleware, and offer its as_tool()."
        )
    for agent in _closure(function).values():
        if isinstance(agent, Agent) and not any(
            isinstance(each, middleware) for each in agent._middleware
        ):
            raise ConfigError(
                f"The subagent {agent.name!r} would run unguarded. Give it GuardMiddleware too."
            )


def has_human(context: ConversationContext) -> bool:
    """A ``hitl_hook`` may be the agent's, the invocation's or a plugin's. Each interrupts."""
    question = HumanInputRequest("")
    interrupters = getattr(context.stream, "_interrupters", {}).values()
    return any(condition and condition(question) for condition, _ in interrupters)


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
