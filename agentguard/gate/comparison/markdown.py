"""A comparison as a pull request's comment.

Text from a user or a model goes only into code spans. Escaping would not do:
GitHub looks for @mentions and #123 in the text that is left after the Markdown is rendered.
"""

import html
import re
from itertools import zip_longest

from agentguard.gate.comparison import summary
from agentguard.gate.comparison.changes import CaseComparison, Change, Comparison
from agentguard.gate.comparison.reading import CaseRun
from agentguard.text import clip, printable

MAX_BYTES = 60_000
"""GitHub takes 65,536 characters. The rest is for what a workflow adds."""
_MOST_CALLS, _MOST_TURNS, _LONGEST_TEXT = 12, 3, 600
_CLOSING_BYTES = 300


def markdown(comparison: Comparison) -> str:
    old, new = comparison.old, comparison.new
    counts = ", ".join(f"{n} {status}" for status, n in summary.tally(comparison).items())
    head = [
        f"## agentguard compare: {comparison.verdict}\n",
        f"**{summary.headline(comparison)}** Cases: {counts}.\n",
        f"{_code(new.suite, 100)}, from {_code(old.file, 100)} to {_code(new.file, 100)}\n",
        _measures(comparison.totals),
        *(f"> {clip(note, 400)}\n" for note in comparison.notes),
        f"<sub>{summary.method(comparison)}</sub>\n",
    ]
    findings = [
        f"- **{status}** {_code(case.name, 150) if case else 'all cases'}: {_code(cause)}"
        for status, case, cause in summary.findings(comparison)
    ]
    room = MAX_BYTES - _size(head) - _CLOSING_BYTES
    listed = _fitting(findings, room // 2)
    if left := len(findings) - len(listed):
        listed.append(f"- and {left} more")
    shown = _fitting([*map(_case, comparison.cases)], room - _size(listed))
    if left := len(comparison.cases) - len(shown):
        shown.append(f"{left} more cases do not fit in a comment. `--html` shows them all.\n")
    return "\n".join([*head[:-1], *listed, "", *shown, head[-1]])


def _case(case: CaseComparison) -> str:
    old, new = case.shown
    asked = [turn.message for run in (new or old,) if run for turn in run.turns[-_MOST_TURNS:]]
    name = html.escape(clip(printable(case.name), 150))  # this line is HTML, and not Markdown
    lines = [
        f"<details><summary><b>{case.status}</b> <code>{name}</code></summary>\n",
        *(f"User: {_code(message)}\n" for message in asked),
        "| | Old | New |\n| --- | --- | --- |",
    ]
    for label, cells in (("Answer", _answers), ("Call", _calls), ("Failure", _failures)):
        rows = zip_longest(*(cells(run) if run else [] for run in (old, new)), fillvalue="")
        lines += [f"| {label} | {_cell(was)} | {_cell(now)} |" for was, now in rows]
    lines += ["", _measures(case.changes) if case.changes else "", "</details>\n"]
    return "\n".join(lines)


def _answers(run: CaseRun) -> list[str]:
    return [turn.error or turn.content for turn in run.turns[-_MOST_TURNS:]]


def _calls(run: CaseRun) -> list[str]:
    more = len(run.tool_calls) - _MOST_CALLS
    calls = [summary.call_line(call, 200) for call in run.tool_calls[:_MOST_CALLS]]
    return calls + [f"and {more} more"] * (more > 0)


def _failures(run: CaseRun) -> list[str]:
    return [failure.message for failure in run.failures[:3]]


def _measures(changes: list[Change]) -> str:
    rows = ["| | Old | New | Difference | |", "| --- | --- | --- | ---: | --- |"]
    for change in changes:
        old, new = (summary.with_interval(change.measure, e) for e in (change.old, change.new))
        verdict = summary.verdict(change)
        verdict = f"**{verdict}**" if verdict in ("worse", "better") else verdict
        name = change.measure.capitalize()
        rows.append(f"| {name} | {old} | {new} | {summary.difference(change)} | {verdict} |")
    return "\n".join(rows) + "\n"


def _code(text: str, limit: int = _LONGEST_TEXT) -> str:
    """A code span on one line, with a fence longer than any run of backticks in it."""
    text = clip(printable(text[: limit + 1].replace("\r\n", "\n").replace("\n", " ↵ ")), limit)
    if not text.strip():
        return "(empty)"
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}"


def _cell(text: str) -> str:
    """A pipe ends a cell even inside a code span."""
    # Renderers differ on a pipe that follows a backslash, so a space goes between the two.
    return _code(text).replace("\\|", "\\ |").replace("|", "\\|") if text else ""


def _fitting(parts: list[str], room: int) -> list[str]:
    for count, part in enumerate(parts):
        if (room := room - _size([part])) < 0:
            return parts[:count]
    return [*parts]


def _size(parts: list[str]) -> int:
    return sum(len(part.encode()) + 1 for part in parts)
