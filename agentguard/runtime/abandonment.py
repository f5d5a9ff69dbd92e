"""Stopping what is left of an attempt that timed out.

Its thread cannot be killed, but it can be kept from starting guarded calls: the caller has moved
on, and may be making the same write in the next attempt.
"""

from contextvars import ContextVar


class Abandoned(BaseException):
    """Unwinds work that no one is waiting for, as cancellation does a task."""


class Attempt:
    __slots__ = ("abandoned", "outer")

    def __init__(self, outer: "Attempt | None") -> None:
        self.outer = outer
        self.abandoned = False


ATTEMPT: ContextVar[Attempt | None] = ContextVar("agentguard.attempt", default=None)


def raise_if_abandoned() -> None:
    attempt = ATTEMPT.get()
    while attempt is not None:
        if attempt.abandoned:
            raise Abandoned
        attempt = attempt.outer
