import asyncio

import pydantic_ai
from openai import AsyncOpenAI, DefaultAsyncHttpxClient
from pydantic_ai import DeferredToolRequests, DeferredToolResults
from pydantic_ai.messages import PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from agentguard.integrations.pydantic_ai import GuardCapability
from drivers import Outcome

MODES = ("sync", "async", "stream", "responses stream")
IMPOSSIBLE = {}


def model_at(url, responses=False):
    # A connection that is kept would outlive its event loop.
    http = DefaultAsyncHttpxClient(verify=False, headers={"Connection": "close"})
    client = AsyncOpenAI(base_url=url, api_key="none", max_retries=0, http_client=http)
    kind = OpenAIResponsesModel if responses else OpenAIChatModel
    return kind("scripted", provider=OpenAIProvider(openai_client=client))


class Agent:
    def __init__(self, guard, url, tools, mode, **options):
        self.agent = pydantic_ai.Agent(
            model_at(url, "responses" in mode),
            tools=tools,
            output_type=[str, DeferredToolRequests],
            capabilities=[GuardCapability(guard, **options)] if guard else [],
        )
        self.mode, self.streamed, self._histories = mode, [], {}

    async def ask(self, message, session=None):
        return await self._go(session, user_prompt=message)

    async def resume(self, outcome, approve):
        session, requests = outcome.waiting
        answers = {call.tool_call_id: approve for call in requests.approvals}
        return await self._go(session, deferred_tool_results=DeferredToolResults(approvals=answers))

    async def _go(self, session, **given):
        given |= {"conversation_id": session, "message_history": self._histories.get(session)}
        if self.mode == "sync":
            result = await asyncio.to_thread(self._run_sync, given)
        else:
            listener = self._listen if "stream" in self.mode else None
            result = await self.agent.run(**given, event_stream_handler=listener)
        if session is not None:
            self._histories[session] = result.all_messages()
        if isinstance(result.output, DeferredToolRequests):
            return Outcome(waiting=(session, result.output))
        return Outcome(result.output)

    def _run_sync(self, given):
        with asyncio.Runner() as loop:  # Pydantic AI would leave the thread's loop open
            loop.get_loop()
            return self.agent.run_sync(**given)

    async def _listen(self, ctx, events):
        async for event in events:
            if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                self.streamed.append(event.part.content)
            elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                self.streamed.append(event.delta.content_delta)
