"""A copy of a graph in which each node's update meets the guard, and each ``ToolNode`` has it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, convert_to_messages
from langchain_core.runnables import Runnable
from langgraph.constants import START
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.types import Command
from pydantic import BaseModel

from agentguard.integrations import Adapter
from agentguard.integrations.langchain import internals
from agentguard.integrations.langchain import messages as translate
from agentguard.integrations.langchain.invocations import GUARDED_GRAPH
from agentguard.integrations.langchain.middleware import GuardMiddleware
from agentguard.integrations.langchain.states import StateSteps


def fields_of(state: Any) -> Mapping[str, Any]:
    if isinstance(state, BaseModel):
        return dict(state)
    if dataclasses.is_dataclass(state):
        return {each.name: getattr(state, each.name) for each in dataclasses.fields(state)}
    return state if isinstance(state, Mapping) else {}


def with_fields(state: Any, changes: dict[str, Any]) -> Any:
    if not changes:
        return state
    if isinstance(state, BaseModel):
        return state.model_copy(update=changes)
    return (
        {**state, **changes}
        if isinstance(state, Mapping)
        else dataclasses.replace(state, **changes)
    )


class Nodes:
    def __init__(self, middleware: GuardMiddleware, output_keys: list[str]) -> None:
        self._middleware, self._keys = middleware, output_keys

    def guarded(self, graph: Any, steps: StateSteps | None = None) -> Any:
        """A subgraph has a state of its own, which only its result brings to the state layer."""
        has_middleware = any(name.startswith("GuardMiddleware[") for name in graph.nodes)
        nodes = dict(graph.nodes)
        for name, node in graph.nodes.items():
            if name == START:
                continue
            bound, subgraphs = node.bound, node.subgraphs
            if isinstance(bound, Pregel):
                subgraphs = [bound := self.guarded(bound)]
            elif isinstance(bound, ToolNode) and not has_middleware:
                bound = _with_guard(bound, self._middleware)
            step = None if steps is None else steps.of(name)
            wrapped = _Node(bound, self._middleware._adapter, self._keys, step)
            nodes[name] = node.copy({"bound": wrapped, "subgraphs": subgraphs})
        return graph.copy({"nodes": nodes})


class _Node(Runnable[Any, Any]):
    """An update is checked before LangGraph streams it or saves it."""

    def __init__(self, inner: Any, adapter: Adapter, keys: list[str], step: Any) -> None:
        self._inner, self._adapter, self._keys, self._step = inner, adapter, keys, step
        self.name = inner.get_name()

    def invoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        output = self._inner.invoke(input, config, **kwargs)
        return Adapter.run_sync(self._checked(fields_of(input), output, config, is_async=False))

    async def ainvoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        output = await self._inner.ainvoke(input, config, **kwargs)
        return await self._checked(fields_of(input), output, config, is_async=True)

    async def _checked(self, state: Any, output: Any, config: Any, *, is_async: bool) -> Any:
        self._adapter.raise_if_ended()  # the node may have caught the error
        if isinstance(output, list | tuple) and any(isinstance(each, Command) for each in output):
            return [await self._checked(state, each, config, is_async=is_async) for each in output]
        if isinstance(output, Command):
            update = await self._checked(state, output.update, config, is_async=is_async)
            return output if update is output.update else dataclasses.replace(output, update=update)
        fields, changes = fields_of(output), dict[str, Any]()
        passed = config["configurable"].get(GUARDED_GRAPH, set())
        for key in self._keys:
            if (value := fields.get(key)) and value is not state.get(key):
                checked = await self._answer(key, value, state.get(key), passed, is_async)
                changes |= {} if checked is value else {key: checked}
        if self._step is not None and fields:
            changes |= await self._step(state, {**fields, **changes}, is_async)
        return with_fields(output, changes)

    async def _answer(
        self, key: str, value: Any, before: Any, passed: set[Any], is_async: bool
    ) -> Any:
        """``passed`` has what a node further in has put through the output layer already."""
        if key != "messages":
            if isinstance(value, str) and value in passed:
                return value
            checked = await self._adapter.check_output(value, is_async=is_async)
            passed.add(checked if isinstance(checked, str) else None)
            return checked
        if not isinstance(value, list | tuple | AIMessage | dict):
            return value
        messages = convert_to_messages(value if isinstance(value, list) else [value])
        earlier = {getattr(each, "id", None) or id(each) for each in before or ()}
        checked = list(messages)
        for at, message in enumerate(messages):
            if not isinstance(message, AIMessage) or not (text := translate.users_text(message)):
                continue
            if ((message.id or id(message)) in earlier and message in before) or text in passed:
                continue
            judge = self._adapter.screen if message.tool_calls else self._adapter.check_output
            if (shown := await judge(text, is_async=is_async)) != text:
                checked[at] = translate.with_text(message, shown)
            passed.add(None if message.tool_calls else shown)
        return value if checked == messages else checked


def _with_guard(node: Any, middleware: GuardMiddleware) -> Any:
    if internals.is_wrapped_by(node, GuardMiddleware):
        return node
    own, own_async = internals.wrappers_of(node)

    def wrap(request: Any, handler: Any) -> Any:
        return middleware.wrap_tool_call(
            request, lambda each: own(each, handler) if own else handler(each)
        )

    async def awrap(request: Any, handler: Any) -> Any:
        return await middleware.awrap_tool_call(
            request, lambda each: own_async(each, handler) if own_async else handler(each)
        )

    # With only a sync wrapper of the user's, LangGraph uses that for async calls too.
    return internals.with_wrappers(node, wrap, None if own and not own_async else awrap)
