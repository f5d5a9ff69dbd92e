"""Pydantic AI's hooks, each handed to one of the guard's layers."""

import copy
from dataclasses import replace
from typing import Any, Self, Unpack

from pydantic_ai import AgentRunResult, RunContext, UserPromptNode
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart, UserPromptPart
from pydantic_ai.models import Model
from pydantic_ai.tools import ToolDefinition

from agentguard import ConfigError, Guard
from agentguard.integrations import Adapter, AdapterOptions
from agentguard.integrations.pydantic_ai import internals
from agentguard.integrations.pydantic_ai.messages import users_text, with_users_text
from agentguard.integrations.pydantic_ai.models import GuardedModel
from agentguard.integrations.pydantic_ai.tools import ToolCalls


class GuardCapability(AbstractCapability[Any]):
    """Guards an agent: ``Agent(model, tools=tools, capabilities=[GuardCapability(guard)])``."""

    __eq__ = object.__eq__  # the base class compares only its own fields

    def __init__(self, guard: Guard, **options: Unpack[AdapterOptions]) -> None:
        internals.check()
        self._guard, self._adapter = guard, Adapter(guard, **options)
        self._begin()

    def _begin(self) -> None:
        self._tools, self._has_asked = ToolCalls(self._adapter), False
        self._checked_prompt: Any = None
        self._allows_none = False
        self._judged: tuple[Any, Any] | None = None
        """The latest output and the verdict on it. A stream offers the same one several times."""

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        own = copy.copy(self)
        own._begin()
        return own

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> AgentRunResult[Any]:
        guards = [c._guard for c in ctx.capabilities.values() if isinstance(c, GuardCapability)]
        if guards.count(self._guard) > 1:
            raise ConfigError(
                "This guard is among the capabilities twice, and would count each call twice. "
                "Give it to the agent or to the run, not to both."
            )
        with self._adapter.request(ctx.conversation_id):
            result: AgentRunResult[Any] = await handler()
        return result

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        self._allows_none = internals.allows_none(ctx)
        if isinstance(node, UserPromptNode) and node.user_prompt is not None:
            node.user_prompt = await self._checked(node.user_prompt)
            self._checked_prompt = node.user_prompt
        return node

    async def process_history(
        self, ctx: RunContext[Any], messages: list[ModelMessage]
    ) -> list[ModelMessage]:
        start = len(messages)
        while start and not isinstance(messages[start - 1], ModelResponse):
            start -= 1
        last: Any = messages[start - 1] if start else ModelResponse([])
        is_first, self._has_asked = not self._has_asked, True
        for index in range(start, len(messages)):
            message: Any = messages[index]
            parts = [await self._tools.reworded(ctx, p, last.tool_calls) for p in message.parts]
            if is_first:  # a prompt may come in the history, as it does from a UI adapter
                parts = [await self._checked_part(part) for part in parts]
            if any(new is not old for new, old in zip(parts, message.parts, strict=True)):
                messages[index] = replace(message, parts=parts)
        return messages

    def get_wrapper_model(self, model: Model) -> Model:
        return GuardedModel(model, self._adapter, self._note_answer, lambda: self._allows_none)

    async def wrap_tool_validate(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: Any,
    ) -> Any:
        runs = ctx.tool_call_approved or not tool_def.defer
        return await self._tools.validate(call, args, handler, runs=runs)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: Any,
    ) -> Any:
        return await self._tools.call(ctx, call, tool_def, args, handler)

    async def after_output_process(
        self, ctx: RunContext[Any], *, output_context: Any, output: Any
    ) -> Any:
        """For an output that is not the model's text as ``GuardedModel`` judged it."""
        if ctx.partial_output and (isinstance(output, str) or not self._adapter.output_checks):
            return output
        if output is None:
            return None
        if self._judged is None or not _is_equal(self._judged[0], output):
            self._judged = output, await self._adapter.check_output(output)
        return self._judged[1]

    def _note_answer(self, text: str) -> None:
        self._judged = text, text

    async def _checked_part(self, part: Any) -> Any:
        if not isinstance(part, UserPromptPart) or part.content == self._checked_prompt:
            return part
        checked = await self._checked(part.content)
        return part if checked is part.content else replace(part, content=checked)

    async def _checked(self, content: Any) -> Any:
        if (text := users_text(content)) is None:
            return content
        checked = await self._adapter.check_input(text)
        return content if checked == text else with_users_text(content, checked)


def _is_equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except Exception:  # an array has no single truth
        return False
