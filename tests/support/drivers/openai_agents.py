import asyncio

import agents
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from agentguard.integrations.openai_agents import GuardedRunner
from drivers import Outcome

MODES = ("sync", "async", "stream", "chat", "chat stream")
IMPOSSIBLE = {}


def client_at(url):
    # A connection that is kept would outlive its event loop.
    http = DefaultAsyncHttpxClient(verify=False, headers={"Connection": "close"})
    return AsyncOpenAI(base_url=url, api_key="none", max_retries=0, http_client=http)


def model_at(url, chat=False):
    kind = agents.OpenAIChatCompletionsModel if chat else agents.OpenAIResponsesModel
    return kind("scripted", client_at(url))


class Agent:
    def __init__(self, guard, url, tools, mode, **options):
        self.agent = agents.Agent(
            "shop",
            model=model_at(url, "chat" in mode),
            model_settings=agents.ModelSettings(include_usage=True),
            tools=[agents.function_tool(tool) for tool in tools],
        )
        self.runner = GuardedRunner(guard, **options) if guard else agents.Runner
        self.mode, self.streamed, self._sessions = mode, [], {}

    async def ask(self, message, session=None):
        if session is not None and session not in self._sessions:
            self._sessions[session] = agents.SQLiteSession(session)
        return await self._go(message, self._sessions.get(session))

    async def resume(self, outcome, approve):
        result, session = outcome.waiting
        state = result.to_state()
        for item in result.interruptions:
            (state.approve if approve else state.reject)(item)
        return await self._go(state, session)

    async def _go(self, given, session):
        options = {"session": session, "max_turns": 30}
        if self.mode == "sync":
            result = await asyncio.to_thread(self._run_sync, given, options)
        elif "stream" in self.mode:
            result = self.runner.run_streamed(self.agent, given, **options)
            result = await result if asyncio.iscoroutine(result) else result
            async for event in result.stream_events():
                if event.type == "raw_response_event" and event.data.type.endswith("text.delta"):
                    self.streamed.append(event.data.delta)
        else:
            result = await self.runner.run(self.agent, given, **options)
        if result.interruptions:
            return Outcome(waiting=(result, session))
        return Outcome(result.final_output)

    def _run_sync(self, given, options):
        with asyncio.Runner() as loop:  # the SDK would leave the thread's loop open
            loop.get_loop()
            return self.runner.run_sync(self.agent, given, **options)
