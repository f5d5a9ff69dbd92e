"""Carrying a trial into thread pools, where a write would otherwise run for real, and unseen."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from agentguard.engine.executor import EXECUTOR, Executor


@functools.cache
def follow_into_pools() -> None:
    """Wraps ``submit``, which ``run_in_executor`` uses too. Outside a trial nothing changes.

    A bare thread is not followed: it may live on to serve real traffic.
    """
    submit: Any = ThreadPoolExecutor.submit

    @functools.wraps(submit)
    def carrying(pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (executor := EXECUTOR.get()) is not None:
            function = functools.partial(_under, executor, function)
        return submit(pool, function, *args, **kwargs)

    ThreadPoolExecutor.submit = carrying  # type: ignore[method-assign]


def _under(executor: Executor, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = EXECUTOR.set(executor)
    try:
        return function(*args, **kwargs)
    finally:
        EXECUTOR.reset(token)
