"""A case's writes: how often each tool was called, and the values that every run agreed on."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pydantic import BaseModel

from agentguard.gate.baseline_values import Value, Values, is_exempt, values_of
from agentguard.parsing.claims.tools import is_named_as_read
from agentguard.testing.trajectory import ToolCall
from agentguard.text import clip

# A write that failed, or whose end is unknown, may still have had its effect, so it ran.
_NOT_RUN = {
    "refused": "was refused",
    "blocked": "was refused",
    "denied": "was refused",
    "waiting": "waited for approval",
    "repeated": "was answered from an earlier call",
}
_NEVER = "ran 0 times"
_MOST_NAMED = 6


class Calls(NamedTuple):
    """Of one tool in one run."""

    times: str
    """Such as "ran 2 times". Test mode refuses writes, so those that did not run count too."""
    values: list[Values]


class StoredWrite(BaseModel):
    counts: list[str]
    """Each count that was seen."""
    arguments: list[dict[str, Value]] = []
    """The stable values of each call. If the runs differed, of each distinct call."""


def writes_of(calls: Iterable[ToolCall], exempt: Sequence[str] = ()) -> dict[str, Calls]:
    by_tool: dict[str, list[ToolCall]] = defaultdict(list)
    for call in calls:
        if call.effect != "read" if call.effect else not is_named_as_read(call.tool_name):
            by_tool[call.tool_name].append(call)
    return {tool: _summary(made, exempt) for tool, made in sorted(by_tool.items())}


def stable_writes(
    runs: Sequence[dict[str, Calls]], exempt: Sequence[str]
) -> tuple[dict[str, StoredWrite], list[str]]:
    """What to store of a case's runs, and each ``tool.parameter`` that varied between them."""
    stored, varied = {}, []
    for tool in sorted({tool for run in runs for tool in run}):
        made = [run[tool].values for run in runs if tool in run]
        paths = {p for calls in made for call in calls for p in call if call[p] is not None}
        paths = {path for path in paths if not is_exempt(tool, path, exempt)}
        stable = {p for p in paths if len({tuple(_shown(calls, p)) for calls in made}) == 1}
        varied += [f"{tool}.{path}" for path in sorted(paths - stable)]
        kept = [_reduced(calls, stable) for calls in made]
        agree = all(each == kept[0] for each in kept)
        texts = kept[0] if agree else sorted({call for each in kept for call in each})
        stored[tool] = StoredWrite(
            counts=sorted({run[tool].times if tool in run else _NEVER for run in runs}),
            arguments=[json.loads(text) for text in texts] if stable else [],
        )
    return stored, varied


def write_changes(
    stored: dict[str, StoredWrite], run: dict[str, Calls], exempt: Sequence[str]
) -> str:
    """How a run's writes differ from the stored ones. Empty if they do not."""
    found = []
    for tool in sorted(stored.keys() | run.keys()):
        was, now = stored.get(tool, StoredWrite(counts=[_NEVER])), run.get(tool, Calls(_NEVER, []))
        parts = _changed_values(tool, was, now, exempt) if now.values else []
        if now.times not in was.counts:
            parts.insert(0, f"{now.times}, {_as_before(was.counts, now.times)}")
        if more := parts[_MOST_NAMED:]:
            parts[_MOST_NAMED:] = [f"and {len(more)} more"]
        if parts:
            found.append(f"{tool} {'; '.join(parts)}")
    return "; ".join(found)


def _summary(calls: list[ToolCall], exempt: Sequence[str]) -> Calls:
    ends = Counter(_NOT_RUN.get(call.status, "ran") for call in calls)
    count = " and ".join(f"{end} {n} time{'s' * (n != 1)}" for end, n in sorted(ends.items()))
    # A call that was refused and then put right does not make the right values unstable.
    accepted = [call for call in calls if _NOT_RUN.get(call.status) != "was refused"]
    return Calls(count, [values_of(c.arguments, c.tool_name, exempt) for c in accepted or calls])


def _as_before(counts: list[str], now: str) -> str:
    split = [count.rsplit(" ", 2) for count in counts]
    if all(len(words) == 3 and words[0] == now.rsplit(" ", 2)[0] for words in split):
        return f"was {' or '.join(words[1] for words in split)}"
    return f"and before it {' or '.join(counts)}"


def _changed_values(tool: str, was: StoredWrite, now: Calls, exempt: Sequence[str]) -> list[str]:
    before: list[Values] = [{**call} for call in was.arguments]
    paths = {path for call in before for path in call if not is_exempt(tool, path, exempt)}
    parts = [
        f"{path} {clip(' and '.join(new), 200)}, was {clip(' and '.join(old), 200)}"
        for path in sorted(paths)
        if (new := _shown(now.values, path)) != (old := _shown(before, path))
    ]
    if parts or not paths:
        return parts
    # Each value is known, but two payments may have swapped their amounts.
    old, new = _reduced(before, paths), _reduced(now.values, paths)
    is_exact = was.counts == [now.times] and len(old) == len(new)
    if old == new or (not is_exact and {*new} <= {*old}):
        return []
    return [f"got {clip(' and '.join(new), 300)}, was {clip(' and '.join(old), 300)}"]


def _shown(calls: list[Values], path: str) -> list[str]:
    """The distinct values of a parameter. As JSON, in which true is not 1."""
    held = (call.get(path) for call in calls)
    shown = {json.dumps(value, ensure_ascii=False) for value in held if value is not None}
    return sorted(shown) or ["(not shown)" if any(path in call for call in calls) else "(absent)"]


def _reduced(calls: list[Values], paths: set[str]) -> list[str]:
    """Each call with only these parameters, in an order that does not depend on the agent's."""
    kept = ({p: v for p, v in call.items() if p in paths and v is not None} for call in calls)
    return sorted(json.dumps(call, sort_keys=True, ensure_ascii=False) for call in kept)
