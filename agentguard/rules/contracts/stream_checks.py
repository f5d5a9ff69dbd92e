"""Checks on a stream: text is held back until each check has decided on it.

Items keep their order and their number. An item leaves once all of its text is decided, with that
text rewritten if need be, and any other event waits behind the text that came before it.
"""

import copy
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Protocol

from agentguard.engine.call import Call
from agentguard.engine.check import Check, Wrapper, rule_of
from agentguard.engine.offloading import offloaded
from agentguard.engine.spans import LOOK_BEHIND, Span, SpanCheck, merged, redact
from agentguard.engine.verdicts import act_on, can_refuse, run_checks
from agentguard.errors import ConfigError
from agentguard.providers.events import Event
from agentguard.providers.fields import get, put
from agentguard.rules.contracts.opt_in import repairs
from agentguard.rules.contracts.unreadable import note_if_unfollowable
from agentguard.values.rewriting import map_texts

_SPLIT_ABOVE = 80
_IMPATIENT_UP_TO = 512
_NO_EVENT = Event("")


@dataclass(slots=True)
class Piece:
    item: Any
    event: Event | None
    text: str
    is_structured: bool = False
    """Neither text nor a provider's event, so it is checked on its own."""
    reasoning: str | None = None
    """Set in a piece that has no item, and stands for the reasoning in the next."""


class Stage(Protocol):
    async def push(self, pieces: list[Piece], last: bool) -> list[Piece]:
        """Takes the next pieces, and gives those that may go on."""


class _Scanner:
    """For a check that finds spans, and can say how far the text is settled."""

    def __init__(self, call: Call, check: SpanCheck) -> None:
        self._call, self._check = call, check
        self._queue: deque[Piece] = deque()
        self._text = ""
        """What is undecided, after enough of what is decided for the check to look back on."""
        self._origin = 0
        """Where ``_text`` starts. This and the other positions count from the stream's start."""
        self._decided = self._released = self._look_again_at = 0
        self._redactions: deque[Span] = deque()
        self._reported: set[bool] = set()

    async def push(self, pieces: list[Piece], last: bool) -> list[Piece]:
        for piece in pieces:
            if piece.is_structured:
                piece.item = await run_checks(self._call, [self._check], piece.item)
            self._text += piece.text
            self._queue.append(piece)
        if last or self._origin + len(self._text) >= self._look_again_at:
            await offloaded(self._call, self._text, self._decide, last)
        return self._release()

    def _decide(self, last: bool) -> None:
        text, start = self._text, self._decided - self._origin
        cut = len(text) if last else self._check.settled(text, len(text))
        if cut > start:
            spans = [span for span in self._check.find(text) if span.start >= start]
            for span in sorted(spans, key=lambda span: -span.end):
                if not last and span.start < cut and (span.end > cut or span.end == len(text)):
                    cut = self._check.settled(text, span.start)
            self._act([span for span in spans if span.start < cut or last])
            start = max(cut, start)
        self._decided = self._origin + start
        # Looking at a long undecided stretch after every chunk would take quadratic time.
        waiting = len(text) - start
        self._look_again_at = (
            self._origin + len(text) + (waiting // 4 if waiting > _IMPATIENT_UP_TO else 0)
        )
        if start > LOOK_BEHIND:
            self._text, self._origin = text[start - LOOK_BEHIND :], self._decided - LOOK_BEHIND

    def _act(self, spans: list[Span]) -> None:
        if not spans:
            return
        if (weak := all(span.weak for span in spans)) not in self._reported:
            self._reported.add(weak)
            act_on(self._call, self._check, self._check.verdict(spans, None), None)
        if self._check.redacts:
            shift = self._origin
            self._redactions += [
                s._replace(start=s.start + shift, end=s.end + shift) for s in merged(spans)
            ]

    def _release(self) -> list[Piece]:
        ready, queue = [], self._queue
        while queue:
            room = self._decided - self._released
            if len(queue[0].text) <= room:
                piece = queue.popleft()
            elif queue[0].event is None and room > _SPLIT_ABOVE:  # plain text need not wait whole
                piece, queue[0].text = Piece("", None, queue[0].text[:room]), queue[0].text[room:]
            else:
                break
            start, self._released = self._released, self._released + len(piece.text)
            if self._redactions:
                here = takewhile(lambda span: span.start < self._released, self._redactions)
                piece.text = redact(piece.text, here, start)
                while self._redactions and self._redactions[0].end <= self._released:
                    self._redactions.popleft()
            ready.append(piece)
        return ready


class _AlsoReasoning:
    """Shows a scanner the reasoning too, as text on lines of its own."""

    def __init__(self, scanner: _Scanner) -> None:
        self._scanner, self._is_reasoning = scanner, False

    async def push(self, pieces: list[Piece], last: bool) -> list[Piece]:
        shown = []
        for piece in pieces:
            if piece.reasoning is not None:
                piece.text = piece.reasoning
            if piece.text and self._is_reasoning != (piece.reasoning is not None):
                self._is_reasoning = not self._is_reasoning
                shown.append(Piece(self, _NO_EVENT, "\n"))
            shown.append(piece)
        ready = [each for each in await self._scanner.push(shown, last) if each.item is not self]
        for piece in ready:
            if piece.reasoning is not None:
                piece.reasoning, piece.text = piece.text, ""
        return ready


class _Whole:
    """For a check that needs the whole text. One that cannot stop or change it holds nothing."""

    def __init__(self, call: Call, check: Check, *, holds: bool) -> None:
        self._call, self._check, self._holds = call, check, holds
        self._pieces: list[Piece] = []
        self._texts: list[str] = []

    async def push(self, pieces: list[Piece], last: bool) -> list[Piece]:
        self._pieces += pieces if self._holds else [p for p in pieces if p.is_structured]
        self._texts += (piece.text for piece in pieces)
        if last:
            await self._judge()
        return pieces if not self._holds else self._pieces if last else []

    async def _judge(self) -> None:
        text, structured = "".join(self._texts), [p for p in self._pieces if p.is_structured]
        if not text or isinstance(self._check, SpanCheck):
            for piece in structured:
                piece.item = await run_checks(self._call, [self._check], piece.item)
        if text and (checked := await run_checks(self._call, [self._check], text)) != text:
            for piece in self._pieces:
                if piece.text:
                    piece.text, checked = checked, ""


class CheckedStream:
    def __init__(self, call: Call, checks: Sequence[Check]) -> None:
        self._call = call
        self._stages = [stage for check in checks if (stage := _stage(call, check))]
        self._sees_reasoning = any(isinstance(each, _AlsoReasoning) for each in self._stages)
        self._reasoning: str | None = None
        self._is_checked = any(rule_of(check).startswith("check.") for check in checks)
        self._must_follow = self._is_checked
        self._blocks: dict[Hashable, tuple[list[str], list[str]]] = {}
        """Each text of a provider's reply so far: as it came, and as it was handed on."""
        self._latest: tuple[list[str], list[str]] = [""], [""]
        self._changed = False

    def put_first(self, stages: Sequence[Stage]) -> None:
        """They have the text before the checks do."""
        self._stages[:0] = stages
        self._must_follow = self._must_follow or bool(stages)

    async def push(self, item: Any, event: Event | None) -> list[Any]:
        if not self._stages:
            return [item]
        if event is not None and event.unfollowable and self._must_follow:
            raise ConfigError(
                "Checks and repairs cannot follow this stream, which has several choices or comes "
                "from chat.completions.stream(). Use chat.completions.create(stream=True), "
                "with n=1."
            )
        if isinstance(item, bytes | bytearray) and self._is_checked:
            raise ConfigError("Checks cannot follow bytes. Yield text, and encode it outside.")
        text = item if isinstance(item, str) else event.text if event else ""
        is_structured = event is None and not isinstance(item, str)
        if is_structured and self._is_checked:
            note_if_unfollowable(self._call, item)
        pieces = [Piece(item, event, text, is_structured)]
        if self._sees_reasoning and event is not None and event.reasoning:
            pieces.insert(0, Piece(None, _NO_EVENT, "", reasoning=event.reasoning))
        return await self._through(pieces, last=False)

    async def finish(self) -> list[Any]:
        return await self._through([], last=True)

    async def _through(self, pieces: list[Piece], last: bool) -> list[Any]:
        for stage in self._stages:
            pieces = await stage.push(pieces, last)
        items = []
        for piece in pieces:
            if piece.reasoning is not None:
                self._reasoning = piece.reasoning
            # A chunk of plain text that lay wholly inside a match has nothing left to say.
            elif piece.text or piece.event or piece.is_structured or not piece.item:
                items.append(self._rebuilt(piece))
        return items

    def _rebuilt(self, piece: Piece) -> Any:
        item, event = piece.item, piece.event
        if event is None:
            return item if piece.is_structured else piece.text
        checked, self._reasoning = self._reasoning, None
        if checked is not None:
            self._note(("reasoning", event.block), event.reasoning, checked)
            if checked != event.reasoning:
                item = map_texts(item, lambda text, _: checked if text == event.reasoning else text)
        if event.text:
            self._note((event.block, get(item, "content_index")), event.text, piece.text)
            if piece.text != event.text:
                item = self._call.config.providers.with_text(item, piece.text)
        return (
            self._with_echoes_mended(item, event) if self._changed and event.repeats_text else item
        )

    def _note(self, block: Hashable, came: str, went: str) -> None:
        self._latest = self._blocks.setdefault(block, ([], []))
        self._latest[0].append(came)
        self._latest[1].append(went)
        self._changed = self._changed or came != went

    def _with_echoes_mended(self, item: Any, event: Event) -> Any:
        """Closing events and snapshots say the text again, and must say what was handed on."""
        is_helpers = event.provider == "anthropic" and get(item, "type") == "text"
        if event.text or is_helpers:
            item = copy.copy(item)
            if is_helpers:
                put(item, "text", self._latest[1][-1])
            if get(item, "snapshot") is not None:
                put(item, "snapshot", "".join(self._latest[1]))
            return item
        if get(item, "delta") is not None:
            return item  # no echo, and mending each would take quadratic time
        handed_on = {"".join(came): "".join(went) for came, went in self._blocks.values()}
        return map_texts(item, lambda text, _: handed_on.get(text, text))


def _stage(call: Call, check: Check | None) -> Stage | None:
    while isinstance(check, Wrapper) and (inner := check.for_stream()) is not check:
        check = inner
    if check is None:
        return None
    holds = can_refuse(call.config, check)
    if not (holds and isinstance(check, SpanCheck)):
        return _Whole(call, check, holds=holds)
    if rule_of(check).startswith("check.") and repairs(call, "decision.reasoning"):
        return _AlsoReasoning(_Scanner(call, check))
    return _Scanner(call, check)
