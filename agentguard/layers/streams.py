"""What stands between a model's or an answer's stream and its consumer."""

import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.check import Check
from agentguard.engine.progress import Generation
from agentguard.engine.sources import Flow
from agentguard.parsing.contract import Contract
from agentguard.providers.events import Event, StreamedReply
from agentguard.providers.replies import Reply
from agentguard.rules.budgets.usage import count_reply
from agentguard.rules.contracts.answers import check_not_empty
from agentguard.rules.contracts.endings import (
    failure_of,
    judge_sudden_end,
    refuse_bad_ending,
    refuse_empty,
)
from agentguard.rules.contracts.opt_in import repairs
from agentguard.rules.contracts.reasoning import WithoutReasoning, note_reasoning
from agentguard.rules.contracts.results import Results
from agentguard.rules.contracts.stream_checks import CheckedStream, Stage
from agentguard.rules.contracts.text_calls import HeldCalls, note_text_call
from agentguard.rules.contracts.unreadable import note_if_unreadable
from agentguard.rules.grounding.answers import holds_streams, judge_answer
from agentguard.rules.grounding.words import note_answer
from agentguard.rules.loops.calls import Loops
from agentguard.rules.loops.text import RepeatingStream
from agentguard.values.tokens import estimate_text, estimate_tokens

_LONGEST_KEPT = 1_000_000


class TextFlow(Flow):
    def __init__(self, call: Call, checks: Sequence[Check], *, keep: bool = False) -> None:
        self.call = call
        is_traced = call.run.telemetry is not None and call.run.config.captures
        self.streamed = StreamedReply(keep=keep or is_traced or call.progress.recorder is not None)
        self._checked = CheckedStream(call, checks)
        self._repetition = RepeatingStream(call) if call.config.setting(Loops) else None

    async def feed(self, item: Any) -> Iterable[Any]:
        return await self._checked.push(item, self.read(item))

    def read(self, item: Any) -> Event | None:
        event = self.call.config.providers.read_event(item)
        self.wrote(self.streamed.add(item, event), event.reasoning if event else "")
        return event

    def wrote(self, written: str, reasoning: str) -> None:
        """``written`` starts with the ``reasoning``."""
        if self._repetition is not None:
            self._repetition.feed(written[len(reasoning) :], reasoning)

    async def end(self) -> Iterable[Any]:
        return await self._checked.finish()

    def close(self) -> None:
        if self.call.progress.recorder is not None:
            self.call.progress.recorder.streamed(self.streamed.whole())


class _CountedFlow(TextFlow):
    """Counts a model's tokens, however the stream ends."""

    _written = 0
    _uncounted = ""

    def read(self, item: Any) -> Event | None:
        event, parent = super().read(item), self.call.parent
        if event is not None and parent is not None and parent.layer == "decision":
            parent.state_of(Generation).counted_reply = self
        return event

    def wrote(self, written: str, reasoning: str) -> None:
        super().wrote(written, reasoning)
        self._uncounted += written
        if len(self._uncounted) > 2000:
            self._written, self._uncounted = self._written + estimate_text(self._uncounted), ""

    def _judge_if_sudden(self, contract: Contract | None) -> None:
        if self.streamed.reply.provider is not None and self.streamed.reply.finish is None:
            self._note_if_passed_on()
            judge_sudden_end(self.call, self.streamed.whole(), contract)

    def _note_if_passed_on(self) -> None:
        generation = self.call.state_of(Generation)
        generation.is_passed_on = isinstance(generation.counted_reply, _CountedFlow)

    def _whole(self) -> Reply:
        return self.streamed.whole()

    def close(self) -> None:
        super().close()
        call, reply = self.call, self.streamed.reply
        generation = call.state_of(Generation)
        generation.response = generation.reply = self._whole()
        if reply.provider is None:
            return
        if isinstance(
            generation.counted_reply, _CountedFlow
        ):  # by the guarded stream inside this one
            return
        tokens = reply.tokens
        if not self.streamed.has_final_usage:  # not asked for, or the stream was closed early
            written = self._written + estimate_text(self._uncounted)
            tokens = tokens._replace(
                input=tokens.input or estimate_tokens(call.arguments),
                output=max(tokens.output, written),
            )
        count_reply(call, replace(reply, tokens=tokens))
        generation.reported_prompt = reply.prompt_tokens or reply.tokens.input


class ReplyFlow(_CountedFlow):
    """For a stream that is handed on as it comes."""

    _ended_with = ""
    """Its text. When a stream is dropped, the collector may have closed ``_text`` already."""

    def __init__(self, call: Call, checks: Sequence[Check]) -> None:
        super().__init__(call, checks)
        stages: list[Stage] = []
        self._held_calls: HeldCalls | None = None
        self._notes: list[Callable[[Call, str], None]] = []
        """For the rules that only record, and so can wait for the whole text."""
        self._text = io.StringIO()
        if repairs(call, "decision.reasoning"):
            stages.append(WithoutReasoning(call, checks))
        else:
            self._notes.append(note_reasoning)
        if repairs(call, "decision.text_call"):
            self._held_calls = HeldCalls(call, self.streamed, self._text)
            stages.append(self._held_calls)
        else:
            self._notes.append(note_text_call)
        self._checked.put_first(stages)

    async def feed(self, item: Any) -> Iterable[Any]:
        finish, event = self.streamed.reply.finish, self.read(item)
        if self.streamed.reply.finish != finish:  # before the event that would have a call run
            self._note_if_passed_on()
            reply, is_empty = self.streamed.whole(), not self.streamed.has_content
            refuse_bad_ending(self.call, reply, is_typed=False, is_empty=is_empty)
        ready = await self._checked.push(item, event)
        if event is None and not isinstance(item, str):
            note_if_unreadable(self.call, item)
        elif self._text.tell() < _LONGEST_KEPT:
            self._text.write(item if event is None else event.text)
        return ready

    async def end(self) -> Iterable[Any]:
        self._note_if_passed_on()
        if not self.streamed.has_content and self.streamed.reply.ending in (None, "whole"):
            refuse_empty(self.call)
        else:
            self._judge_if_sudden(None)
        self._ended_with = self._text.getvalue()
        for note in self._notes:
            note(self.call, self._ended_with)
        items = await self._checked.finish()
        return self._held_calls.with_calls(items) if self._held_calls else items

    def _whole(self) -> Reply:
        reply, lifted = self.streamed.whole(), self._held_calls.lifted if self._held_calls else []
        self.call.reply = text = reply.text or self._ended_with
        calls = reply.tool_calls or lifted
        return replace(reply, text=text, answer=reply.answer or None, tool_calls=calls)


class GatheredReply(_CountedFlow):
    """Hands nothing on: a typed decision is one value, which its contract judges afterwards."""

    other: Any = None
    """A whole response or value, if that is what came."""

    def __init__(self, call: Call, contract: Contract) -> None:
        super().__init__(call, (), keep=True)
        self._contract = contract

    async def feed(self, item: Any) -> Iterable[Any]:
        if self.read(item) is None and not isinstance(item, str):
            self.other = item
        return ()

    async def end(self) -> Iterable[Any]:
        reply = self.streamed.reply
        if reply.ending == "failed" and self.call.config.enforces("decision.failed"):
            raise failure_of(self.call, reply)
        if self.streamed.has_content and self.other is None:
            self._judge_if_sudden(self._contract)
        return ()


class AnswerFlow(TextFlow):
    def __init__(self, call: Call, checks: Sequence[Check], results: Results) -> None:
        super().__init__(call, checks)
        self._results = results
        self._held: list[Any] = []
        """While there is nothing to read, so that a fallback can still replace the stream."""
        self._holds_all = holds_streams(call.config)
        self._text = io.StringIO()

    def read(self, item: Any) -> Event | None:
        event = super().read(item)
        if self._text.tell() < _LONGEST_KEPT:
            self._text.write(event.text if event else item if isinstance(item, str) else "")
        return event

    async def feed(self, item: Any) -> Iterable[Any]:
        self._held += await super().feed(self._results.check(self.call, item))
        if self._holds_all or (not self.streamed.has_content and isinstance(item, str)):
            return ()
        ready, self._held = self._held, []
        return ready

    async def end(self) -> Iterable[Any]:
        if not self.streamed.has_content:
            check_not_empty(self.call, "")
        await judge_answer(self.call, text := self._text.getvalue())
        rest = [*self._held, *await super().end()]
        note_answer(self.call, text)
        return rest
