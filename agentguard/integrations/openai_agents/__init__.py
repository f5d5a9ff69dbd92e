"""The OpenAI Agents SDK."""

from agentguard.integrations import needing_framework

with needing_framework("openai-agents", "The OpenAI Agents adapter", "openai-agents>=0.22"):
    from agentguard.integrations.openai_agents.runner import GuardedRunner

__all__ = ["GuardedRunner"]
