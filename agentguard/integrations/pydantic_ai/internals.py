"""The parts of Pydantic AI that are not public."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any

from pydantic_ai import RunContext, _agent_graph, _function_schema, _output
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models import StreamedResponse
from pydantic_ai.toolsets import combined, function

from agentguard.integrations import require_internals


def check() -> None:
    def require(owner: object, *names: str) -> None:
        require_internals("pydantic-ai-slim", owner, *names)

    require(RunContext, "_output_submitter")
    require(AbstractCapability, "_handles_deferred_tool_calls")
    require(StreamedResponse, "_get_event_iterator", "_parts_manager", "_finished", "_cancelled")
    for module, kind, *names in (
        (_agent_graph, "_GraphOutputSubmitter", "ctx"),
        (_agent_graph, "GraphAgentDeps", "output_schema"),
        (_output, "OutputSchema", "allows_none", "allows_deferred_tools"),
        (_function_schema, "FunctionSchema", "function"),
        (combined, "_CombinedToolsetTool", "source_tool"),
        (function, "FunctionToolsetTool", "call_func"),
    ):
        require(module, kind)
        require(getattr(module, kind), *names)


def allows_none(ctx: RunContext[Any]) -> bool:
    return bool(_output_schema(ctx).allows_none)


def can_pause(ctx: RunContext[Any]) -> bool:
    """Whether a deferred call has somewhere to go: the run's output, or a capability's handler."""
    root = ctx.root_capability
    has_handler = root is not None and root._handles_deferred_tool_calls(ctx)
    return has_handler or bool(_output_schema(ctx).allows_deferred_tools)


def function_of(tool: Any) -> Callable[..., Any] | None:
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    return getattr(schema, "function", None)


class RelayedStream(StreamedResponse):
    """A stream of events that are already made. ``None`` among them is skipped."""

    events: AsyncGenerator[Any]

    @property
    def is_finished(self) -> bool:
        return self._finished

    def mark_cancelled(self) -> None:
        self._cancelled = True

    async def _get_event_iterator(self) -> AsyncIterator[Any]:
        async for event in self.events:
            if self.cancelled:
                return
            if event is not None:
                self._parts_manager.apply_event(event)
                yield event


def _output_schema(ctx: RunContext[Any]) -> Any:
    """Not the agent's, since a run may be given an ``output_type`` of its own."""
    submitter: Any = ctx._output_submitter
    return submitter.ctx.deps.output_schema
