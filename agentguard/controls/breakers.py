"""The state of each circuit breaker in a store."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from agentguard.controls.counters import Counter
from agentguard.rules.actions.outbox import read_each
from agentguard.rules.resilience.circuits import PAUSED, Pause
from agentguard.stores.base import Get
from agentguard.stores.client import StoreClient

State = Literal["open", "half_open", "unknown", "closed"]
_ORDER = ("open", "half_open", "unknown", "closed")
_LAST_SHOWN = datetime(9999, 1, 1, tzinfo=UTC).timestamp()
"""A cool-down that is meant to last until a reset may end after the last date that there is."""


@dataclass(frozen=True, slots=True)
class BreakerState:
    """If only workers of an earlier release have used it, it has no guard, name or threshold."""

    id: str
    """Changes with each reset."""
    guard: str | None
    name: str | None
    """The tool or function."""
    owner: str | None
    """Its class, if it is a method."""
    state: State
    """``half_open`` lets one call through as a probe. ``unknown`` is for want of a threshold."""
    failures: int
    threshold: int | None
    until: datetime | None
    """The end of the cool-down, if it is open."""


def breaker_states(client: StoreClient, found: list[Counter], now: float) -> list[BreakerState]:
    pauses = read_each(client, [Get(counter.key + PAUSED) for counter in found])
    states = [_state(counter, pause, now) for counter, pause in zip(found, pauses, strict=True)]
    return sorted(
        states, key=lambda each: (_ORDER.index(each.state), each.guard or "", each.name or "")
    )


def _state(counter: Counter, paused: str | None, now: float) -> BreakerState:
    label, end = counter.label, None
    if paused is not None and not (pause := Pause.read(paused)).is_probe:
        end = pause.end(now, label["cooldown"]) if label else float(pause.what)
    state: State = "unknown"
    if label and counter.total < label["failures"]:
        state, end = "closed", None
    elif label:
        state, end = ("open", end) if end is not None and end > now else ("half_open", None)
    return BreakerState(
        counter.id,
        label.get("guard"),
        label.get("name"),
        label.get("owner") or None,
        state,
        counter.total,
        label.get("failures"),
        None if end is None else datetime.fromtimestamp(min(end, _LAST_SHOWN), UTC),
    )
