"""Getting an error to the caller, past smolagents and past the code that a model wrote.

Both catch every ``Exception`` and go on, so the error crosses them inside a ``BaseException``.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_IS_AWAITED = ContextVar("agentguard.smolagents.is_awaited", default=False)


class _Carried(BaseException):
    def __init__(self, error: Exception) -> None:
        self.error = error


@contextmanager
def carrying(*kinds: type[Exception]) -> Iterator[None]:
    """Around a hook: take an error of these kinds straight to the nearest ``unloading``."""
    try:
        yield
    except kinds as error:
        if _IS_AWAITED.get():
            raise _Carried(error) from None
        raise


@contextmanager
def unloading() -> Iterator[None]:
    """Around a call into smolagents: raise the error that a hook had, as it was."""
    token = _IS_AWAITED.set(True)
    try:
        yield
    except _Carried as carried:
        raise carried.error from carried.error.__cause__
    finally:
        _IS_AWAITED.reset(token)
