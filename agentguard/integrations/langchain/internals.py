"""The parts of LangChain, LangGraph and deepagents that are not public."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import BaseTool
from langchain_core.tools.base import _format_output
from langchain_core.tracers._streaming import _StreamingCallbackHandler
from langgraph._internal import _constants
from langgraph.prebuilt import ToolNode

from agentguard import ConfigError
from agentguard.integrations import require_internals

TASK_ID = "__pregel_task_id"
CHECKPOINTER = "__pregel_checkpointer"
RESUMING = "__pregel_resuming"
PUSH = "__pregel_push"

_DEEPAGENTS = "deepagents.middleware.subagents"


def check() -> None:
    require_internals("langchain-core", _StreamingCallbackHandler, "tap_output_aiter")
    require_internals("langchain-core", BaseTool, "_run", "_arun")
    require_internals("langgraph-prebuilt", ToolNode, "_wrap_tool_call", "_awrap_tool_call")
    require_internals("langgraph-prebuilt", ToolNode, "_func", "_afunc")
    keys = {value for value in vars(_constants).values() if isinstance(value, str)}
    if missing := sorted({TASK_ID, CHECKPOINTER, RESUMING, PUSH} - keys):
        raise ConfigError(
            f"This version of LangGraph has no {missing[0]}, which the guard needs to follow a "
            "run. See docs/reference/frameworks/index.md for the versions that are tested."
        )


class StreamingHandler(BaseCallbackHandler, _StreamingCallbackHandler):  # type: ignore[type-arg]
    """A model streams only if it has a handler of this kind."""

    def tap_output_iter(self, run_id: Any, output: Any) -> Any:
        return output

    tap_output_aiter = tap_output_iter


def streams(handler: object) -> bool:
    return hasattr(handler, "tap_output_aiter")


def wrappers_of(node: ToolNode) -> tuple[Any, ...]:
    return node._wrap_tool_call, node._awrap_tool_call


def is_wrapped_by(node: ToolNode, kind: type) -> bool:
    return any(isinstance(getattr(each, "__self__", None), kind) for each in wrappers_of(node))


def with_wrappers(node: ToolNode, wrap: Any, awrap: Any) -> ToolNode:
    """A copy. A ``ToolNode`` takes them only when it is made, and a subclass may take more."""
    copied = copy.copy(node)
    copied.func, copied.afunc = copied._func, copied._afunc
    copied._wrap_tool_call, copied._awrap_tool_call = wrap, awrap
    return copied


def as_message(value: Any) -> Any:
    """What LangChain makes of a tool's result."""
    return _format_output(value, None, "any", "any", "success")


def is_task_tool(tool: BaseTool) -> bool:
    return getattr(getattr(tool, "func", None), "__module__", None) == _DEEPAGENTS


def rebuilt_task_tool(tool: Any, change: Callable[[Mapping[str, Any]], Any]) -> BaseTool:
    """deepagents is optional, so this is checked when an agent first calls ``task``."""
    try:
        from deepagents.middleware.subagents import _build_task_tool

        known = _closure(tool.func)
        return _build_task_tool(
            [change(spec) for spec in known["subagents_by_name"].values()],
            private_state_keys=known["private_state_keys"],
            state_schema=known["state_schema"],
        )
    except (ImportError, KeyError, TypeError) as error:
        raise ConfigError(
            "This version of deepagents keeps its subagents where the guard cannot reach them, and "
            "they would run unguarded. See docs/reference/frameworks/index.md for the version that "
            "is tested."
        ) from error


def _closure(function: Any) -> dict[str, Any]:
    """The variables that a nested function sees, through those beside it too."""
    found: dict[str, Any] = {}
    pending = [function]
    while pending:
        for name, value in inspect.getclosurevars(pending.pop()).nonlocals.items():
            if name not in found and inspect.isfunction(value) and value.__module__ == _DEEPAGENTS:
                pending.append(value)
            found.setdefault(name, value)
    return found
