import warnings

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.messages import ModelClientStreamingChunkEvent
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient
from openai import DefaultAsyncHttpxClient

from agentguard.integrations.autogen import protect
from drivers import Outcome

MODES = ("async", "stream", "team", "team stream")
IMPOSSIBLE = {"approval": "AutoGen cannot pause at a tool call, so the model must make it again"}

ABLE = ("function_calling", "json_output", "structured_output", "vision")


def model_at(url, **options):
    warnings.filterwarnings("ignore", "Finish reason mismatch")  # blamed on the client's caller
    return OpenAIChatCompletionClient(
        model="scripted",
        base_url=url,
        api_key="none",
        max_retries=0,
        model_info={"family": "unknown", **dict.fromkeys(ABLE, True)},
        http_client=DefaultAsyncHttpxClient(verify=False, headers={"Connection": "close"}),
        **options,
    )


class Agent:
    def __init__(self, guard, url, tools, mode, **options):
        self.guard, self.tools, self.mode, self.options = guard, tools, mode, options
        usage = {"stream_options": {"include_usage": True}} if "stream" in mode else {}
        self.model, self.sessions, self.streamed = model_at(url, **usage), {}, []

    async def ask(self, message, session=None):
        runner = self.sessions.get(session) or self._build(session)
        if "stream" not in self.mode:
            return Outcome((await runner.run(task=message)).messages[-1].content)
        async for event in runner.run_stream(task=message):
            if isinstance(event, ModelClientStreamingChunkEvent):
                self.streamed.append(event.content)
        return Outcome(event.messages[-1].content)

    def _build(self, session):
        runner = AssistantAgent(
            "clerk",
            self.model,
            tools=self.tools,
            max_tool_iterations=50,
            model_client_stream="stream" in self.mode,
        )
        if "team" in self.mode:
            runner = RoundRobinGroupChat([runner], max_turns=1)
        if self.guard:
            protect(self.guard, runner, session_id=session, **self.options)
        if session:
            self.sessions[session] = runner
        return runner
