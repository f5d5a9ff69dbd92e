"""The OpenAI Agents SDK."""

from agentguard.integrations import needing_extra

with needing_extra("openai-agents", "The OpenAI Agents adapter"):
    from agentguard.integrations.openai_agents.runner import GuardedRunner

__all__ = ["GuardedRunner"]
