"""Keeping the guard's own work on a large value from holding up an event loop."""

from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from agentguard.engine.call import Call
from agentguard.runtime.workers import Workers

R = TypeVar("R")

LARGE = 20_000
"""Characters, on which the slowest repair or check takes about a hundred times a thread's hop."""
_ITEM = 20
"""What an item of a list or dict counts for, beside its text."""
_SCALARS = frozenset({int, float, bool, type(None)})

# Python runs one thread at a time, so more of them would only take more turns from the loop.
_WORKERS = Workers("agentguard-large", limit=2)


def is_large(value: Any) -> bool:
    """Looks at no more of it than a large value has."""
    room, pending = LARGE, [value]
    for item in pending:
        if type(item) in _SCALARS:
            continue
        if isinstance(item, (str, bytes)):
            room -= len(item)
        else:
            parts = item if isinstance(item, (dict, list, tuple, set)) else _fields_of(item)
            if (room := room - _ITEM * len(parts)) >= 0:
                pending += parts.values() if isinstance(parts, dict) else parts
        if room < 0:
            return True
    return False


async def offloaded(call: Call, value: Any, work: Callable[..., R], *arguments: Any) -> R:
    """``work(*arguments)``, in a thread if the caller is async and ``value`` is large."""
    if not (call.is_async and is_large(value)):
        return work(*arguments)
    return await in_thread_for(call, work, *arguments)


async def in_thread_for(call: Call, work: Callable[..., R], *arguments: Any) -> R:
    # Violations are announced from here, since the application's hooks may need the loop.
    announcements: list[Callable[[], None]] = []
    call.progress.announcements = announcements
    try:
        return await in_thread(work, *arguments)
    finally:
        call.progress.announcements = None
        for announce in announcements:
            announce()


async def in_thread(work: Callable[..., R], *arguments: Any) -> R:
    try:
        result: R = await _WORKERS.arun(partial(copy_context().run, work, *arguments))
    except RuntimeError as error:
        if "during iteration" not in str(error):
            raise
        return work(*arguments)  # another task is changing the value, which on the loop none can
    return result


def _fields_of(item: Any) -> Any:
    kind = type(item)
    if hasattr(kind, "__pydantic_fields_set__"):
        return vars(item)
    return [getattr(item, name, None) for name in getattr(kind, "__dataclass_fields__", ())]
