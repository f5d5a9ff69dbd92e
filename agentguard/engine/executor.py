"""What makes a run's attempts, when that is not simply to call each function."""

from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from datetime import datetime
from typing import Any, ClassVar, TypeVar

from agentguard.engine.watchers import Watcher
from agentguard.principal import Principal
from agentguard.providers.replies import Reply
from agentguard.providers.usage import Tokens

T = TypeVar("T")


class Executor(Watcher):
    """Only code in the agent's own process can hand a run one: nothing in a request selects it."""

    ambient: ClassVar["Executor | None"] = None
    """For threads that lost their context, in a process that serves no other traffic."""

    source: str | None = None
    """What its runs are marked with, in spans and logs."""
    runs_writes = True
    """If not, a tool that is no read gets its ``dry_run``, and spends from budgets of its own."""
    has_own_breakers = False
    traceparent: str | None = None
    principal: Principal | None = None
    """For the runs that the application gives none."""
    now: datetime | None = None
    """What ``RelativeTime`` takes the time to be."""

    async def execute(self, call: Any, function: Callable[[Any], Coroutine[Any, Any, Any]]) -> Any:
        """One attempt at a tool or a model, beneath every rule."""
        return await function(call)

    def answers(self, call: Any) -> bool:
        """Whether ``execute`` will answer the call without its function."""
        return False

    def own(self, shared: T, make: Callable[[], T]) -> T:
        """What to use in place of a breaker's state that all runs share."""
        return shared

    def spent(
        self, call: Any, model: str | None, tokens: Tokens, cost: float | None, reply: Reply | None
    ) -> None:
        """``cost`` is there only if a budget needed it. ``add_usage`` has no ``reply``."""


EXECUTOR: ContextVar[Executor | None] = ContextVar("agentguard.executor", default=None)
