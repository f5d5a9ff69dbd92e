"""A check that finds stretches of text, and so can work on a stream as it passes."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from agentguard.engine.check import BuiltIn

LOOK_BEHIND = 400
"""How much text before a span a finder may depend on."""


class Span(NamedTuple):
    start: int
    end: int
    label: str
    weak: bool = False
    """Worth a warning, whatever the check's action."""

    @property
    def marker(self) -> str:
        return f"[{self.label.upper().replace(' ', '_')}]"


class SpanCheck(BuiltIn):
    redacts = False

    def find(self, text: str) -> list[Span]:
        raise NotImplementedError

    def find_each(self, texts: Sequence[str]) -> list[list[Span]]:
        """``find`` for each of ``texts``. A check may do part of its work once for them all."""
        return [self.find(text) for text in texts]

    def settled(self, text: str, at: int) -> int:
        """The last position, at or before ``at``, that no span could come to lie across.

        Whatever is added to ``text``, the spans before that position stay as they are. Spans that
        reach the end of the text, and those that ``find`` gives now, need not be considered.
        """
        return 0

    def verdict(self, spans: Sequence[Span], redacted: Any) -> Any:
        raise NotImplementedError


def merged(spans: Iterable[Span]) -> list[Span]:
    """The spans to redact, in order. Those that overlap become one, so that no part is left."""
    result: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end, span.label)):
        if span.weak:
            continue
        if result and span.start < result[-1].end:
            result[-1] = result[-1]._replace(end=max(span.end, result[-1].end))
        else:
            result.append(span)
    return result


def redact(text: str, spans: Iterable[Span], offset: int = 0) -> str:
    """``text`` starts at ``offset``. A marker goes where its span starts. ``spans`` are merged."""
    pieces, done = [], 0
    for span in spans:
        start, end = span.start - offset, span.end - offset
        if end > 0 and start < len(text):
            pieces += [text[done:start], span.marker] if start >= 0 else []
            done = end
    return "".join([*pieces, text[done:]])
