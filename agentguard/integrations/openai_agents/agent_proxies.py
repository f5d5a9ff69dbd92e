"""The SDK has no hook around a model or a tool, so it runs a proxy that gives guarded ones."""

import copy
import inspect
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import agents
from agents import Agent, FunctionTool, Handoff, Model, RunConfig, ToolErrorFormatterArgs

from agentguard import ConfigError
from agentguard.integrations import Adapter
from agentguard.integrations.openai_agents import internals
from agentguard.integrations.openai_agents.invocations import (
    INVOCATION,
    Invocation,
    current_invocation,
)
from agentguard.integrations.openai_agents.models import GuardedModel, GuardedProvider
from agentguard.integrations.openai_agents.tools import GuardedTool

T = TypeVar("T")

_RUN_LOCALLY = (
    agents.ComputerTool,
    agents.LocalShellTool,
    agents.ApplyPatchTool,
    agents.CustomTool,
)


class AgentProxy(Agent[Any]):
    """Shares its original's ``__dict__``, so that a change to either is a change to both."""

    _proxies: "AgentProxies"

    def _shared(name: Any, read: Any) -> Any:
        return property(
            lambda self: read(self._proxies, vars(self)[name]),
            lambda self, value: vars(self).update({name: value}),
        )

    model = _shared("model", lambda _, m: GuardedModel(m) if isinstance(m, Model) else m)
    tools = _shared("tools", lambda proxies, tools: _GuardedList(tools, proxies.tool))
    handoffs = _shared(
        "handoffs", lambda proxies, handoffs: _GuardedList(handoffs, proxies.handoff)
    )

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
        tools = list(map(self._proxies.tool, tools))  # an MCP server's are made for each turn
        if invocation := INVOCATION.get(None):  # there is none while a saved state is loaded
            invocation.agent_name = self.name
            invocation.tools = {t.name: t._guarded for t in tools if hasattr(t, "_guarded")}
        return tools


class AgentProxies:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._classes: dict[type, type] = {}
        self._made: dict[int, Any] = {}

    def owns(self, agent: Any) -> bool:
        return getattr(agent, "_proxies", None) is self

    def agent(self, agent: Agent[Any]) -> Agent[Any]:
        if self.owns(agent):
            return agent
        if isinstance(agent, AgentProxy):
            raise ConfigError(f"{agent.name} belongs to another GuardedRunner. Pass the original.")
        return self._once(agent, self._proxy_for)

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

    def _proxy_for(self, agent: Agent[Any]) -> Agent[Any]:
        kind = type(agent)
        if kind not in self._classes:
            self._classes[kind] = type(kind.__name__, (AgentProxy, kind), {"_proxies": self})
        proxy: Agent[Any] = object.__new__(self._classes[kind])
        proxy.__dict__ = vars(agent)
        return proxy

    def _guarded_tool(self, tool: FunctionTool) -> GuardedTool:
        if (agent := internals.agent_of(tool)) is not None:
            tool = internals.with_agent(tool, self.agent(agent), guarded_config, self._nested)
        return GuardedTool(self._adapter, tool)

    def _guarded_handoff(self, handoff: Handoff[Any, Any]) -> Handoff[Any, Any]:
        choose, guarded = handoff.on_invoke_handoff, copy.copy(handoff)

        async def on_invoke_handoff(context: Any, written: str) -> Any:
            chosen = await choose(context, written)
            return self.agent(chosen) if isinstance(chosen, Agent) else chosen

        guarded.on_invoke_handoff = on_invoke_handoff
        internals.retarget(guarded, self.handoff)
        return guarded

    def _nested(self, run: internals.Invoke) -> internals.Invoke:
        async def run_nested(context: Any, written: str) -> Any:
            outer = current_invocation()
            nested = Invocation(self._adapter, faces_user=False)
            nested.written = dict(outer.written)
            try:
                with nested.current():
                    return await run(context, written)
            finally:
                nested.release()

        return run_nested


class _GuardedList(list[Any]):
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


def _forget(proxies: "weakref.ref[AgentProxies]", key: int) -> None:
    if (alive := proxies()) is not None:
        alive._made.pop(key, None)


def guarded_config(given: RunConfig | None) -> RunConfig:
    """A ``RunConfig`` finds models by name, and words the error for a call that reaches no tool."""
    config = copy.copy(given) if given else RunConfig()
    own_formatter = config.tool_error_formatter

    async def format_error(about: ToolErrorFormatterArgs[Any]) -> str | None:
        told = await _error_text(about)
        own = own_formatter(about) if own_formatter else None
        return (await own if inspect.isawaitable(own) else own) or told

    config.tool_error_formatter = format_error
    config.tool_not_found_behavior = "return_error_to_model"
    config.model_provider = GuardedProvider(config.model_provider)
    if config.model is not None and not isinstance(config.model, str):
        config.model = GuardedModel(config.model)
    return config


async def _error_text(about: ToolErrorFormatterArgs[Any]) -> str | None:
    """The SDK swallows an error here. One that ends the run is raised again by the next model."""
    invocation = current_invocation()
    written = invocation.written.get(about.call_id)
    if about.kind == "tool_not_found":
        known = invocation.offered
        return (await invocation.adapter.unknown_tool(about.tool_name, written, known)).content
    tool = invocation.tools.get(about.tool_name.rpartition(".")[2])
    if about.kind != "approval_rejected" or tool is None or written is None:
        return None
    told: str | None = await tool.denial(written)
    return told
