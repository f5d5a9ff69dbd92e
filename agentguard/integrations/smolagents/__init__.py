"""smolagents. Its callbacks come after a step, so an agent's model and methods are wrapped."""

from agentguard.integrations import needing_extra

with needing_extra("smolagents", "The smolagents adapter"):
    from agentguard.integrations.smolagents.agents import guard_agent

__all__ = ["guard_agent"]
