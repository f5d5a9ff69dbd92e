"""CrewAI. Its hooks cannot wrap a call and swallow errors, so its models and tools are wrapped."""

from agentguard.integrations import needing_framework

with needing_framework("crewai", "The CrewAI adapter", "crewai>=1.15.9"):
    from agentguard.integrations.crewai.crews import guard_agent, guard_crew

__all__ = ["guard_agent", "guard_crew"]
