"""``GuardedRunner``: the SDK's ``Runner``, with a run of the guard's around each of its own."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, TypeVar, Unpack

from agents import Agent, RunConfig, Runner, RunResult, RunResultStreaming, RunState
from agents.items import TResponseInputItem
from agents.run_config import RunOptions

from agentguard import ConfigError, Guard
from agentguard.integrations import Adapter, AdapterOptions, Request
from agentguard.integrations.openai_agents import internals
from agentguard.integrations.openai_agents.agent_proxies import AgentProxies, guarded_config
from agentguard.integrations.openai_agents.invocations import Invocation, unwrapping
from agentguard.integrations.openai_agents.items import users_text, with_users_text

C = TypeVar("C")
Input = str | list[TResponseInputItem] | RunState[C]


class GuardedRunner:
    """Stands in for ``Runner``: ``await GuardedRunner(guard).run(agent, "Where is order 7?")``.

    It guards the agent, those that it hands off to, and those that it uses as tools.
    """

    def __init__(self, guard: Guard, **options: Unpack[AdapterOptions]) -> None:
        internals.check()
        self._adapter = Adapter(guard, **options)
        self._proxies = AgentProxies(self._adapter)
        self._provider = RunConfig().model_provider  # the SDK closes only one that it made

    def guarded(self, agent: Agent[C]) -> Agent[C]:
        """``agent`` as this runner runs it. Give it to ``RunState.from_string``."""
        return self._proxies.agent(agent)

    async def run(
        self, starting_agent: Agent[C], input: Input[C], **options: Unpack[RunOptions[C]]
    ) -> RunResult:
        """As ``Runner.run``, with the same options."""
        with self._invocation(input, options) as (invocation, settings):
            checked = await self._checked(input, is_async=True)
            result = await Runner.run(self.guarded(starting_agent), checked, **settings)
            await self._finish(invocation, result, is_async=True)
        return result

    def run_sync(
        self, starting_agent: Agent[C], input: Input[C], **options: Unpack[RunOptions[C]]
    ) -> RunResult:
        """As ``Runner.run_sync``, with the same options."""
        with self._invocation(input, options) as (invocation, settings):
            checked = Adapter.run_sync(self._checked(input, is_async=False))
            result = Runner.run_sync(self.guarded(starting_agent), checked, **settings)
            Adapter.run_sync(self._finish(invocation, result, is_async=False))
        return result

    async def run_streamed(
        self, starting_agent: Agent[C], input: Input[C], **options: Unpack[RunOptions[C]]
    ) -> RunResultStreaming:
        """Unlike ``Runner.run_streamed`` it is awaited, because input is checked first."""
        request, invocation, settings = self._begin(input, options)
        try:
            with request.visit(), invocation.current():
                checked = await self._checked(input, is_async=True)
                result = Runner.run_streamed(self.guarded(starting_agent), checked, **settings)
        except BaseException as error:
            request.close(error)
            raise
        events = result.stream_events

        def close(loop: "asyncio.Task[Any]") -> None:
            invocation.release()
            request.close(asyncio.CancelledError() if loop.cancelled() else loop.exception())

        async def stream_events() -> AsyncIterator[Any]:
            stream: Any = events()
            with unwrapping():
                async with aclosing(stream):
                    async for event in stream:
                        yield event
            with request.visit():
                await self._finish(invocation, result, is_async=True)

        assert result.run_loop_task is not None
        result.run_loop_task.add_done_callback(close)
        result.stream_events = stream_events  # type: ignore[method-assign]
        return result

    @contextmanager
    def _invocation(self, given: Any, options: Any) -> Iterator[tuple[Invocation, dict[str, Any]]]:
        request, invocation, settings = self._begin(given, options)
        with request, invocation.current():
            try:
                yield invocation, settings
            finally:
                invocation.release()

    def _begin(self, given: Any, options: Any) -> tuple[Request, Invocation, dict[str, Any]]:
        invocation = Invocation(self._adapter)
        config = options.get("run_config") or {}
        if isinstance(config, dict):
            fields: dict[str, Any] = {"model_provider": self._provider, **config}
            config = RunConfig(**fields)
        if isinstance(given, RunState):
            if not self._proxies.owns(internals.current_agent(given)):
                raise ConfigError(
                    "This state's agents would run unguarded. Resume with the GuardedRunner that "
                    "paused, or load it with RunState.from_string(runner.guarded(agent), text)."
                )
            invocation.written = {
                item.call_id: item.arguments for item in given.get_interruptions() if item.call_id
            }
        session = getattr(options.get("session"), "session_id", None)
        request = self._adapter.request(
            session or options.get("conversation_id") or config.group_id
        )
        return request, invocation, options | {"run_config": guarded_config(config)}

    async def _checked(self, given: Any, *, is_async: bool) -> Any:
        if isinstance(given, str):
            return await self._adapter.check_input(given, is_async=is_async)
        if isinstance(given, RunState):
            return given
        checked = list(given)
        for index, item in enumerate(given):
            if (text := users_text(item)) is not None:
                passed = await self._adapter.check_input(text, is_async=is_async)
                checked[index] = item if passed == text else with_users_text(item, passed)
        return checked

    async def _finish(self, invocation: Invocation, result: Any, *, is_async: bool) -> None:
        """An answer may also be a tool's result, or an error handler's."""
        if result.final_output is not None and not invocation.answered:
            invocation.answered = True
            unchecked, result.final_output = result.final_output, None
            result.final_output = await self._adapter.check_output(unchecked, is_async=is_async)
