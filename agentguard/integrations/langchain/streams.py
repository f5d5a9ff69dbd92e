"""Holds a model's tokens back from whoever streams the graph, until the checks pass them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Self

from langchain_core.callbacks import BaseCallbackManager, CallbackManager
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables.config import var_child_runnable_config

from agentguard.integrations import Adapter, FrameworkReply
from agentguard.integrations.langchain.internals import StreamingHandler, streams

_NOTHING = nullcontext()


class StreamFilter:
    """For one model call, with its retries. With output checks, only checked text goes out."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._listener: _TokenListener | None = None

    @property
    def raw_arguments(self) -> dict[Any, str]:
        calls = self._listener.calls.values() if self._listener else ()
        return {call_id: text for call_id, *parts in calls if (text := "".join(parts))}

    def listening(self) -> AbstractContextManager[None]:
        config = var_child_runnable_config.get() or {}
        manager = config.get("callbacks")
        handlers = manager.handlers if isinstance(manager, BaseCallbackManager) else []
        streaming = list(filter(streams, handlers))
        return self._listening(config, manager, streaming) if streaming else _NOTHING

    @contextmanager
    def _listening(self, config: Any, manager: Any, streaming: list[Any]) -> Iterator[None]:
        self._abandon(None)
        manager, held = manager.copy(), streaming if self._adapter.filters_streams else []
        for handler in held:
            manager.remove_handler(handler)
        self._listener = _TokenListener(self._adapter, held)
        manager.add_handler(self._listener)
        token = var_child_runnable_config.set(config | {"callbacks": manager})
        try:
            yield
        finally:
            var_child_runnable_config.reset(token)

    def finish(self, reply: FrameworkReply, message: AIMessage) -> None:
        if self._listener is not None:
            self._listener.finish(reply, message)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self._abandon(error)

    def _abandon(self, error: BaseException | None) -> None:
        if self._listener is not None:
            self._listener.abandon(error)


class _TokenListener(StreamingHandler):
    """One attempt. It repeats the model's events to the ``held`` handlers, with checked text."""

    run_inline = True

    def __init__(self, adapter: Adapter, held: list[Any]) -> None:
        self._adapter, self._held = adapter, held
        self._run: Any = None
        self.calls: dict[Any, list[Any]] = {}
        """Each call's id, then the pieces of its arguments."""

    def on_chat_model_start(
        self, serialized: Any, messages: Any, *, parent_run_id: Any = None, **about: Any
    ) -> None:
        self.abandon(None)  # an inner middleware may ask a model of its own first
        self.calls, self._preview, self._streamed = {}, self._adapter.preview(), False
        if self._held:
            tags, metadata = about.get("tags"), about.get("metadata")
            manager = CallbackManager(self._held, None, parent_run_id, tags=tags, metadata=metadata)
            (self._run,) = manager.on_chat_model_start(
                serialized, messages, about["run_id"], name=about.get("name")
            )

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        if not isinstance(message := getattr(chunk, "message", None), AIMessageChunk):
            return
        self._streamed = True
        for piece in message.tool_call_chunks:
            place = piece["id"] if piece["index"] is None else piece["index"]
            call = self.calls.setdefault(place, [None])
            call[0] = call[0] or piece["id"]
            call.append(piece["args"] or "")
        if self._run is not None and (text := self._preview.push(str(message.text))):
            self._emit(AIMessageChunk(content=text, id=message.id))

    def finish(self, reply: FrameworkReply, message: AIMessage) -> None:
        if self._run is None:
            return
        if self._streamed:
            rest = AIMessageChunk(
                content=self._preview.rest(reply),
                id=message.id,
                tool_calls=message.tool_calls,
                usage_metadata=message.usage_metadata,
                response_metadata=message.response_metadata,
                chunk_position="last",
            )
            self._emit(rest)
        run, self._run = self._run, None
        run.on_llm_end(LLMResult(generations=[[ChatGeneration(message=message)]]))

    def abandon(self, error: BaseException | None) -> None:
        run, self._run = self._run, None
        if run is not None:
            run.on_llm_error(error or RuntimeError("the reply was not used"))

    def _emit(self, message: AIMessageChunk) -> None:
        self._run.on_llm_new_token(message.content, chunk=ChatGenerationChunk(message=message))
