"""CrewAI. Its hooks cannot wrap a call and swallow errors, so its models and tools are wrapped."""

from agentguard.integrations import needing_extra

with needing_extra("crewai", "The CrewAI adapter"):
    from agentguard.integrations.crewai.crews import guard_agent, guard_crew

__all__ = ["guard_agent", "guard_crew"]
