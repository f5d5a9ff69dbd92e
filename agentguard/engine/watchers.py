"""Who is told what happens: telemetry, the audit log, and an executor.

These are the silent defaults. A run and a call are ``Any`` here, since both hold their watchers.
"""

import math
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from agentguard.stores.events import Event
from agentguard.violation import Violation


class Watcher:
    def call_started(self, call: Any) -> object:
        """Returns a ticket for ``call_finished``."""
        return None

    def call_finished(
        self, call: Any, ticket: Any, step: Any, result: object, error: BaseException | None
    ) -> None:
        pass

    def violation(self, call: Any, violation: Violation, private: bool) -> None:
        """``private`` says that the message may hold users' content."""

    def run_finished(self, run: Any, error: BaseException | None) -> None:
        """The block is over and so is every stream that it started."""


class Observer(Watcher):
    """Telemetry. No method may raise."""

    def run_entered(self, run: Any) -> None:
        """May set ``run.trace_id``, and ``run.observed`` to hear of the run's calls."""

    def run_left(self, run: Any) -> None:
        """The ``with`` block is over, in the context that entered it."""

    def run_visited(self, run: Any) -> object:
        """The run has become current in one more context. Returns a ticket for ``visit_ended``."""
        return None

    def visit_ended(self, ticket: object) -> None:
        pass

    def misused(self, call: Any, error: Exception) -> None:
        """A ``ConfigError`` is leaving the call, and a framework may swallow it."""

    def breaker_changed(self, target: str, state: str) -> None:
        pass

    def current_span(self, run: Any) -> tuple[str, str] | None:
        """The id and trace flags of the span that is open in this context, if any."""
        return None


class Recorder(Watcher):
    """An audit log. Only ``record_intent`` and ``record_events`` may raise."""

    @property
    def is_behind(self) -> bool:
        """Whether its queue is full, though it is writing."""
        return False

    async def wait_for_room(self, *, is_async: bool) -> None:
        """For a caller on an event loop, which recording never blocks."""

    async def record_intent(self, call: Any) -> None:
        """Through to the disk, or else it refuses the call."""

    def record_events(self, events: Sequence[Event]) -> None:
        """Through to the disk, or else it raises."""

    def redact_with(self, check: Any) -> None:
        """One of the guard's ``secrets`` checks, which may know values of its own."""

    def flush(self, seconds: float) -> bool:
        return True


class PolicyFollower:
    """Keeps a guard up with the policy that is published in its store."""

    fresh_until = -math.inf
    """By the guard's clock. Until then a call need not ask it anything."""

    async def catch_up(self, *, is_async: bool) -> None:
        """Wait a bounded time for the store to be read. It never raises."""


class AttemptRecorder:
    """What a call and each of its attempts was given and really gave, when content is captured."""

    async def began(self, call: Any) -> None:
        pass

    async def around(self, call: Any, attempt: Callable[[Any], Coroutine[Any, Any, Any]]) -> Any:
        return await attempt(call)

    def streamed(self, reply: Any) -> None:
        """The latest attempt's stream, added up."""

    async def returned(self, call: Any, result: object) -> None:
        pass
