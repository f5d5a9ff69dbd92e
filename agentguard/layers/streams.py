"""What stands between a model's or an answer's stream and its consumer."""

from collections.abc import Iterable, Sequence
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.check import Check
from agentguard.engine.progress import Generation
from agentguard.engine.sources import Flow
from agentguard.providers.events import StreamedReply, read_event
from agentguard.rules.contracts.answers import check_not_empty
from agentguard.rules.contracts.replies import count_tokens, refuse_empty, refuse_truncated
from agentguard.rules.contracts.results import Results
from agentguard.rules.contracts.stream_checks import CheckedStream
from agentguard.rules.loops.calls import Loops
from agentguard.rules.loops.text import Repetition
from agentguard.values.tokens import estimate_text, estimate_tokens


class TextFlow(Flow):
    def __init__(self, call: Call, checks: Sequence[Check], *, keep: bool = False) -> None:
        self.call = call
        self.streamed = StreamedReply(keep=keep or call.progress.recorder is not None)
        self._checked = CheckedStream(call, checks)
        self._repetition = Repetition(call) if call.config.setting(Loops) else None

    async def feed(self, item: Any) -> Iterable[Any]:
        event = read_event(item)
        self.wrote(self.streamed.add(item, event))
        return await self._checked.push(item, event)

    def wrote(self, text: str) -> None:
        if self._repetition is not None:
            self._repetition.feed(text)

    async def end(self) -> Iterable[Any]:
        return await self._checked.finish()

    def close(self) -> None:
        if self.call.progress.recorder is not None:
            self.call.progress.recorder.streamed(self.streamed.whole())


class ReplyFlow(TextFlow):
    """Counts the tokens, however the stream ends."""

    _written = 0
    _uncounted = ""

    async def feed(self, item: Any) -> Iterable[Any]:
        was_whole = not self.streamed.reply.truncated
        ready = await super().feed(item)
        if was_whole and self.streamed.reply.truncated:
            refuse_truncated(self.call)  # before the event that would have a half call run
        return ready

    def wrote(self, text: str) -> None:
        super().wrote(text)
        self._uncounted += text
        if len(self._uncounted) > 2000:
            self._written, self._uncounted = self._written + estimate_text(self._uncounted), ""

    async def end(self) -> Iterable[Any]:
        if not self.streamed.has_content and self.streamed.reply.finish in (
            None,
            "stop",
            "end_turn",
        ):
            refuse_empty(self.call)
        return await super().end()

    def close(self) -> None:
        super().close()
        call, reply = self.call, self.streamed.reply
        generation = call.state_of(Generation)
        if reply.provider is None:
            return
        if call.parent is not None and call.parent.layer == "decision":
            call.parent.state_of(Generation).counted_reply = self
        if isinstance(generation.counted_reply, ReplyFlow):  # by the guarded stream inside this one
            return
        tokens = reply.tokens
        if not self.streamed.has_final_usage:  # not asked for, or the stream was closed early
            written = self._written + estimate_text(self._uncounted)
            tokens = tokens._replace(
                input=tokens.input or estimate_tokens(call.arguments),
                output=max(tokens.output, written),
            )
        generation.provider = reply.provider
        count_tokens(call, reply.model, tokens)
        generation.reported_prompt = reply.tokens.input


class GatheredReply(ReplyFlow):
    """Hands nothing on: a typed decision is one value, which its contract judges afterwards."""

    other: Any = None
    """A whole response or value, if that is what came."""

    def __init__(self, call: Call) -> None:
        super().__init__(call, (), keep=True)

    async def feed(self, item: Any) -> Iterable[Any]:
        self.wrote(self.streamed.add(item, event := read_event(item)))
        if event is None and not isinstance(item, str):
            self.other = item
        return ()

    async def end(self) -> Iterable[Any]:
        return ()


class AnswerFlow(TextFlow):
    def __init__(self, call: Call, checks: Sequence[Check], results: Results) -> None:
        super().__init__(call, checks)
        self._results = results
        self._opening: list[Any] = []
        """Held while there is nothing to read, so that a fallback can still replace the stream."""

    async def feed(self, item: Any) -> Iterable[Any]:
        self._opening += await super().feed(self._results.check(self.call, item))
        if not self.streamed.has_content and isinstance(item, str):
            return ()
        ready, self._opening = self._opening, []
        return ready

    async def end(self) -> Iterable[Any]:
        if not self.streamed.has_content:
            check_not_empty(self.call, "")
        return [*self._opening, *await super().end()]
