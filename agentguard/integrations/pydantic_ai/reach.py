"""What Pydantic AI does not tell a capability about the run that it is in."""

from typing import Any

from pydantic_ai import RunContext


def can_pause(ctx: RunContext[Any]) -> bool:
    """Whether a deferred call has somewhere to go: the run's output, or a capability's handler."""
    root = ctx.root_capability
    has_handler = root is not None and root._handles_deferred_tool_calls(ctx)
    return has_handler or bool(_output_schema(ctx).allows_deferred_tools)


def may_say_nothing(ctx: RunContext[Any]) -> bool:
    return bool(_output_schema(ctx).allows_none)


def _output_schema(ctx: RunContext[Any]) -> Any:
    """Not the agent's, since a run may be given an ``output_type`` of its own."""
    submitter: Any = ctx._output_submitter
    return submitter.ctx.deps.output_schema
