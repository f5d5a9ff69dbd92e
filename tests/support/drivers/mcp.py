"""MCP has no model loop. This is a small one, with decorators for the other layers."""

import functools
import json
from contextlib import asynccontextmanager, nullcontext

from mcp import Client, MCPError, types
from mcp.server.mcpserver import MCPServer
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

import agentguard as ag
from agentguard.integrations.mcp import guard_client, guard_server
from drivers import Outcome

MODES = ("client", "server")
IMPOSSIBLE = {}


def remote(guard, tool):
    """As another program's: a client sets its options by policy, and its outages are HTTP's."""
    if site := getattr(tool, "__agentguard_tool__", None):
        guard.tool_policy(site.name, **site.own_options)
        tool = site.function

    @functools.wraps(tool)
    def served(**arguments):
        try:
            return tool(**arguments)
        except ConnectionError:
            # What the SDK makes of a 503. test_mcp.py has real ones.
            raise MCPError(types.INTERNAL_ERROR, "Server returned an error response") from None

    return served


class Agent:
    def __init__(self, guard, url, tools, mode, input_checks=(), output_checks=(), **options):
        self.guard, self.url, self.mode, self.streamed = guard, url, mode, []
        self.server = MCPServer("shop", log_level="CRITICAL")
        for tool in tools:
            self.server.add_tool(remote(guard, tool) if mode == "client" else tool)
        if guard:
            self._heard = guard.input(checks=input_checks)(self._heard)
            self._think = guard.decision(**options)(self._think)
            self._answer = guard.output(checks=output_checks)(self._answer)
        if guard and mode == "server":
            guard_server(guard, self.server)

    async def ask(self, message, session=None):
        async with self._connected(session) as client:
            return await self._loop(client, [{"role": "user", "content": self._heard(message)}], [])

    async def resume(self, outcome, approve):
        messages, calls, requests = outcome.waiting
        (self.guard.approve if approve else self.guard.deny)(*requests, by="ops")
        async with self._connected(None) as client:
            return await self._loop(client, messages, calls)

    async def _loop(self, client, messages, calls):
        tools = [
            {"type": "function", "function": {"name": t.name, "parameters": t.input_schema}}
            for t in (await client.list_tools()).tools
        ]
        while True:
            waiting = {}
            for call in calls:
                arguments = json.loads(call.function.arguments)
                result = await client.call_tool(call.function.name, arguments)
                if request := (result.meta or {}).get("agentguard/approval"):
                    waiting[request] = call
                else:
                    text = result.content[0].text
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": text})
            if waiting:
                return Outcome(waiting=(messages, list(waiting.values()), list(waiting)))
            reply = (await self._think(messages, tools)).choices[0].message
            if not (calls := reply.tool_calls):
                return Outcome(self._answer(reply.content))
            messages.append(reply.model_dump(exclude_none=True))

    @asynccontextmanager
    async def _connected(self, session):
        client = Client(self.server)
        if self.guard and self.mode == "client":
            guard_client(self.guard, client)
        failure = None
        async with client:
            try:
                opens = self.guard and ag.current_run() is None
                with self.guard.run(session) if opens else nullcontext():
                    yield client
            except Exception as error:  # the client's task group would wrap it
                failure = error
        if failure:
            raise failure

    def _heard(self, message: str) -> str:
        return message

    async def _think(self, messages, tools):
        http = DefaultAsyncHttpxClient(verify=False)
        async with AsyncOpenAI(
            base_url=self.url, api_key="none", max_retries=0, http_client=http
        ) as model:
            return await model.chat.completions.create(
                model="scripted", messages=messages, tools=tools
            )

    def _answer(self, text: str) -> str:
        return text
