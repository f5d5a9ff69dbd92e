"""A comparison as one HTML page that needs no other file, and runs no script."""

import re
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from agentguard.gate.comparison import summary
from agentguard.gate.comparison.changes import CaseComparison, Change, Comparison
from agentguard.gate.comparison.reading import CaseRun, Turn
from agentguard.text import clip, printable

_LONGEST_TEXT, _MOST_CALLS, _MOST_DIFFED = 4_000, 50, 1_500
# A word or a number, or else one character, since Chinese has no spaces.
_WORD = re.compile(r"[A-Za-z0-9_]+(?:[.,'][A-Za-z0-9]+)*\s*|.", re.DOTALL)

Marked = list[tuple[str, bool]]
"""Pieces of text, and whether the other side lacks each."""


def html_page(comparison: Comparison) -> str:
    pages = Environment(
        loader=PackageLoader("agentguard.gate.comparison", ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=StrictUndefined,
    )
    pages.filters["text"] = _as_text
    return pages.get_template("page.html").render(
        comparison=comparison,
        summary=summary,
        numbers={case.name: number for number, case in enumerate(comparison.cases, 1)},
        bars=_bars,
        turns=_turns,
        calls=_calls,
    )


def _as_text(text: str) -> str:
    """Control and direction characters are shown, where a browser would hide or obey them."""
    lines = text.replace("\r\n", "\n").replace("\u3000", "  ").replace("\t", "    ").split("\n")
    return "\n".join(printable(line.replace("\xa0", " ")) for line in lines)


def _bars(change: Change) -> list[dict[str, float] | None]:
    """The old and the new mean and interval, in percent of a scale that starts at 0."""
    sides = (change.old, change.new)
    ends = [max(side.value, *(side.interval or (0,))) for side in sides if side]
    top = 1 if change.measure == "pass rate" else max(ends, default=0) or 1
    bars: list[dict[str, float] | None] = []
    for side in sides:
        if side is None:
            bars.append(None)
            continue
        low, high = side.interval or (side.value, side.value)
        spans = {"value": side.value, "low": low, "width": high - low}
        bars.append({name: round(span / top * 100, 1) for name, span in spans.items()})
    return bars


def _turns(case: CaseComparison) -> list[dict[str, Any]]:
    rows = []
    for old, new in zip_longest(*(run.turns if run else [] for run in case.shown)):
        asked = dict.fromkeys(clip(turn.message, _LONGEST_TEXT) for turn in (old, new) if turn)
        rows.append({"asked": [*asked], "answers": _marked(_words(old), _words(new))})
    return rows


def _words(turn: Turn | None) -> list[str] | None:
    return _WORD.findall(clip(turn.error or turn.content, _LONGEST_TEXT)) if turn else None


def _calls(case: CaseComparison) -> tuple[Marked | None, Marked | None]:
    def lines(run: CaseRun | None) -> list[str] | None:
        return None if run is None else [*map(summary.call_line, run.tool_calls[:_MOST_CALLS])]

    old, new = case.shown
    return _marked(lines(old), lines(new), joined=False)


def _marked(
    old: list[str] | None, new: list[str] | None, joined: bool = True
) -> tuple[Marked | None, Marked | None]:
    if old is None or new is None or len(old) + len(new) > _MOST_DIFFED:  # it takes square time
        return _unmarked(old), _unmarked(new)
    sides: tuple[Marked, Marked] = ([], [])
    for kind, a, b, c, d in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        for side, pieces in zip(sides, (old[a:b], new[c:d]), strict=True):
            parts = ["".join(pieces)] if joined and pieces else pieces
            side += [(part, kind != "equal") for part in parts]
    return sides


def _unmarked(pieces: list[str] | None) -> Marked | None:
    return None if pieces is None else [(piece, False) for piece in pieces]
