"""Where a tool call starts in a reply. A whole reply and a stream are searched by the same code."""

import re
from collections.abc import Callable, Collection
from typing import Literal

from agentguard.parsing.markup.formats import MARKERS, NAME
from agentguard.parsing.markup.prose import Prose
from agentguard.values.patterns import LazyPattern

_GAP = r"\s{0,40}+"
_ANY_MARKER = "|".join(map(re.escape, MARKERS))
_MARKER = LazyPattern(_ANY_MARKER)
_LONGEST_MARKER = max(map(len, MARKERS))
# After a tag that is only mentioned comes a sentence, as in "<tool_call> and </tool_call>".
_CALL_FOLLOWS = LazyPattern(rf"{_GAP}(?:{NAME}(?! </){_GAP})?(?:[<{{\[(`]|\s|\Z)")

# Calls with no marker, step by step so that the start of one can be told too.
_JSON_NAME = (*'"name"', _GAP, ":", _GAP, '"', f"({NAME})", '"', _GAP, ",", _GAP, '"')
_JSON_TYPE = (*'"type"', _GAP, ":", _GAP, *'"function"', _GAP, ",", _GAP)
_UNMARKED = (
    *(
        (r"\[?+", _GAP, r"\{", _GAP, *kind, *_JSON_NAME, *key, '"')
        for kind in ((), _JSON_TYPE)
        for key in ("arguments", "parameters")
    ),
    (r"\[", _GAP, f"({NAME})", r"\(", _GAP, r"\w{1,128}+", _GAP, "="),
    (r"\[", _GAP, f"({NAME})", r"\(", _GAP, r"\)"),
)
_UNMARKED_CALL = LazyPattern("|".join(map("".join, _UNMARKED)))
_UNMARKED_START = LazyPattern(
    "|".join("".join(rf"(?:{step}|\Z)" for step in steps) for steps in _UNMARKED)
)
_HINT = LazyPattern(rf'{_ANY_MARKER}|"arguments"|"parameters"|\[{_GAP}{NAME}\(')

Opening = Literal["marked", "unmarked"]


def may_hold_call(text: str) -> bool:
    return _HINT.search(text) is not None


class Openings:
    def __init__(self, tool_names: Callable[[], Collection[str]]) -> None:
        self._tool_names = tool_names
        self._names: Collection[str] | None = None
        self._prose = Prose()
        self._undecided = False

    def find(self, text: str, at: int, *, ended: bool) -> tuple[int, Opening | None]:
        """The next place where a call starts. With ``None``, where to go on with more text."""
        while True:
            if not self._undecided:
                at, is_mark = self._prose.next_mark(text, at, ended=ended)
                if not is_mark:
                    return at, None
            opening, self._undecided = self._judge(text, at, ended)
            if opening or self._undecided:
                return at, opening
            at += 1

    def _judge(self, text: str, at: int, ended: bool) -> tuple[Opening | None, bool]:
        """What starts here, and whether only more text can tell."""
        if marker := _MARKER.match(text, at):
            if marker[0][-1] not in ">]":
                return "marked", False
            follows = _CALL_FOLLOWS.match(text, marker.end())
            if follows and follows.end() == len(text) and not ended:
                return None, True
            return "marked" if follows else None, False
        if not ended and len(text) - at < _LONGEST_MARKER:
            rest = text[at:]
            if any(marker.startswith(rest) for marker in MARKERS):
                return None, True
        if not (self._prose.opens_line and text[at] in "[{"):
            return None, False
        if call := _UNMARKED_CALL.match(text, at):
            if self._names is None:
                self._names = self._tool_names()
            return "unmarked" if call[call.lastindex or 0] in self._names else None, False
        return None, not ended and _UNMARKED_START.fullmatch(text, at) is not None
