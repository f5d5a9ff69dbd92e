"""Guarded twins of agents. The SDK has no hook around a model or a tool, but it asks the agent."""

import copy
import functools
import inspect
import types
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import agents
from agents import Agent, FunctionTool, Handoff, Model, RunConfig
from agents.run_internal.guardrails import agent_tool_input_guardrails

from agentguard import ConfigError
from agentguard.integrations import Adapter
from agentguard.integrations.openai_agents.configs import guarded_config
from agentguard.integrations.openai_agents.invocations import (
    INVOCATION,
    Invocation,
    current_invocation,
)
from agentguard.integrations.openai_agents.models import GuardedModel
from agentguard.integrations.openai_agents.tools import GuardedTool

T = TypeVar("T")

_RUN_LOCALLY = (
    agents.ComputerTool,
    agents.LocalShellTool,
    agents.ApplyPatchTool,
    agents.CustomTool,
)


class Twin(Agent[Any]):
    """Shares its original's ``__dict__``, so that a change to either is a change to both."""

    _twins: "Twins"

    def _shared(name: Any, read: Any) -> Any:
        return property(
            lambda self: read(self._twins, vars(self)[name]),
            lambda self, value: vars(self).update({name: value}),
        )

    model = _shared("model", lambda _, m: GuardedModel(m) if isinstance(m, Model) else m)
    tools = _shared("tools", lambda twins, tools: _View(tools, twins.tool))
    handoffs = _shared("handoffs", lambda twins, handoffs: _View(handoffs, twins.handoff))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Agent) and vars(self) is vars(other)

    async def get_all_tools(self, run_context: Any) -> list[Any]:
        tools = await super().get_all_tools(run_context)
        for tool in tools:
            if isinstance(tool, _RUN_LOCALLY) or getattr(tool, "executor", None) is not None:
                raise ConfigError(
                    f"{self.name}'s {type(tool).__name__} would run unguarded: the adapter covers "
                    "function tools. Wrap what it does in one."
                )
        tools = list(map(self._twins.tool, tools))  # an MCP server's are made for each turn
        if invocation := INVOCATION.get(None):  # there is none while a saved state is loaded
            invocation.tools = {t.name: t._guarded for t in tools if hasattr(t, "_guarded")}
        return tools


class Twins:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._classes: dict[type, type] = {}
        self._made: dict[int, Any] = {}

    def owns(self, agent: Any) -> bool:
        return getattr(agent, "_twins", None) is self

    def agent(self, agent: Agent[Any]) -> Agent[Any]:
        if self.owns(agent):
            return agent
        if isinstance(agent, Twin):
            raise ConfigError(f"{agent.name} belongs to another GuardedRunner. Pass the original.")
        return self._once(agent, self._twin)

    def tool(self, tool: Any) -> Any:
        if not isinstance(tool, FunctionTool):
            return tool
        guarded = getattr(tool, "_guarded", None)
        if guarded is not None and guarded._adapter is self._adapter:
            return tool
        return self._once(tool, self._guarded_tool).refreshed()

    def handoff(self, handoff: Any) -> Any:
        if isinstance(handoff, Handoff):
            return self._once(handoff, self._guarded_handoff)
        return self.agent(handoff)

    def _once(self, original: Any, make: Callable[[Any], T]) -> T:
        """The SDK tells agents and tools apart by identity."""
        if (key := id(original)) not in self._made:
            self._made.setdefault(key, make(original))
            weakref.finalize(original, _forget, weakref.ref(self), key)
        made: T = self._made[key]
        return made

    def _twin(self, agent: Agent[Any]) -> Agent[Any]:
        kind = type(agent)
        if kind not in self._classes:
            self._classes[kind] = type(kind.__name__, (Twin, kind), {"_twins": self})
        twin: Agent[Any] = object.__new__(self._classes[kind])
        twin.__dict__ = vars(agent)
        return twin

    def _guarded_tool(self, tool: FunctionTool) -> GuardedTool:
        if tool._is_agent_tool:
            tool = self._with_guarded_agent(tool)
        return GuardedTool(self._adapter, tool)

    def _guarded_handoff(self, handoff: Handoff[Any, Any]) -> Handoff[Any, Any]:
        choose, guarded = handoff.on_invoke_handoff, copy.copy(handoff)

        async def on_invoke_handoff(context: Any, written: str) -> Any:
            chosen = await choose(context, written)
            return self.agent(chosen) if isinstance(chosen, Agent) else chosen

        guarded.on_invoke_handoff = on_invoke_handoff
        if (target := handoff._agent_ref and handoff._agent_ref()) is not None:
            guarded._agent_ref = weakref.ref(self.handoff(target))
        return guarded

    def _with_guarded_agent(self, tool: FunctionTool) -> FunctionTool:
        """``as_tool`` keeps its agent and its configuration in a closure."""
        tool, twin = copy.copy(tool), self.agent(tool._agent_instance)
        invoker: Any = tool.on_invoke_tool
        resolve: Any = tool._resolve_agent_tool_run_config
        impl = inspect.unwrap(getattr(invoker, "_invoke_tool_impl", invoker))

        def resolve_run_config(parent: RunConfig | None) -> RunConfig:
            config = resolve(parent)
            return parent if parent and config is parent else guarded_config(config)

        rebound = _rebound(impl, self=twin, resolve_run_config=resolve_run_config)
        run = agent_tool_input_guardrails()(rebound)

        @functools.wraps(impl)
        async def run_nested(context: Any, written: str) -> Any:
            nested = Invocation(self._adapter, faces_user=False)
            nested.written = dict(current_invocation().written)
            try:
                with nested.current():
                    return await run(context, written)
            finally:
                nested.release()

        invoker._invoke_tool_impl, tool._agent_instance = run_nested, twin
        return tool


class _View(list[Any]):
    """A list's members in their guarded forms. A change to it is made to the list as well."""

    def __init__(self, source: list[Any], guarded: Callable[[Any], Any]) -> None:
        super().__init__(map(guarded, source))
        self._source = source

    def _to_source(name: Any) -> Any:
        def change(self: Any, *args: Any) -> Any:
            getattr(list, name)(self, *args)
            return getattr(self._source, name)(*args)

        return change

    append, insert, extend = map(_to_source, ("append", "insert", "extend"))
    pop, clear = map(_to_source, ("pop", "clear"))
    __setitem__, __delitem__ = map(_to_source, ("__setitem__", "__delitem__"))

    def remove(self, member: Any) -> None:
        del self[self.index(member) if member in self else self._source.index(member)]


def _forget(twins: "weakref.ref[Twins]", key: int) -> None:
    if (alive := twins()) is not None:
        alive._made.pop(key, None)


def _rebound(function: Any, /, **variables: Any) -> Any:
    names = getattr(getattr(function, "__code__", None), "co_freevars", ())
    if not variables.keys() <= set(names):
        raise ConfigError(
            "This agent tool keeps its agent where the guard cannot reach it, and it would run "
            "unguarded. See docs/frameworks.md for the version of the SDK that is tested."
        )
    cells = tuple(
        types.CellType(variables[name]) if name in variables else cell
        for name, cell in zip(names, function.__closure__, strict=True)
    )
    return types.FunctionType(function.__code__, function.__globals__, closure=cells)
