"""What a history does differently while a check is asking."""

from contextvars import ContextVar
from typing import Any

from agentguard.history.records import CallRecord
from agentguard.runtime.eventloop import current_task
from agentguard.stores.client import StoreClient


class Incomplete(Exception):
    """The answer may lie in a record that was not kept."""

    def __init__(self, lack: str, advice: str = "") -> None:
        super().__init__(lack)
        self.advice = advice
        """For the developer, and not for the model."""


class StoreNeeded(BaseException):
    """Leaves a check, to be run again once the store has been read off the event loop."""

    def __init__(self, store: StoreClient, key: str) -> None:
        self.store, self.key = store, key


class Checking:
    """The checks of one call, which share one reading of the store."""

    __slots__ = ("_task", "stored")

    def __init__(self, *, is_async: bool) -> None:
        self.stored: dict[tuple[StoreClient, str], list[CallRecord]] = {}
        self._task: Any = current_task() if is_async else None

    def would_block(self) -> bool:
        """False in a thread or task that the check started, where nothing could run it again."""
        return self._task is not None and self._task is current_task()


CHECKING: ContextVar[Checking | None] = ContextVar("agentguard.checking", default=None)
