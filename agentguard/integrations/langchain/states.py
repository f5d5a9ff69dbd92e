"""The state layer, for the state that a node's update leads to."""

import copy
from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from typing import Any

from langgraph.channels import BinaryOperatorAggregate, LastValue
from pydantic import ConfigDict
from typing_extensions import TypedDict

from agentguard import Guard

State = Mapping[str, Any]
Step = Callable[[State, State, bool], Awaitable[dict[str, Any]]]


class StateSteps:
    def __init__(self, guard: Guard, graph: Any, contract: Any, frozen: Any, checks: Any) -> None:
        self._channels = channels = graph.builder.channels
        self._plain = [key for key, each in channels.items() if isinstance(each, LastValue)]
        # Reducers run a second time only if something will look at what they give.
        self._reduces = bool(contract or frozen or checks)
        self._decorator = guard.state(contract or self._annotated(), frozen=frozen, checks=checks)

    def _annotated(self) -> Any:
        """A field with a reducer holds whatever that makes of it."""
        types = {k: c.ValueType if k in self._plain else Any for k, c in self._channels.items()}
        record = TypedDict("State", types, total=False)  # type: ignore[misc]
        record.__pydantic_config__ = ConfigDict(arbitrary_types_allowed=True)  # type: ignore[attr-defined]
        return record

    def of(self, node: str) -> Step:
        """The step takes the state and the update, and gives what a check has changed."""

        @cache
        def guarded(is_async: bool) -> Any:
            def step(state: Any, following: Any) -> Any:
                return following

            async def async_step(state: Any, following: Any) -> Any:
                return following

            function = async_step if is_async else step
            function.__name__ = node
            return self._decorator(function)

        async def check(state: State, update: State, is_async: bool) -> dict[str, Any]:
            before = {key: value for key, value in state.items() if key in self._channels}
            following = before | self._applied(before, update)
            checked = guarded(is_async)(before, following)
            after = await checked if is_async else checked
            if after is following or not isinstance(after, dict):
                return {}
            return {k: after[k] for k in self._plain if k in after and after[k] != following.get(k)}

        guarded(False)  # so that a bad option shows now
        return check

    def _applied(self, state: State, update: State) -> dict[str, Any]:
        applied = {key: update[key] for key in self._plain if key in update}
        for key in update if self._reduces else ():
            if isinstance(channel := self._channels.get(key), BinaryOperatorAggregate):
                reduced = (
                    channel.from_checkpoint(copy.copy(state[key]))
                    if key in state
                    else channel.copy()
                )
                reduced.update([update[key]])
                applied[key] = reduced.get()
        return applied
