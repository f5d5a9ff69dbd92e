"""Carrying a trial into thread pools, where a write would otherwise run for real, and unseen."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from agentguard.core.harness import HARNESS, Harness


@functools.cache
def follow_into_pools() -> None:
    """Wraps ``submit``, which ``run_in_executor`` uses too. Outside a trial nothing changes.

    A bare thread is not followed: it may live on to serve real traffic.
    """
    submit: Any = ThreadPoolExecutor.submit

    @functools.wraps(submit)
    def carrying(pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (harness := HARNESS.get()) is not None:
            function = functools.partial(_under, harness, function)
        return submit(pool, function, *args, **kwargs)

    ThreadPoolExecutor.submit = carrying  # type: ignore[method-assign]


def _under(harness: Harness, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = HARNESS.set(harness)
    try:
        return function(*args, **kwargs)
    finally:
        HARNESS.reset(token)
