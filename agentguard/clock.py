"""Time, behind one object that a test can replace."""

import time


class Clock:
    """The system's clock. ``Guard(clock=...)`` takes an instance of a subclass."""

    def now(self) -> float:
        """Monotonic seconds, for durations."""
        return time.monotonic()

    def time(self) -> float:
        """Seconds since the epoch, for moments that other processes read."""
        return time.time()

    def sleep(self, seconds: float) -> None:
        """Block the thread for ``seconds``."""
        time.sleep(seconds)

    async def asleep(self, seconds: float) -> None:
        """Wait for ``seconds`` without blocking the event loop."""
        import asyncio

        await asyncio.sleep(seconds)
