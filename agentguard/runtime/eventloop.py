"""What this thread's event loop is doing, and clean-up that outlives a task's cancellation.

asyncio is slow to import, so a sync program is not made to.
"""

import inspect
import sys
from collections.abc import Coroutine
from contextlib import nullcontext, suppress
from functools import cache
from typing import Any

GRACE_SECONDS = 0.5
"""How long a caller that is cancelled still waits for its clean-up."""

_under_way: set[Any] = set()


def running_loop() -> Any:
    asyncio = sys.modules.get("asyncio")
    try:
        return None if asyncio is None else asyncio.get_running_loop()
    except (RuntimeError, AttributeError):  # none is running, or asyncio is still being imported
        return None


def on_event_loop() -> bool:
    """Whether blocking here would hold up other tasks."""
    return running_loop() is not None


def current_task() -> Any:
    return sys.modules["asyncio"].current_task() if on_event_loop() else None


def is_cancelled(error: BaseException) -> bool:
    """Whether the task's deadline has passed, even if ``error`` is only a result of that."""
    if not on_event_loop():
        return False
    import asyncio

    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) or bool(task and task.cancelling())


def start_shielded(work: Coroutine[Any, Any, None]) -> Any:
    """A task that goes on when its caller is cancelled, and when the loop shuts down."""
    _under_way.add(task := _cleanup_task()(work))  # the loop holds its tasks only weakly
    task.add_done_callback(_under_way.discard)
    return task


async def wait_briefly(task: Any) -> None:
    """For a caller that has been cancelled, and will raise that next."""
    import asyncio

    # An anyio scope cancels again at every await, unless it is told not to.
    anyio = sys.modules.get("anyio")
    scope = nullcontext() if anyio is None else anyio.CancelScope(shield=True)
    with scope, suppress(asyncio.CancelledError):
        await asyncio.wait([task], timeout=GRACE_SECONDS)


@cache
def _cleanup_task() -> Any:
    import asyncio

    class Cleanup(asyncio.Task[None]):
        def cancel(self, msg: Any = None) -> bool:
            """Not refused always, or a time-out inside the work could not end its wait."""
            # asyncio.run() cancels every task once its loop has stopped, and then waits for them.
            work: Any = self.get_coro()
            has_begun = inspect.getcoroutinestate(work) != inspect.CORO_CREATED
            return self.get_loop().is_running() and has_begun and super().cancel(msg)

    return Cleanup
