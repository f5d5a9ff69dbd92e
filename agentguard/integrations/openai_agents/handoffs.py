"""Handoffs that go round in a circle."""

from typing import Any

from agentguard import Guard, ToolResult
from agentguard.integrations import Adapter, FrameworkReply, FrameworkTool, ToolAttempt

_NO_ARGUMENTS = {"type": "object", "properties": {}}


class Handoffs:
    """Those of one invocation. One that its agent has made before is a call to the tool layer.

    That is how the loop guard sees it. The first is not, or a policy on ``*`` that was written for
    tools would stop every handoff.
    """

    def __init__(self, tools: "HandoffTools") -> None:
        self.tools = tools
        self._made: set[tuple[str, str]] = set()

    async def refusal(
        self, agent_name: str, reply: FrameworkReply, offered: list[Any]
    ) -> ToolResult | None:
        targets = {handoff.tool_name: handoff.agent_name for handoff in offered}
        name = next((call.name for call in reply.tool_calls if call.name in targets), None)
        if name is None:  # of several, the SDK too takes the first
            return None
        if (agent_name, name) not in self._made:
            self._made.add((agent_name, name))
            return None
        result = await self.tools.call(name, f"{agent_name} hands off to {targets[name]}")
        return None if result.ok else result


class HandoffTools:
    def __init__(self, guard: Guard, adapter: Adapter) -> None:
        self._guard, self._adapter = guard, adapter
        self._tools: dict[str, FrameworkTool] = {}

    async def call(self, name: str, outcome: str) -> ToolResult:
        """Without its arguments: a reason that is worded anew each time is no progress."""

        async def hand_off(arguments: dict[str, Any], attempt: ToolAttempt) -> str:
            return outcome

        if name not in self._tools:
            # Only a decorator can say that it is no write, whose repeat would be a duplicate.
            declared = self._guard.tool(lambda: None, name=name, effect="read")
            self._tools[name] = self._adapter.tool(name, _NO_ARGUMENTS, declared)
        return await self._adapter.call_tool(self._tools[name], {}, hand_off)
