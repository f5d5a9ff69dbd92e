"""A clock that moves only when it is told to."""

import asyncio

from agentguard.clock import Clock


class FakeClock(Clock):
    """For ``Guard(clock=...)``. Sleeping takes no time; ``sleeps`` lists what was asked for.

    It governs waits, cool-downs and budgets. A ``timeout`` is a real wait, and ignores it.
    """

    def __init__(self, epoch: float = 1_800_000_000.0) -> None:
        self.sleeps: list[float] = []
        self._epoch = epoch
        self._elapsed = 0.0

    def advance(self, seconds: float) -> None:
        self._elapsed += seconds

    def now(self) -> float:
        return self._elapsed

    def time(self) -> float:
        return self._epoch + self._elapsed

    def sleep(self, seconds: float) -> None:
        self.sleeps.append(seconds)
        self.advance(seconds)

    async def asleep(self, seconds: float) -> None:
        self.sleep(seconds)
        await asyncio.sleep(0)
