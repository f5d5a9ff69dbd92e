"""deepagents builds its subagents without the agent's middleware, so ``task`` is built again."""

import inspect
from collections.abc import Callable
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode

from agentguard import ConfigError

_HOME = "deepagents.middleware.subagents"


def with_guarded_subagents(tool: BaseTool, make_middleware: Callable[[], Any]) -> BaseTool:
    function = getattr(tool, "func", None)
    if getattr(function, "__module__", None) != _HOME:
        return tool
    middleware = make_middleware()
    try:
        from deepagents.middleware.subagents import _build_task_tool

        known = _closure(function)
        specs = [_guarded(spec, middleware) for spec in known["subagents_by_name"].values()]
        return _build_task_tool(
            specs,
            private_state_keys=known["private_state_keys"],
            state_schema=known["state_schema"],
        )
    except (ImportError, KeyError, TypeError) as error:
        raise ConfigError(
            "This version of deepagents keeps its subagents where the guard cannot reach them, and "
            "they would run unguarded. See docs/frameworks.md for the version that is tested."
        ) from error


def _guarded(spec: Any, middleware: Any) -> Any:
    if "runnable" not in spec:
        others = list(spec.get("middleware", ()))
        has_it = any(each.name == middleware.name for each in others)
        return spec if has_it else {**spec, "middleware": [middleware, *others]}
    nodes = getattr(spec["runnable"], "nodes", {})
    if not any(name.startswith(middleware.name) for name in nodes):
        for node in (getattr(each, "bound", None) for each in nodes.values()):
            if isinstance(node, ToolNode) and not _is_wrapped(node, type(middleware)):
                raise ConfigError(
                    f"The subagent {spec['name']!r} is already compiled, and its tools would run "
                    "unguarded. Build it with GuardMiddleware too."
                )
    return spec


def _is_wrapped(node: ToolNode, kind: type) -> bool:
    wrappers = node._wrap_tool_call, node._awrap_tool_call
    return any(isinstance(getattr(wrapper, "__self__", None), kind) for wrapper in wrappers)


def _closure(function: Any) -> dict[str, Any]:
    """The variables that a nested function sees, through those beside it too."""
    found: dict[str, Any] = {}
    pending = [function]
    while pending:
        for name, value in inspect.getclosurevars(pending.pop()).nonlocals.items():
            if name not in found and inspect.isfunction(value) and value.__module__ == _HOME:
                pending.append(value)
            found.setdefault(name, value)
    return found
