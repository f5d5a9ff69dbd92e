"""A session's history in the store: a line of JSON for each record, under one key.

A write adds its line without parsing the others. When the value is full, the tool that takes the
most room loses its oldest lines, and a gap says so.
"""

import json
from collections import Counter
from typing import Any

from agentguard.history.records import CallRecord

PREFIX = "history:"
MOST_RECORDS = 300
MOST_CHARS = 200_000
LONGEST_RECORD = 50_000
ANY_TOOL = "*"
"""The name of a gap that stands for too many tools to list."""
_MOST_GAPS = 100


def line_of(record: CallRecord, *, whole: bool) -> str:
    return _line(record.as_json(LONGEST_RECORD if whole else 0))


def with_line(stored: str, line: str) -> str:
    """A line for the same record is replaced, so sending one twice does no harm."""
    if (start := stored.find(line[: line.index(",") + 1])) >= 0:
        end = stored.find("\n", start + 1)
        return stored[:start] + line + (stored[end:] if end >= 0 else "")
    stored += line
    is_full = len(stored) > MOST_CHARS or stored.count("\n") > MOST_RECORDS
    return _trimmed(stored) if is_full else stored


def records_in(stored: str) -> list[CallRecord]:
    return [CallRecord.from_json(json.loads(line)) for line in stored.split("\n") if line]


def _line(data: dict[str, Any]) -> str:
    # In ASCII, since a store may not take every string that Python does.
    return "\n" + json.dumps(data, separators=(",", ":"))


def _trimmed(stored: str) -> str:
    """By a quarter, so that most writes need not trim."""
    lines = [(json.loads(line), f"\n{line}") for line in stored.split("\n") if line]
    gaps = {data["name"]: data for data, _ in lines if data["id"] is None}
    kept = [(data, line) for data, line in lines if data["id"] is not None]
    sizes = Counter[str]()
    for data, line in kept:
        sizes[data["name"]] += len(line)
    while len(kept) + len(gaps) > 0.75 * MOST_RECORDS or sizes.total() > 0.75 * MOST_CHARS:
        ((largest, _),) = sizes.most_common(1)
        data, line = kept.pop(next(i for i, (d, _) in enumerate(kept) if d["name"] == largest))
        sizes[largest] -= len(line)
        name = largest if largest in gaps or len(gaps) < _MOST_GAPS else ANY_TOOL
        gap = CallRecord.from_json(data | {"name": name}).as_gap()
        if earlier := gaps.get(name):
            gap.at, gap.took_effect = (
                max(gap.at, earlier["at"]),
                gap.took_effect or earlier["effect"],
            )
        gaps[name] = gap.as_json(0)
    return "".join([*map(_line, gaps.values()), *(line for _, line in kept)])
