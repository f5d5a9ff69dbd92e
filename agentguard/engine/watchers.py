"""The slot for an audit log."""

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from agentguard.violation import Violation

if TYPE_CHECKING:
    from agentguard.engine.call import Call
    from agentguard.engine.run import Run, Step


class AttemptRecorder:
    """What each attempt of a call was given and really gave, when content is captured."""

    async def around(
        self, call: "Call", function: Callable[["Call"], Coroutine[Any, Any, Any]]
    ) -> Any:
        raise NotImplementedError

    def streamed(self, reply: Any) -> None:
        """The latest attempt's stream, added up."""


class Recorder:
    """An audit log, as the chain sees it. Only ``record_intent`` may raise."""

    @property
    def is_behind(self) -> bool:
        """Whether its queue is full, though it is writing."""
        return False

    async def wait_for_room(self, *, is_async: bool) -> None:
        """For a caller on an event loop, which recording never blocks."""

    def call_started(self, call: "Call") -> None:
        pass

    def call_finished(
        self,
        call: "Call",
        handle: object,
        step: "Step",
        result: object,
        error: BaseException | None,
    ) -> None:
        pass

    def violation(self, call: "Call", violation: Violation, private: bool) -> None:
        pass

    async def record_intent(self, call: "Call") -> None:
        """Through to the disk, or else it refuses the call."""

    def run_finished(self, run: "Run", error: BaseException | None) -> None:
        pass

    def redact_with(self, check: Any) -> None:
        """One of the guard's ``secrets`` checks, which may know values of its own."""

    def flush(self, seconds: float) -> bool:
        return True
