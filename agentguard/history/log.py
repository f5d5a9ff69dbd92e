"""A run's tool calls, in bounded memory."""

import threading
from collections import deque
from itertools import count, takewhile
from operator import attrgetter

from agentguard.history.records import CallRecord

ROOM = 8_000_000
"""About how many bytes of records a run keeps."""
RECORD = 2_000
"""What a record counts for, beside its arguments and result."""

_numbers = count(1)


class _OfTool:
    __slots__ = ("count", "gap", "records", "size")

    def __init__(self) -> None:
        self.records: deque[CallRecord] = deque()
        self.gap: CallRecord | None = None
        self.size = self.count = 0

    def has_taken_effect(self) -> bool:
        writes = takewhile(attrgetter("is_write"), reversed(self.records))
        return any(each.took_effect for each in writes) or bool(self.gap and self.gap.took_effect)


class CallLog:
    """When it is full, the tool that takes the most room loses its oldest records.

    So a thousand searches do not push out the one refund.
    """

    def __init__(self) -> None:
        self.added = 0
        """The size of all records so far, dropped ones included."""
        self._tools: dict[str, _OfTool] = {}
        self._size = 0
        self.lock = threading.RLock()

    def add(self, record: CallRecord) -> None:
        with self.lock:
            tool = self._tools.get(record.name) or self._tools.setdefault(record.name, _OfTool())
            record.number = record.number or next(_numbers)
            tool.records.append(record)
            tool.count += 1
            tool.size += record.size
            self._size += record.size
            self.added += record.size
            while self._size > ROOM and self._drop_for(record):
                pass

    def of(self, name: str | None) -> list[CallRecord]:
        """Oldest first, with a gap where records were dropped."""
        if name is None:
            return self.since(0)
        with self.lock:
            if (tool := self._tools.get(name)) is None:
                return []
            return [tool.gap, *tool.records] if tool.gap else [*tool.records]

    def since(self, number: int) -> list[CallRecord]:
        found: list[CallRecord] = []
        with self.lock:
            for tool in self._tools.values():
                found += takewhile(lambda each: each.number > number, reversed(tool.records))
                if tool.gap is not None and tool.gap.number > number:
                    found.append(tool.gap)
        return sorted(found, key=attrgetter("number"))

    def effective(self) -> list[str]:
        """The names of the writes that have taken effect."""
        with self.lock:
            return [name for name, tool in self._tools.items() if tool.has_taken_effect()]

    def counts(self) -> dict[str, int]:
        """How often each tool was called."""
        with self.lock:
            return {name: tool.count for name, tool in self._tools.items()}

    def _drop_for(self, newest: CallRecord) -> bool:
        tools = [t for t in self._tools.values() if t.records and t.records[0] is not newest]
        if not tools:
            return False
        tool = max(tools, key=attrgetter("size"))
        oldest = [tool.records.popleft() for _ in range(len(tool.records) // 10 or 1)]
        took_effect = any(each.took_effect for each in (*oldest, tool.gap) if each is not None)
        tool.gap = oldest[-1].as_gap()
        tool.gap.took_effect = took_effect
        size = sum(each.size for each in oldest)
        tool.size -= size
        self._size -= size
        return True
