"""The stretches of time that a page can show, and their division into a chart's periods."""

import math
from datetime import timedelta
from typing import NamedTuple

from agentguard.console.formats import day, local


class Range(NamedTuple):
    name: str
    periods: int
    seconds_each: int

    def bounds(self, now: float) -> tuple[float, float]:
        """Periods begin on the local hour or day, so the last one is not over yet."""
        offset = (local(now).utcoffset() or timedelta()).total_seconds()
        end = (math.floor((now + offset) / self.seconds_each) + 1) * self.seconds_each - offset
        return end - self.periods * self.seconds_each, end

    def tick(self, start: float) -> str:
        return f"{local(start):%H:%M}" if self.periods * self.seconds_each <= _DAY else day(start)


_DAY = 86_400
RANGES = {
    "1h": Range("hour", 30, 120),
    "24h": Range("24 hours", 24, 3_600),
    "7d": Range("7 days", 28, _DAY // 4),
    "30d": Range("30 days", 30, _DAY),
}
