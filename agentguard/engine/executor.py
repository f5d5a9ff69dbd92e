"""The slot through which a test watches a run and injects faults. In production it is empty."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

if TYPE_CHECKING:
    from agentguard.engine.call import Call
    from agentguard.engine.run import Step
    from agentguard.providers.usage import Tokens
    from agentguard.violation import Violation

T = TypeVar("T")

SOURCE = "validation"
"""The ``source`` of a run that has a harness, in spans and logs."""


class Executor:
    """Only code in the agent's own process can set one: nothing in a request selects it."""

    ambient: ClassVar[Executor | None] = None
    """For threads that lost their context. Only the gate sets it, in a process of its own."""

    test_mode = True
    """Whether only ``read`` tools really run."""
    traceparent: str | None = None
    now: datetime | None = None
    disturbs = False
    """Whether it injects faults, which must not open the breakers that real traffic uses."""

    def call_started(self, call: Call) -> object:
        return None

    def call_finished(
        self, call: Call, handle: Any, step: Step, result: object, error: BaseException | None
    ) -> None:
        pass

    def violation(self, violation: Violation) -> None:
        pass

    def spent(self, tokens: Tokens) -> None:
        pass

    async def around(self, call: Call, function: Callable[[Call], Coroutine[Any, Any, Any]]) -> Any:
        """One attempt at a tool or a model, beneath every defence."""
        return await function(call)

    def stands_in_for(self, call: Call) -> bool:
        """Whether ``around`` will answer the call, so that its function is not run."""
        return False

    def own(self, shared: T, make: Callable[[], T]) -> T:
        """This harness's stand-in for a piece of state that runs share."""
        return shared


EXECUTOR: ContextVar[Executor | None] = ContextVar("agentguard.executor", default=None)
