"""Crews and agents: a run for each kickoff, with its input and its answers checked."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeVar, Unpack

from crewai import Agent, Crew
from crewai.utilities.agent_utils import is_inside_event_loop

from agentguard import ConfigError, Guard
from agentguard.integrations import Adapter, AdapterOptions
from agentguard.integrations.crewai import internals
from agentguard.integrations.crewai.internals import (
    AgentHooks,
    CrewHooks,
    adapter_of,
    adapter_or_none,
    mix_in,
)
from agentguard.integrations.crewai.kickoffs import Kickoff, in_kickoff, new_kickoff
from agentguard.integrations.crewai.models import guarded_model
from agentguard.integrations.crewai.tools import guard_tools, reporting_unknown_tools

A = TypeVar("A", bound=Agent)
C = TypeVar("C", bound=Crew)


def guard_crew(guard: Guard, crew: C, **options: Unpack[AdapterOptions]) -> C:
    """Guard ``crew``, its agents and its manager, in place. The crew is returned."""
    if not isinstance(crew, Crew):
        raise ConfigError(f"guard_crew's crew must be a Crew, not {type(crew).__name__}")
    internals.check()
    _guard_members(mix_in(crew, GuardedCrew, Adapter(guard, **options)))
    return crew


def guard_agent(guard: Guard, agent: A, **options: Unpack[AdapterOptions]) -> A:
    """Guard an agent that is kicked off by itself, in place. The agent is returned."""
    internals.check()
    _guard_agent(agent, Adapter(guard, **options))
    return agent


class GuardedCrew(CrewHooks):
    __slots__ = ()

    def kickoff(
        self, inputs: Any = None, input_files: Any = None, from_checkpoint: Any = None
    ) -> Any:
        if self.stream and not _restores(from_checkpoint):  # it comes back here to do the work
            return super().kickoff(inputs, input_files, from_checkpoint)
        with _guarded_kickoff(self, from_checkpoint) as kickoff:
            _guard_members(self)
            inputs = Adapter.run_sync(_checked(kickoff, inputs, is_async=False))
            return super().kickoff(inputs, input_files, from_checkpoint)

    async def akickoff(
        self, inputs: Any = None, input_files: Any = None, from_checkpoint: Any = None
    ) -> Any:
        if self.stream and not _restores(from_checkpoint):
            return await super().akickoff(inputs, input_files, from_checkpoint)
        with _guarded_kickoff(self, from_checkpoint) as kickoff:
            _guard_members(self)
            inputs = await _checked(kickoff, inputs, is_async=True)
            return await super().akickoff(inputs, input_files, from_checkpoint)

    def copy(self) -> Any:  # type: ignore[override]
        return mix_in(super().copy(), GuardedCrew, adapter_of(self))

    def _guard_members(self) -> None:
        _guard_members(self)


class GuardedAgent(AgentHooks):
    __slots__ = ()

    def kickoff(
        self,
        messages: Any,
        response_format: Any = None,
        input_files: Any = None,
        from_checkpoint: Any = None,
        *more: Any,
        **options: Any,
    ) -> Any:
        rest = response_format, input_files, from_checkpoint, *more
        if is_inside_event_loop():
            return self.kickoff_async(messages, *rest, **options)
        with _guarded_kickoff(self, from_checkpoint) as kickoff:
            return super().kickoff(
                Adapter.run_sync(_checked_messages(kickoff, messages, is_async=False)),
                *rest,
                **options,
            )

    async def kickoff_async(
        self,
        messages: Any,
        response_format: Any = None,
        input_files: Any = None,
        from_checkpoint: Any = None,
        *more: Any,
        **options: Any,
    ) -> Any:
        rest = response_format, input_files, from_checkpoint, *more
        with _guarded_kickoff(self, from_checkpoint) as kickoff:
            checked = await _checked_messages(kickoff, messages, is_async=True)
            return await super().kickoff_async(checked, *rest, **options)

    def execute_task(self, task: Any, context: Any = None, tools: Any = None) -> Any:
        with _guarded_kickoff(self) as kickoff:
            Adapter.run_sync(_check_task(kickoff, task, is_async=False))
            return super().execute_task(task, context, tools)

    async def aexecute_task(self, task: Any, context: Any = None, tools: Any = None) -> Any:
        with _guarded_kickoff(self) as kickoff:
            await _check_task(kickoff, task, is_async=True)
            return await super().aexecute_task(task, context, tools)

    def copy(self) -> Self:  # type: ignore[override]
        return mix_in(super().copy(), GuardedAgent, adapter_of(self))

    def create_agent_executor(self, tools: Any = None, task: Any = None) -> None:
        super().create_agent_executor(tools, task)
        if adapter_or_none(self):  # a copy makes one while it is being built
            self._guard_executor(self.agent_executor)

    def _guard_executor(self, executor: Any) -> None:
        adapter = adapter_of(self)
        executor.llm = self.llm = guarded_model(self.llm, adapter)
        guard_tools(executor, adapter)

    def _guard_failure(self, handle: Callable[[], None]) -> None:
        with in_kickoff(adapter_of(self)):  # which raises the guard's own error, if it had one
            handle()

    def _guard_answer(self, value: Any) -> Any:
        with in_kickoff(adapter_of(self)) as kickoff:
            kickoff.adapter.raise_if_ended()
            if not kickoff.is_delegated:
                value = Adapter.run_sync(kickoff.adapter.check_output(value, is_async=False))
            kickoff.end_reply(None if kickoff.is_delegated else value)
            return value


def _guard_members(crew: Crew) -> None:
    for agent in (*crew.agents, crew.manager_agent, *(task.agent for task in crew.tasks)):
        if agent is not None:
            _guard_agent(agent, adapter_of(crew))


def _guard_agent(agent: Any, adapter: Adapter) -> None:
    if not isinstance(agent, Agent):
        given = type(agent).__name__
        raise ConfigError(f"An agent under the guard must be a crewai.Agent, not {given}")
    if adapter_or_none(agent) not in (None, adapter):
        raise ConfigError(
            f"The agent {agent.role!r} has a guard already. Give each crew its own agents."
        )
    mix_in(agent, GuardedAgent, adapter).llm = guarded_model(agent.llm, adapter)


def _restores(checkpoint: Any) -> bool:
    return checkpoint is not None and checkpoint.restore_from is not None


@contextmanager
def _guarded_kickoff(owner: Any, checkpoint: Any = None) -> Iterator[Kickoff]:
    if _restores(checkpoint):
        raise ConfigError(
            "What is restored from a checkpoint has no guard. Restore it with from_checkpoint(), "
            "guard that, and kick it off."
        )
    with new_kickoff(adapter_of(owner)) as kickoff, reporting_unknown_tools():
        yield kickoff


async def _checked(kickoff: Kickoff, given: Any, *, is_async: bool) -> Any:
    """Each text in ``given``. An input that is left empty is not a blank request."""
    if isinstance(given, dict):
        return {
            key: await _checked(kickoff, each, is_async=is_async) for key, each in given.items()
        }
    if isinstance(given, list):
        return [await _checked(kickoff, each, is_async=is_async) for each in given]
    if not (isinstance(given, str) and given.strip()):
        return given
    kickoff.has_input = True
    return await kickoff.adapter.check_input(given, is_async=is_async)


async def _checked_messages(kickoff: Kickoff, messages: Any, *, is_async: bool) -> Any:
    async def checked(content: Any) -> Any:
        if isinstance(content, list):
            return [
                block | {"text": await checked(block["text"])} if "text" in block else block
                for block in content
            ]
        return await kickoff.adapter.check_input(content, is_async=is_async)

    if isinstance(messages, str):
        return await checked(messages)
    return [
        each | {"content": await checked(each["content"])}
        if each.get("role") == "user" and each.get("content")
        else each
        for each in messages
    ]


async def _check_task(kickoff: Kickoff, task: Any, *, is_async: bool) -> None:
    """Where a kickoff has no inputs, the user's words can only be in the task."""
    if not kickoff.has_input:
        task.description = await _checked(kickoff, task.description, is_async=is_async)
