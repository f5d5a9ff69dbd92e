"""What a ``RunConfig`` decides: models by name, and calls that reach no tool."""

import copy
import inspect
from typing import Any

from agents import RunConfig, ToolErrorFormatterArgs

from agentguard.integrations.openai_agents.invocations import current_invocation
from agentguard.integrations.openai_agents.models import GuardedModel, GuardedProvider


def guarded_config(given: RunConfig | None) -> RunConfig:
    config = copy.copy(given) if given else RunConfig()
    own_formatter = config.tool_error_formatter

    async def format_error(about: ToolErrorFormatterArgs[Any]) -> str | None:
        told = await _told(about)
        own = own_formatter(about) if own_formatter else None
        return (await own if inspect.isawaitable(own) else own) or told

    config.tool_error_formatter = format_error
    config.tool_not_found_behavior = "return_error_to_model"
    config.model_provider = GuardedProvider(config.model_provider)
    if config.model is not None and not isinstance(config.model, str):
        config.model = GuardedModel(config.model)
    return config


async def _told(about: ToolErrorFormatterArgs[Any]) -> str | None:
    """The SDK swallows an error here. One that ends the run is raised again by the next model."""
    invocation = current_invocation()
    written = invocation.written.get(about.call_id)
    if about.kind == "tool_not_found":
        known = invocation.offered
        return (await invocation.adapter.unknown_tool(about.tool_name, written, known)).content
    tool = invocation.tools.get(about.tool_name.rpartition(".")[2])
    if about.kind != "approval_rejected" or tool is None or written is None:
        return None
    told: str | None = await tool.denial(written)
    return told
