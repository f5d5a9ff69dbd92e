"""AutoGen agentchat: single agents and teams."""

from agentguard.integrations import needing_framework

with needing_framework("autogen", "The AutoGen adapter", "autogen-agentchat>=0.7.5"):
    from agentguard.integrations.autogen.agents import protect

__all__ = ["protect"]
