"""Exceptions that steer a program and are no failure. The guard lets them through untouched."""

from contextvars import ContextVar
from functools import lru_cache

# Matched by package and class name, so that no framework has to be imported.
_FRAMEWORK_SIGNALS = {
    "concurrent": {"CancelledError"},
    "langgraph": {"GraphBubbleUp"},
    "ag2": {"HumanInputError"},
    "agents": {
        "InputGuardrailTripwireTriggered",
        "OutputGuardrailTripwireTriggered",
        "ToolInputGuardrailTripwireTriggered",
        "ToolOutputGuardrailTripwireTriggered",
        "MaxTurnsExceeded",
    },
    "pydantic_ai": {
        "ApprovalRequired",
        "CallDeferred",
        "ModelRetry",
        "RetryModelRequest",
        "RunCancelled",
        "SkipModelRequest",
        "SkipToolExecution",
        "SkipToolValidation",
        "ToolFailed",
        "UsageLimitExceeded",
    },
    "mcp": {"MCPError", "McpError"},
    "crewai": {"HookAborted", "HumanFeedbackPending"},
    "asyncio": {"CancelledError"},
    "builtins": {"StopIteration", "StopAsyncIteration"},
}
_DECLARED = "__agentguard_control_flow__"


class CarriedStop(BaseException):
    """Takes a ``StopIteration`` through coroutines, which would turn it into an error."""

    def __init__(self, stop: StopIteration) -> None:
        self.stop = stop


@lru_cache(maxsize=512)
def lineage(error_type: type) -> frozenset[tuple[str, str]]:
    """The top-level package and the name of a class and of each of its bases."""
    return frozenset((cls.__module__.partition(".")[0], cls.__name__) for cls in error_type.__mro__)


def is_control_flow(error: BaseException) -> bool:
    if not isinstance(error, Exception):
        return True
    if isinstance(error, ExceptionGroup):
        return any(map(is_control_flow, error.exceptions))
    if is_declared(error):
        return True
    error_type: type = type(error)
    return any(name in _FRAMEWORK_SIGNALS.get(package, ()) for package, name in lineage(error_type))


def declare(error: BaseException | None, kinds: tuple[type[Exception], ...]) -> None:
    """Mark ``error`` if it is one of a guard's ``control_flow``. Other guards then know it too."""
    if isinstance(error, kinds):
        vars(error)[_DECLARED] = True
    elif kinds and isinstance(error, ExceptionGroup):
        for each in error.exceptions:
            declare(each, kinds)


def is_declared(error: BaseException) -> bool:
    return _DECLARED in vars(error)


class Abandoned(BaseException):
    """Unwinds what is left of an attempt that timed out, as cancellation does a task.

    Its thread cannot be killed, but it can be kept from starting guarded calls: the caller has
    moved on, and may be making the same write in the next attempt.
    """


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
