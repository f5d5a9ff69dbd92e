"""AutoGen has no hooks, so an agent or a team is given a subclass of its own class."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from typing import Any, TypeVar, Unpack

from autogen_agentchat.agents import AssistantAgent, BaseChatAgent, UserProxyAgent
from autogen_agentchat.base import Response, TaskResult
from autogen_agentchat.messages import BaseChatMessage, TextMessage, ToolCallExecutionEvent
from autogen_agentchat.teams import BaseGroupChat
from autogen_core import FunctionCall
from autogen_core.models import ChatCompletionClient, FunctionExecutionResult

from agentguard import ConfigError, Guard
from agentguard.integrations import Adapter, AdapterOptions
from agentguard.integrations.autogen import internals
from agentguard.integrations.autogen.client import GuardedClient
from agentguard.integrations.autogen.internals import AssistantHooks, Execute, Mixin
from agentguard.integrations.autogen.invocations import INVOCATION, Invocation, run_invocation
from agentguard.integrations.autogen.messages import checked_input, checked_output
from agentguard.integrations.autogen.tools import call_tool, result_for

Runner = TypeVar("Runner", bound=BaseChatAgent | BaseGroupChat)
Events = AsyncGenerator[Any, None]


def protect(
    guard: Guard,
    agent: Runner,
    *,
    session_id: str | None = None,
    **options: Unpack[AdapterOptions],
) -> Runner:
    """Guard an agent, or a team with all of its members, in place. Returns it.

    An AutoGen agent holds one conversation, which ``session_id`` names.
    """
    internals.check()
    adapter = Adapter(guard, **options)
    if isinstance(agent, _Runner):
        raise ConfigError(f"{agent.name} is already guarded, by itself or as a part of another")
    _guard_in_place(agent, adapter)
    vars(agent).update(_guard_is_own=True, _guard_session=session_id)
    return agent


def _guard_in_place(runner: Any, adapter: Adapter) -> None:
    if isinstance(runner, _Runner):
        return
    mixin = _mixin_for(runner)
    for member in internals.members_of(runner):
        _guard_in_place(member, adapter)
    client = internals.client_of(runner)
    if mixin is _Assistant or isinstance(client, ChatCompletionClient):
        internals.set_client(runner, GuardedClient(client, answers=mixin is _Assistant))
    runner._guard_adapter = adapter
    internals.mix_in(runner, mixin)


def _mixin_for(runner: Any) -> type:
    if isinstance(runner, BaseChatAgent):
        return _Assistant if isinstance(runner, AssistantAgent) else _Agent
    if not isinstance(runner, BaseGroupChat):
        raise ConfigError(f"Expected an AutoGen agent or team, and got {type(runner).__name__}")
    if not internals.owns_runtime(runner):
        raise ConfigError(f"A run cannot follow {runner.name} into a runtime of your own")
    if internals.has_handed_out_client(runner):
        raise ConfigError(f"Guard {runner.name} before it is first run, reset, saved or loaded")
    return _Team


class _Runner(Mixin):  # type: ignore[misc]
    _guard_adapter: Adapter
    _guard_session: str | None = None
    _guard_is_own = False

    def run_stream(self, *, task: Any = None, **options: Any) -> Events:
        run_stream = super().run_stream

        async def start(invocation: Invocation) -> Events:
            async with aclosing(
                run_stream(task=await _checked(invocation, task), **options)
            ) as events:
                async for event in events:
                    if isinstance(event, TaskResult):
                        invocation.raise_if_failed()
                    yield event

        return self._guard_invocation(start)

    def _guard_invocation(self, start: Callable[[Invocation], Events]) -> Events:
        """An agent that was guarded only as a member takes the adapter of whoever runs it now."""
        outer = None if self._guard_is_own else INVOCATION.get()
        adapter = self._guard_adapter if outer is None or outer.is_over else outer.adapter
        return run_invocation(adapter, self._guard_session, start)


class _Team(_Runner):
    """Its ``run`` goes through ``run_stream``."""

    async def reset(self) -> None:
        """AutoGen would go on waiting for a member that failed, and cut every later run short."""
        await super().reset()
        await internals.forget_speakers(self)


class _Agent(_Runner):
    async def run(self, *, task: Any = None, **options: Any) -> Any:
        run = super().run

        async def start(invocation: Invocation) -> Events:
            yield await run(task=await _checked(invocation, task), **options)

        return await _last(self._guard_invocation(start))

    async def on_messages(self, messages: Any, cancellation_token: Any) -> Any:
        on_messages = super().on_messages

        async def start(invocation: Invocation) -> Events:
            invocation.answering_agent = self
            response = await on_messages(await _checked(invocation, messages), cancellation_token)
            yield await self._guard_response(invocation, response)

        return await _last(self._guard_invocation(start))

    def on_messages_stream(self, messages: Any, cancellation_token: Any) -> Events:
        on_messages_stream = super().on_messages_stream

        async def start(invocation: Invocation) -> Events:
            invocation.answering_agent = self
            stream = on_messages_stream(await _checked(invocation, messages), cancellation_token)
            async with aclosing(stream) as events:
                async for event in events:
                    if isinstance(event, ToolCallExecutionEvent):
                        # By now every call in the history has its result.
                        invocation.raise_if_failed()
                    if isinstance(event, Response):
                        event = await self._guard_response(invocation, event)
                    yield event

        return _to_the_end(self._guard_invocation(start))

    async def _guard_response(self, invocation: Invocation, response: Response) -> Response:
        """Either of the two methods above may call the other, and only the outer one checks."""
        message = response.chat_message
        if (
            invocation.is_inner
            and invocation.outer is not None
            and invocation.outer.answering_agent is self
        ):
            return response
        if isinstance(self, UserProxyAgent):
            invocation.users.add(message.source)
            message = await checked_input(invocation.adapter, message)
        elif not (isinstance(self, AssistantAgent) and isinstance(message, TextMessage)):
            message = await checked_output(
                invocation.adapter, message, is_answer=invocation.faces_user
            )
        return Response(chat_message=message, inner_messages=response.inner_messages)


class _Assistant(_Agent, AssistantHooks):
    @classmethod
    async def _guard_tool_call(
        cls, call: FunctionCall, workbenches: Any, handoff_tools: Any, execute: Execute
    ) -> FunctionExecutionResult:
        invocation = Invocation.current()

        def guard_in_place(runner: Any) -> None:
            _guard_in_place(runner, invocation.adapter)

        task = asyncio.create_task(
            call_tool(invocation.adapter, call, workbenches, handoff_tools, execute, guard_in_place)
        )
        invocation.tool_tasks.add(task)
        task.add_done_callback(invocation.tool_tasks.discard)
        try:
            return await task
        except (Exception, asyncio.CancelledError) as error:  # raised here, it would hang the agent
            invocation.fail(error)
            return result_for(call, "Error: the run was stopped.", is_error=True)


async def _checked(invocation: Invocation, task: Any) -> Any:
    if task is None or invocation.is_inner:
        return task
    if isinstance(task, str):
        return await invocation.adapter.check_input(task)
    if invocation.outer is None:
        given = task if isinstance(task, Sequence) else [task]
        invocation.users.update(each.source for each in given if isinstance(each, BaseChatMessage))
    if isinstance(task, BaseChatMessage):
        return await checked_input(invocation.adapter, task)
    if not isinstance(task, Sequence):
        return task
    return [
        await checked_input(invocation.adapter, message)
        if invocation.outer is None or message.source in invocation.users
        else message
        for message in task
    ]


async def _last(events: Events) -> Any:
    return [event async for event in events][-1]


async def _to_the_end(events: Events) -> Events:
    """Callers stop reading at the response, so the run is closed before they get it."""
    response = None
    async with aclosing(events):
        async for event in events:
            if isinstance(event, Response):
                response = event
            else:
                yield event
    if response is not None:
        yield response
