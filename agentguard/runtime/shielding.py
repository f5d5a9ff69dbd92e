"""Clean-up that must finish although the task that started it is cancelled."""

import asyncio
import inspect
import sys
from collections.abc import Coroutine
from contextlib import nullcontext, suppress
from typing import Any

GRACE_SECONDS = 0.5
"""How long a caller that is cancelled still waits."""

_under_way: set[asyncio.Task[None]] = set()


class _Cleanup(asyncio.Task[None]):
    def cancel(self, msg: Any = None) -> bool:
        """Not refused always, or a time-out inside the work could not end its wait."""
        # asyncio.run() cancels every task once its loop has stopped, and then waits for them.
        work: Any = self.get_coro()
        has_begun = inspect.getcoroutinestate(work) != inspect.CORO_CREATED
        return self.get_loop().is_running() and has_begun and super().cancel(msg)


def start_shielded(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    _under_way.add(task := _Cleanup(work))  # the loop holds its tasks only weakly
    task.add_done_callback(_under_way.discard)
    return task


async def wait_briefly(task: asyncio.Task[None]) -> None:
    """For a caller that has been cancelled, and will raise that next."""
    # An anyio scope cancels again at every await, unless it is told not to.
    anyio = sys.modules.get("anyio")
    scope = nullcontext() if anyio is None else anyio.CancelScope(shield=True)
    with scope, suppress(asyncio.CancelledError):
        await asyncio.wait([task], timeout=GRACE_SECONDS)
