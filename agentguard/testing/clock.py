"""A clock that moves only when it is told to."""

import asyncio

from agentguard.clock import Clock


class FakeClock(Clock):
    """A clock for ``Guard(clock=...)`` on which sleeping takes no time.

    It governs waits, cool-downs and budgets. A ``timeout`` is a real wait, and ignores it.
    ``epoch`` is the time at which it starts, in seconds since 1970.
    """

    def __init__(self, epoch: float = 1_800_000_000.0) -> None:
        self.sleeps: list[float] = []
        """The seconds of each sleep that was asked for."""
        self._epoch = epoch
        self._elapsed = 0.0

    def advance(self, seconds: float) -> None:
        """Move the time forward by ``seconds``."""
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
