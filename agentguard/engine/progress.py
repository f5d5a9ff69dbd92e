"""What the pipeline knows of a call: how it came in, and how far it has got."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from agentguard.engine.run import StepOutcome
from agentguard.engine.watchers import AttemptRecorder
from agentguard.errors import GuardError
from agentguard.history.records import CallRecord
from agentguard.providers.replies import Reply
from agentguard.violation import Action, Violation


@dataclass(slots=True)
class Origin:
    """Set by the way in, so that no rule has to know which way that was."""

    target: Any = None
    """The ``GuardedFunction``."""
    from_model: bool = False
    """Whether a model wrote the call, and will be shown the result."""
    is_unknown: bool = False
    """Whether the model made the tool's name up."""
    is_relayed: bool = False
    """Whether a request has been through the input layer in this run already."""
    raw: Any = None
    """The model's ``RawArguments``, if they were not a plain object."""
    unvalidated: dict[str, Any] | None = None
    """The arguments as they came, where validation may make them differ from call to call."""
    converted: Any = None
    """The arguments that have been through their validators already, as ``Converted``."""
    positional: int = 0
    """How many of the arguments the caller passed by position."""
    injected: dict[str, Any] | None = None
    function: Callable[..., Any] | None = None
    """What to call, if that is other decorators or a framework around the guarded function."""
    guarded_outside: object = None
    """The guarded function whose own wrapper must let this call straight through."""
    pause: Callable[[Any], Any] | None = None
    """A framework's own way to wait for approval."""
    has_converted_results: bool = False
    """Whether a result has been through its validators in another process already."""
    stream_refusal: str | None = None
    """Why this call may not turn into a stream."""


@dataclass(slots=True)
class Progress:
    """The facts that several rules go by. What only one rule needs is in ``call.state``."""

    effect: str | None = None
    key: str | None = None
    """The idempotency key, once there is one."""
    approved_by: str | None = None
    has_waited: bool = False
    """Whether it has waited for a person or a duplicate since it was prepared."""
    stand_in: Callable[[Any], Any] | None = None
    """What an executor is to run in place of the function and its fallbacks."""
    started: bool = False
    """Whether the function's body was entered."""
    returned: bool = False
    is_error: bool = False
    """Whether its latest result says that it is a failure. Shadow mode lets that through."""
    is_pending: bool = False
    """Whether it is allowed, and its result is still to be reported."""
    wrote: bool = False
    writes_inside: int = 0
    streams: bool = False
    holds_run: bool = False
    emitted: bool = False
    """Whether the consumer of a stream has been handed an item."""
    outcome: StepOutcome | None = None

    violation: Violation | None = None
    """The latest one."""
    remedy: Action = "blocked"
    """What a fault would lead to at this point, for shadow mode to record."""
    shadowed_error: GuardError | None = None
    """What would have been raised but for shadow mode."""
    settled: Exception | None = None
    announcements: list[Callable[[], None]] | None = None
    """Of the violations that a thread finds while it works for the call."""

    rendered: tuple[Any, str] | None = None
    """A result, and the text that stands for it."""
    shortened: bool = False
    size: int | None = None
    """Characters in the request or the result, where they were counted anyway."""
    notes: tuple[str, ...] = ()
    """Sentences to add to what the model is told."""

    batch: Any = None
    """Its ``StoreBatch``, once it needs a store."""
    recorder: AttemptRecorder | None = None
    record: CallRecord | None = None
    """What the history has of it, once it has ended."""

    @property
    def has_effects(self) -> bool:
        """Whether a write may have happened, in this call or in one inside it."""
        return self.wrote or self.writes_inside > 0


@dataclass(slots=True)
class Generation:
    """What a decision has learnt from its model's replies."""

    model: str | None = None
    provider: str | None = None
    tokens: tuple[int, int] = (0, 0)
    cache_read: int = 0
    cache_write: int = 0
    reported_prompt: int = 0
    counted_reply: object = None
    counted_on_errors: tuple[object, ...] = ()
    """The replies that guarded decisions inside this one have found on their errors."""
    is_passed_on: bool = False
    """Whether a guarded decision inside this one has counted and judged the reply already."""
    counted_inside: int = 0
    """The attempt that a wrapped client inside this decision is counting, if there is one."""
    response: object = None
    reply: Reply | None = None
    """The latest ``response``, as it was read."""
    text: str | None = None
