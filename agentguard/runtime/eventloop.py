"""What this thread's event loop is doing, asked without importing asyncio for a sync program."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


def running_loop() -> AbstractEventLoop | None:
    asyncio = sys.modules.get("asyncio")
    try:
        return None if asyncio is None else asyncio.get_running_loop()
    except (RuntimeError, AttributeError):  # none is running, or asyncio is still being imported
        return None


def on_event_loop() -> bool:
    """Whether blocking here would hold up other tasks."""
    return running_loop() is not None


def is_cancelled(error: BaseException) -> bool:
    """Whether the task's deadline has passed, even if ``error`` is only a result of that."""
    if not on_event_loop():
        return False
    import asyncio

    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) or bool(task and task.cancelling())
