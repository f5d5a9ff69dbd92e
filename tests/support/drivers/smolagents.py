import asyncio
import json

import openai
import smolagents

from agentguard.integrations.smolagents import guard_agent
from agentguard.testing import Fault, Say, ScriptedServer
from drivers import Outcome

MODES = ("tools", "tools stream", "code", "code stream")
IMPOSSIBLE = {"approval": "smolagents cannot pause at a tool call, so the model is told to wait"}
IMPOSSIBLE_IN = {
    mode: {"broken JSON": "A CodeAgent's model writes Python"} for mode in ("code", "code stream")
}

HTTP = openai.DefaultHttpxClient(headers={"Connection": "close"})  # one is slow to make


def model_at(url):
    options = {"max_retries": 0, "http_client": HTTP}
    return smolagents.OpenAIModel("scripted", url, "none", client_kwargs=options, retry=False)


def clerk(kind, url, tools=(), **options):
    tools = [each if isinstance(each, smolagents.Tool) else as_tool(each) for each in tools]
    return kind(tools, model_at(url), verbosity_level=smolagents.LogLevel.OFF, **options)


def as_tool(function):
    if "Args:" not in function.__doc__:  # smolagents insists
        function.__doc__ += "\n\nArgs:\n    order_id: The order's number."
    return smolagents.tool(function)


class Agent:
    """The scenarios' model answers in text and calls tools by JSON. Here a second scripted model
    says each of its lines as smolagents wants it: by ``final_answer``, and in Python."""

    def __init__(self, guard, url, tools, mode, **options):
        self.guard, self.tools, self.mode, self.options = guard, tools, mode, options
        self.script = openai.OpenAI(base_url=url, api_key="none", max_retries=0, http_client=HTTP)
        self.tags = ("```python", "```") if "stream" in mode else ("<code>", "</code>")
        self.sessions, self.streamed = {}, []

    async def ask(self, message, session=None):
        return Outcome(await asyncio.to_thread(self._ask, message, session))

    def _ask(self, message, session):
        with ScriptedServer(self._next_line) as server:
            agent = self.sessions.get(session) or self._build(server.url, session)
            agent.model = model_at(server.url)
            if "stream" not in self.mode:
                return agent.run(message, reset=False)
            for event in agent.run(message, stream=True, reset=False):
                if isinstance(event, smolagents.ChatMessageStreamDelta):
                    self.streamed.append(event.content or "")
                    self.streamed += [call.function.arguments for call in event.tool_calls or ()]
        self.streamed.append(event.output)
        return event.output

    def _build(self, url, session):
        options = {"stream_outputs": "stream" in self.mode}
        if "code" in self.mode:
            agent = clerk(
                smolagents.CodeAgent, url, self.tools, code_block_tags=self.tags, **options
            )
        else:
            agent = clerk(smolagents.ToolCallingAgent, url, self.tools, **options)
        if self.guard:
            guard_agent(self.guard, agent, session_id=session, **self.options)
        if session:
            self.sessions[session] = agent
        return agent

    def _next_line(self, request):
        whole = {key: value for key, value in request.items() if not key.startswith("stream")}
        try:
            response = self.script.chat.completions.create(**whole)
        except openai.APIStatusError as error:
            return Fault(error.status_code)
        choice, usage = response.choices[0], response.usage
        text = choice.message.content or ""
        calls = [(c.function.name, c.function.arguments) for c in choice.message.tool_calls or ()]
        if not calls and "<tool_call>" not in text:
            text, calls = "", [("final_answer", json.dumps({"answer": text}, ensure_ascii=False))]
        if calls and "code" in self.mode:
            code = "\n".join(_as_code(name, json.loads(arguments)) for name, arguments in calls)
            text, calls = f"{text}{self.tags[0]}\n{code}\n{self.tags[1]}", []
        return Say(
            text or None,
            calls=calls,
            truncated=choice.finish_reason == "length",
            usage=(usage.prompt_tokens, usage.completion_tokens),
        )


def _as_code(name, arguments):
    call = f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"
    return call if name == "final_answer" else f"print({call})"
