"""smolagents. Its callbacks come after a step, so an agent's model and methods are wrapped."""

from agentguard.integrations import needing_framework

with needing_framework("smolagents", "The smolagents adapter", "smolagents>=1.23"):
    from agentguard.integrations.smolagents.agents import guard_agent

__all__ = ["guard_agent"]
