"""Time, behind one object that a test can replace."""

import time


class Clock:
    """The system's clock. ``Guard(clock=...)`` takes a subclass."""

    def now(self) -> float:
        """Monotonic seconds, for durations."""
        return time.monotonic()

    def time(self) -> float:
        """Seconds since the epoch, for moments that other processes read."""
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def asleep(self, seconds: float) -> None:
        import asyncio

        await asyncio.sleep(seconds)
