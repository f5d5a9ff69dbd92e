"""Approval by ``interrupt()``, after which LangGraph runs the node again from its start.

``create_agent`` gives each call a node of its own. A bare ``ToolNode`` runs several in one, and
hands out answers in the order that threads happen to ask. So for such a node the guard's store
remembers which call each question was about, and what the other calls returned.
"""

import asyncio
import json
import threading
from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import interrupt

from agentguard import ApprovalRequest
from agentguard.integrations import Adapter
from agentguard.integrations.langchain.internals import CHECKPOINTER, PUSH, RESUMING, TASK_ID
from agentguard.integrations.langchain.invocations import Invocation

Work = Callable[[Any], Awaitable[Any]]


class SingleCallNode:
    """Each answer is to the only call, so nothing has to be remembered."""

    def __init__(self, *, can_pause: bool) -> None:
        self._can_pause = can_pause

    async def run(self, call_id: Any, work: Work, is_async: bool) -> Any:
        return await work(self._pause if self._can_pause else None)

    def _pause(self, request: ApprovalRequest) -> Any:
        return _verdict(interrupt(_question(request)))


class MultiCallNode(SingleCallNode):
    def __init__(self, invocation: Invocation, configurable: dict[str, Any], calls: int) -> None:
        self._nodes = invocation.nodes
        self._task = configurable[TASK_ID]
        self._record = invocation.adapter.pause_record(configurable.get("thread_id"), self._task)
        self._serde = configurable[CHECKPOINTER].serde
        self._is_resumed = bool(configurable.get(RESUMING))
        self._lock = threading.RLock()
        self._asked: list[Any] = []
        """The id of the call that each question so far was about; ``None`` if not known."""
        self._answers: list[Any] = []
        self._outputs: dict[str, Any] = {}
        self._signal: GraphInterrupt | None = None
        self._is_paused, self._running, self._left = False, 0, calls

    async def recall(self, is_async: bool) -> None:
        if not self._is_resumed:
            return
        saved = await self._record.load(is_async=is_async)
        with self._lock:
            if self._is_resumed and saved is not None:  # another call may have loaded it meanwhile
                self._asked, kind, outputs = json.loads(saved)
                self._outputs = self._serde.loads_typed((kind, b64decode(outputs)))
            self._is_resumed = False

    async def run(self, call_id: Any, work: Work, is_async: bool) -> Any:
        if call_id in self._outputs:
            return await self._finished(call_id, self._outputs[call_id], is_async)
        with self._lock:
            self._running += 1
        try:
            output = await work(partial(self._ask, call_id))
            return await self._finished(call_id, output, is_async)
        except GraphInterrupt as error:
            signal = error
        finally:
            with self._lock:
                self._running -= 1
        with self._lock:
            self._is_paused = True
            if signal is not self._signal:  # a tool's own question, whose answer is no approval
                self._asked[len(self._answers) :] = [None]
                self._signal = signal
        await self._record.save(self._state_as_text, is_async=is_async)
        if is_async:  # a sync node waits for the other calls itself
            await asyncio.sleep(0)
            while self._running:
                await asyncio.sleep(0.005)
        raise signal

    def _ask(self, call_id: Any, request: ApprovalRequest) -> Any:
        with self._lock:
            while call_id not in self._asked[: len(self._answers)]:
                if self._signal is not None:
                    raise self._signal
                try:
                    self._answers.append(interrupt(_question(request)))
                except GraphInterrupt as signal:
                    self._asked[len(self._answers) :], self._signal = [call_id], signal
                    raise
                self._asked += [None] * (len(self._answers) - len(self._asked))
            return _verdict(self._answers[self._asked.index(call_id)])

    async def _finished(self, call_id: str, output: Any, is_async: bool) -> Any:
        with self._lock:
            self._outputs[call_id], self._left = output, self._left - 1
            if not (self._is_paused or self._left):
                self._nodes.pop(self._task, None)
        if self._is_paused:
            await self._record.save(self._state_as_text, is_async=is_async)
        return output

    def _state_as_text(self) -> str:
        with self._lock:
            kind, outputs = self._serde.dumps_typed(self._outputs)
            return json.dumps([self._asked, kind, b64encode(outputs).decode()])


async def node_of(
    invocation: Invocation, request: ToolCallRequest, is_async: bool
) -> SingleCallNode:
    config = request.runtime.config
    if not invocation.has_checkpointer or (calls := _calls_in_node(request)) == 1:
        return SingleCallNode(can_pause=invocation.has_checkpointer)
    configurable = config["configurable"]
    node: MultiCallNode = invocation.nodes.setdefault(
        configurable[TASK_ID], MultiCallNode(invocation, configurable, calls)
    )
    await node.recall(is_async)
    return node


def _calls_in_node(request: ToolCallRequest) -> int:
    """0 if there is no telling."""
    if request.runtime.config.get("metadata", {}).get("langgraph_path", [None])[0] == PUSH:
        return 1
    state = request.state
    messages = (
        state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", state)
    )
    for message in reversed(messages) if isinstance(messages, list) else ():
        if isinstance(message, AIMessage):
            return len(message.tool_calls) if request.tool_call in message.tool_calls else 0
    return 0


def _question(request: ApprovalRequest) -> Any:
    return Adapter.as_data(asdict(request))


def _verdict(answer: Any) -> Any:
    """Text is never taken for a name here: ``resume="no"`` must not approve."""
    if isinstance(answer, Mapping) and answer.get("approved") is True:
        return by if isinstance(by := answer.get("by"), str) and by.strip() else True
    return answer is True
