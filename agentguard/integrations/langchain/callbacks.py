"""Models and tools that a node calls by itself, which only a callback hears of."""

import types
from collections.abc import Generator
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.outputs import LLMResult

from agentguard import current_call
from agentguard.integrations import Adapter, FrameworkReply

_GUARD_THE_TOOL = "Run it from a ToolNode of the graph, or write @guard.tool under its @tool."


class CallsInNodes(BaseCallbackHandler):
    """``Adapter.ask`` starts when the model does, and is left waiting in ``send`` until it ends."""

    raise_error = True

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._waiting: dict[UUID, tuple[Context, Any]] = {}

    def on_chat_model_start(
        self, serialized: Any, messages: Any, *, run_id: UUID, **facts: Any
    ) -> None:
        self._start(run_id, messages[0], facts)

    def on_llm_start(self, serialized: Any, prompts: Any, *, run_id: UUID, **facts: Any) -> None:
        self._start(run_id, prompts[:1], facts)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **facts: Any) -> None:
        if (waiting := self._waiting.pop(run_id, None)) is None:
            return
        (context, asking), generation = waiting, response.generations[0][0]
        message = getattr(generation, "message", None) or AIMessage(generation.text)
        try:
            context.run(asking.send, FrameworkReply.from_provider(message))
        except StopIteration as done:
            if done.value.changed:  # the node is about to get this very message
                vars(message).update(vars(done.value.written_into(message)))
                generation.text = done.value.text

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **facts: Any) -> None:
        if (waiting := self._waiting.pop(run_id, None)) is not None:
            context, asking = waiting
            with suppress(type(error)):  # LangChain raises it itself
                context.run(asking.throw, error)

    def on_tool_start(self, serialized: Any, input_str: str, **facts: Any) -> None:
        if _is_inside("tool"):
            return
        self._adapter.report_unguarded_tool(serialized["name"], _GUARD_THE_TOOL)

    def close(self) -> None:
        """A call that was cancelled has had no callback."""
        while self._waiting:
            context, asking = self._waiting.popitem()[1]
            context.run(asking.close)

    def _start(self, run_id: UUID, sent: list[Any], facts: dict[str, Any]) -> None:
        if _is_inside("decision"):
            return
        model = (facts.get("metadata") or {}).get("ls_model_name")
        tools = (facts.get("invocation_params") or {}).get("tools") or ()
        asking = self._adapter.ask(
            lambda _: _reply(),
            (),
            model=model,
            tools=lambda: tools,
            context=sent,
            answers=False,
            is_async=False,
        )
        context = copy_context()
        with suppress(StopIteration):  # a middleware has answered, but the node will not hear of it
            context.run(asking.send, None)
            self._waiting[run_id] = context, asking


@types.coroutine
def _reply() -> Generator[None, FrameworkReply, FrameworkReply]:
    return (yield)


def _is_inside(layer: str) -> bool:
    return (call := current_call()) is not None and call.layer == layer
