"""deepagents builds its subagents without the agent's middleware, so ``task`` is built again."""

from collections.abc import Callable
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode

from agentguard import ConfigError
from agentguard.integrations.langchain import internals


def with_guarded_subagents(tool: BaseTool, make_middleware: Callable[[], Any]) -> BaseTool:
    if not internals.is_task_tool(tool):
        return tool
    middleware = make_middleware()
    return internals.rebuilt_task_tool(tool, lambda spec: _guarded(spec, middleware))


def _guarded(spec: Any, middleware: Any) -> Any:
    if "runnable" not in spec:
        others = list(spec.get("middleware", ()))
        has_it = any(each.name == middleware.name for each in others)
        return spec if has_it else {**spec, "middleware": [middleware, *others]}
    nodes = getattr(spec["runnable"], "nodes", {})
    if not any(name.startswith(middleware.name) for name in nodes):
        for node in (getattr(each, "bound", None) for each in nodes.values()):
            if isinstance(node, ToolNode) and not internals.is_wrapped_by(node, type(middleware)):
                raise ConfigError(
                    f"The subagent {spec['name']!r} is already compiled, and its tools would run "
                    "unguarded. Build it with GuardMiddleware too."
                )
    return spec
