"""A worker moves to its audit log the events of those who had none, such as a command."""

import time

from agentguard.engine.config import GuardConfig
from agentguard.runtime.workers import Workers
from agentguard.stores.base import Get
from agentguard.stores.events import RecordEvents, deliver, key_of, undelivered

_SEARCH_SECONDS = 60


class Delivery:
    def __init__(self, record: RecordEvents) -> None:
        self._record, self._workers = record, Workers("agentguard-events", 1)
        self._handled: str | None = None
        self._searched = self._busy_until = -float("inf")

    def note(self, config: GuardConfig, latest: str | None) -> None:
        if latest not in (None, self._handled) and time.monotonic() >= self._busy_until:
            self._busy_until = time.monotonic() + _SEARCH_SECONDS
            self._workers.start(lambda: self._deliver(config, str(latest)))

    def _deliver(self, config: GuardConfig, latest: str) -> None:
        """A search reads every key of a Redis, so while the latest has arrived they are rare."""
        pause = 0.0
        try:
            (waiting,) = config.store.transact([[Get(key_of(latest))]])[0].found
            if waiting or time.monotonic() >= self._searched + _SEARCH_SECONDS:
                events = [e for e in undelivered(config.store) if e.guard in (None, config.name)]
                deliver(config.store, events, self._record)
                self._handled, self._searched = latest, time.monotonic()
        except Exception:  # the log says itself that it is down
            pause = 5.0
        self._busy_until = time.monotonic() + pause
