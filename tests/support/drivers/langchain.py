import asyncio
import uuid

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from openai import DefaultAsyncHttpxClient

from agentguard.integrations.langchain import GuardMiddleware
from drivers import Outcome

MODES = ("sync", "async", "stream", "async stream")
IMPOSSIBLE = {}


def model_at(url, **options):
    # The default client is shared by address, and would outlive the test's event loop.
    own_client = DefaultAsyncHttpxClient(verify=False, headers={"Connection": "close"})
    options = {"max_retries": 0, "stream_usage": True, "http_async_client": own_client} | options
    return ChatOpenAI(model="scripted", base_url=url, api_key="none", **options)


class Agent:
    def __init__(self, guard, url, tools, mode, **options):
        middleware = [GuardMiddleware(guard, **options)] if guard else []
        self.graph = create_agent(
            model_at(url), tools, middleware=middleware, checkpointer=InMemorySaver()
        )
        self.mode, self.streamed = mode, []

    async def ask(self, message, session=None):
        config = {"configurable": {"thread_id": session or uuid.uuid4().hex}}
        return await self._go({"messages": [("user", message)]}, config)

    async def resume(self, outcome, approve):
        return await self._go(Command(resume=approve), outcome.waiting)

    async def _go(self, given, config):
        if self.mode == "sync":
            await asyncio.to_thread(self.graph.invoke, given, config)
        elif self.mode == "async":
            await self.graph.ainvoke(given, config)
        elif self.mode == "stream":
            events = self.graph.stream(given, config, stream_mode="messages")
            await asyncio.to_thread(list, map(self._heard, events))
        else:
            async for event in self.graph.astream(given, config, stream_mode="messages"):
                self._heard(event)
        state = self.graph.get_state(config)
        if state.interrupts:
            return Outcome(waiting=config)
        return Outcome(state.values["messages"][-1].text)

    def _heard(self, event):
        if event[0].type in ("ai", "AIMessageChunk"):
            self.streamed.append(event[0].text)
