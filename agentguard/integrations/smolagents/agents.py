"""The way in: one run for each invocation, with its input checked."""

from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial, wraps
from typing import Any, TypeVar, Unpack

from smolagents import CodeAgent, ToolCallingAgent

from agentguard import ConfigError, Guard
from agentguard.integrations import Adapter, AdapterOptions, Request
from agentguard.integrations.smolagents.answers import Answers
from agentguard.integrations.smolagents.errors import unloading
from agentguard.integrations.smolagents.internals import require_known_version
from agentguard.integrations.smolagents.models import GuardedModel
from agentguard.integrations.smolagents.tools import GuardedExecutor, described, execute_tool_call

A = TypeVar("A", bound=ToolCallingAgent | CodeAgent)


def guard_agent(
    guard: Guard, agent: A, *, session_id: str | None = None, **options: Unpack[AdapterOptions]
) -> A:
    """Guard ``agent`` and the agents that it manages, in place. The agent is returned.

    An agent holds one conversation, which ``session_id`` names.
    """
    require_known_version()
    adapter = Adapter(guard, **options)
    if _hooks_of(agent) is not None:
        raise ConfigError("This agent is already guarded, by itself or as a managed agent")
    Hooks(guard, adapter, agent, session_id, is_managed=False)
    return agent


class Hooks:
    """Stands between one agent and its caller, its model and its tools."""

    def __init__(
        self, guard: Guard, adapter: Adapter, agent: Any, session_id: str | None, is_managed: bool
    ) -> None:
        if not isinstance(agent, ToolCallingAgent | CodeAgent):
            given = type(agent).__name__
            raise ConfigError(f"The guard takes a ToolCallingAgent or a CodeAgent, not {given}")
        self.guard, self.adapter, self.agent, self.session_id = guard, adapter, agent, session_id
        self.answers = Answers(adapter, is_managed)
        self.guard_parts()
        self.wrap("run", self.run)
        self.wrap("step", self.step)
        self.wrap("provide_final_answer", self.answers.after_last_step)
        if isinstance(agent, ToolCallingAgent):
            self.wrap("execute_tool_call", partial(execute_tool_call, adapter, self.answers, agent))
        vars(agent)["_agentguard_hooks"] = self

    def wrap(self, name: str, hook: Callable[..., Any]) -> None:
        """On this agent alone. The hook is given the agent's own method first."""
        method = getattr(self.agent, name)
        setattr(self.agent, name, wraps(method)(partial(hook, method)))

    def guard_parts(self) -> None:
        """Before each run too, since the application may have put new ones in."""
        adapter, agent = self.adapter, self.agent
        if isinstance(agent, CodeAgent) and not isinstance(agent.python_executor, GuardedExecutor):
            agent.python_executor = GuardedExecutor(adapter, self.answers, agent.python_executor)
            agent.python_executor.send_tools(agent.tools | agent.managed_agents)
        for name, tool in agent.tools.items():
            if name != "final_answer":
                described(adapter, tool)  # so that a claim is held against tools never called
        for member in agent.managed_agents.values():
            if (hooks := _hooks_of(member)) is None:
                Hooks(self.guard, adapter, member, None, is_managed=True)
            elif hooks.guard is not self.guard:
                raise ConfigError(f"The managed agent {member.name!r} is under another guard")
            else:
                hooks.guard_parts()
        agent.model = GuardedModel(adapter, self.answers, agent).as_model()

    def run(
        self, run: Callable[..., Any], task: str, stream: bool = False, *args: Any, **options: Any
    ) -> Any:
        self.guard_parts()
        options |= dict(zip(_RUN_OPTIONS, args, strict=False))
        request = self.adapter.request(self.session_id)
        with request.visit(close_on_error=True), unloading():
            if not self.answers.are_reports:
                # smolagents writes these into the prompt, after the task.
                if extra := options.get("additional_args"):
                    options["additional_args"] = {k: self.extra(v) for k, v in extra.items()}
                task = self.input(task)
            result = run(task, stream, **options)
        if not stream:
            request.close()
            return result
        events = _in_request(request, result)
        request.close_with(events)  # in case nobody reads them
        return events

    def step(self, step: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if not self.adapter.in_run:
            raise ConfigError("To run a guarded agent step by step, do it `with guard.run():`")
        self.guard_parts()
        with unloading():
            return step(*args, **options)

    def input(self, text: str) -> str:
        return Adapter.run_sync(self.adapter.check_input(text, is_async=False))

    def extra(self, value: Any) -> Any:
        return self.input(value) if isinstance(value, str) and value.strip() else value


_RUN_OPTIONS = ("reset", "images", "additional_args", "max_steps", "return_full_result")


def _hooks_of(agent: Any) -> Hooks | None:
    return getattr(agent, "_agentguard_hooks", None)


def _in_request(request: Request, events: Generator[Any, None, None]) -> Generator[Any, None, None]:
    """The run is current while the agent works, and not while the caller reads an event."""
    try:
        while True:
            with request.visit(close_on_error=True), unloading():
                event = next(events, None)
            if event is None:
                return
            yield event
    finally:
        with request.visit(), suppress(RuntimeError):  # smolagents yields once more when closed
            events.close()
        events.close()
        request.close()
