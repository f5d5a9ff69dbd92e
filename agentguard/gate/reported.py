"""The tool calls that a reply lists, joined with those that a guard recorded."""

from collections import defaultdict
from typing import Any

from agentguard.testing.trajectory import ToolCall, Trajectory

_SHORTENED = ("***", "...", "…", "redacted")


def add_reported(path: Trajectory, reported: list[ToolCall]) -> bool:
    """Add the calls that only the reply has. Returns whether the order of all calls is known.

    A call that both have is kept as the guard recorded it.
    """
    recorded, dropped = path.tool_calls, path.dropped
    pairs, names = _pairs(recorded, reported), {call.tool_name for call in recorded}
    ahead_of: dict[int, list[ToolCall]] = {}
    waiting: list[ToolCall] = []
    for number, call in enumerate(reported):
        if number in pairs:
            ahead_of[pairs[number]], waiting = waiting, []
        elif dropped and call.tool_name in names:
            dropped -= 1  # the guard has counted it
        else:
            waiting.append(call)
    calls = [each for at, call in enumerate(recorded) for each in (*ahead_of.get(at, ()), call)]
    path.tool_calls = calls + waiting
    return len(pairs) == len(recorded) or len(path.tool_calls) == len(recorded)


def _pairs(recorded: list[ToolCall], reported: list[ToolCall]) -> dict[int, int]:
    """For each reported call that the guard saw too, its place among the recorded ones."""
    free: dict[str, list[int]] = defaultdict(list)
    for at, call in enumerate(recorded):
        free[call.tool_name].append(at)
    pairs: dict[int, int] = {}
    # Equal arguments first, or a bare name would take the place of a call that is listed in full.
    for is_same in (_is_equal, _may_be):
        for number, call in enumerate(reported):
            places = free[call.tool_name] if number not in pairs else []
            found = next((at for at in places if is_same(call, recorded[at])), None)
            if found is not None:
                places.remove(found)
                pairs[number] = found
    return pairs


def _is_equal(listed: ToolCall, seen: ToolCall) -> bool:
    return listed.arguments is not None and listed.arguments in (seen.arguments, seen.given)


def _may_be(listed: ToolCall, seen: ToolCall) -> bool:
    """A reply may list arguments as they came or as they ran, and may leave out or mask some."""
    versions = [each for each in (seen.arguments, seen.given) if each is not None]
    return not versions or not all(_differs(listed.arguments, each) for each in versions)


def _differs(listed: Any, seen: Any) -> bool:
    if isinstance(listed, dict) and isinstance(seen, dict):
        return any(_differs(listed[key], seen[key]) for key in listed.keys() & seen.keys())
    if isinstance(listed, list) and isinstance(seen, list):
        return any(map(_differs, listed, seen))
    if not (isinstance(listed, str | int | float) and isinstance(seen, str | int | float)):
        return False
    text, whole = str(listed).casefold(), str(seen).casefold()
    is_start = isinstance(listed, str) and len(text) >= 20 and whole.startswith(text)
    return not (listed == seen or text == whole or is_start or any(m in text for m in _SHORTENED))
