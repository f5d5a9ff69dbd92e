"""A client sends a reply's text to the stream as it comes. This holds it for the output checks."""

from collections.abc import Iterator
from contextlib import contextmanager

from ag2.context import ConversationContext
from ag2.events import BaseEvent, ModelMessage, ModelMessageChunk, ModelResponse

from agentguard.integrations import Adapter, FrameworkReply


class Relay:
    def __init__(self, adapter: Adapter, context: ConversationContext) -> None:
        self._adapter, self._context = adapter, context
        self._preview, self._streamed = adapter.preview(), False

    @contextmanager
    def holding(self) -> Iterator[None]:
        """For one attempt."""
        if not self._adapter.output_checks:
            yield
            return
        self._preview, self._streamed = self._adapter.preview(), False
        text = self._context.stream.where(ModelMessageChunk | ModelMessage)
        with text.sub_scope(self._released, interrupt=True):
            yield

    async def finish(self, reply: FrameworkReply, response: ModelResponse) -> None:
        if self._streamed and (rest := self._preview.rest(reply)):
            await self._context.send(ModelMessageChunk(rest))
        if self._adapter.output_checks and response.message is not None:
            await self._context.send(response.message)

    async def _released(self, event: BaseEvent) -> BaseEvent | None:
        if not isinstance(event, ModelMessageChunk):
            return None
        self._streamed = True
        text = self._preview.push(event.content)
        return ModelMessageChunk(text) if text else None
