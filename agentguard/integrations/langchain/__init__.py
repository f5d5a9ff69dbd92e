"""LangChain 1.x, LangGraph and deepagents."""

from agentguard.integrations import needing_extra

with needing_extra("langchain", "The LangChain adapter"):
    from agentguard.integrations.langchain.graphs import guard_graph
    from agentguard.integrations.langchain.middleware import GuardMiddleware

__all__ = ["GuardMiddleware", "guard_graph"]
