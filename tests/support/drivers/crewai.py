import asyncio
from contextlib import nullcontext

import crewai
from crewai.tools import tool
from crewai.types.streaming import StreamChunkType

import agentguard as ag
from agentguard.integrations.crewai import guard_agent, guard_crew
from drivers import Outcome

MODES = ("sync", "async", "stream", "async stream", "agent")
IMPOSSIBLE = {"approval": "A crew cannot pause at a tool call, so the model is told to wait"}


def model_at(url, **options):
    return crewai.LLM("openai/scripted", base_url=url, api_key="none", max_retries=0, **options)


def clerk(url, tools=(), **options):
    tools = [each if isinstance(each, crewai.tools.BaseTool) else tool(each) for each in tools]
    options = {"role": "Clerk", "llm": model_at(url)} | options
    return crewai.Agent(goal="Help", backstory="You work in a shop.", tools=tools, **options)


def crew_of(agent, *others, task=None, **options):
    job = crewai.Task(
        description="{question}", expected_output="A reply", agent=agent, **task or {}
    )
    return crewai.Crew(agents=[agent, *others], tasks=[job], **options)


class Agent:
    def __init__(self, guard, url, tools, mode, **options):
        self.guard, self.mode, self.streamed = guard, mode, []
        if mode == "agent":
            self.original = clerk(url, tools)
        else:
            self.original = crew_of(clerk(url, tools), stream="stream" in mode)
        if guard:
            (guard_agent if mode == "agent" else guard_crew)(guard, self.original, **options)

    async def ask(self, message, session=None):
        # A crew serves one request at a time, so each gets a copy, as in kickoff_for_each.
        crew, inputs = self.original.copy(), {"question": message}
        opens = self.guard and session and ag.current_run() is None
        with self.guard.run(session) if opens else nullcontext():
            if self.mode == "agent":
                output = await crew.kickoff_async(message)
            elif "async" in self.mode:
                output = await crew.akickoff(inputs)
            else:
                output = await asyncio.to_thread(crew.kickoff, inputs)
            if self.mode == "stream":
                await asyncio.to_thread(list, map(self._heard, output))
            elif self.mode == "async stream":
                async for chunk in output:
                    self._heard(chunk)
        return Outcome((output.result if "stream" in self.mode else output).raw)

    def _heard(self, chunk):
        if chunk.chunk_type is StreamChunkType.TEXT:
            self.streamed.append(chunk.content)
