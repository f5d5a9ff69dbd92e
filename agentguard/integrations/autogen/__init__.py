"""AutoGen agentchat: single agents and teams."""

from agentguard.integrations import needing_extra

with needing_extra("autogen", "The AutoGen adapter"):
    from agentguard.integrations.autogen.agents import protect

__all__ = ["protect"]
