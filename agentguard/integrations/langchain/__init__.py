"""LangChain 1.x, LangGraph and deepagents."""

from agentguard.integrations import needing_framework

with needing_framework(
    "langchain", "The LangChain adapter", "langchain>=1.3.11", "langgraph-prebuilt>=1.1.1"
):
    from agentguard.integrations.langchain import internals
    from agentguard.integrations.langchain.graphs import guard_graph
    from agentguard.integrations.langchain.middleware import GuardMiddleware

internals.check()

__all__ = ["GuardMiddleware", "guard_graph"]
