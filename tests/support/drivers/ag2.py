import asyncio

import ag2
from ag2.config import OpenAIConfig
from ag2.events import HumanInputRequest, ModelMessageChunk
from ag2.stream import MemoryStream
from openai import DefaultAsyncHttpxClient

from agentguard.integrations.ag2 import GuardMiddleware
from drivers import Outcome

MODES = ("async", "stream")
IMPOSSIBLE = {}


def config_at(url, kind=OpenAIConfig, **options):
    client = DefaultAsyncHttpxClient(verify=False, headers={"Connection": "close"})
    return kind(
        model="scripted", base_url=url, api_key="none", max_retries=0, http_client=client, **options
    )


class Agent:
    def __init__(self, guard, url, tools, mode, **options):
        self.agent = ag2.Agent(
            "clerk",
            config=config_at(url, streaming=mode == "stream"),
            tools=tools,
            middleware=[GuardMiddleware(guard, **options)] if guard else [],
        )
        self.sessions, self.streamed = {}, []

    async def ask(self, message, session=None):
        stream = self.sessions.get(session) or self._stream(session)
        asked, answer = asyncio.Future(), asyncio.Future()

        async def human(event: HumanInputRequest) -> str:
            asked.set_result(event)
            return await answer

        turn = asyncio.create_task(self.agent.ask(message, stream=stream, hitl_hook=human))
        await asyncio.wait([turn, asked], return_when=asyncio.FIRST_COMPLETED)
        return Outcome(turn.result().body) if turn.done() else Outcome(waiting=(turn, answer))

    async def resume(self, outcome, approve):
        turn, answer = outcome.waiting
        answer.set_result("y" if approve else "n")
        return Outcome((await turn).body)

    def _stream(self, session):
        async def heard(event: ModelMessageChunk) -> None:
            self.streamed.append(event.content)

        stream = MemoryStream(id=session)
        stream.where(ModelMessageChunk).subscribe(heard)
        if session:
            self.sessions[session] = stream
        return stream
