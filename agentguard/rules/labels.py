"""What lets a person find and reset a breaker or a budget, whose key is a digest.

Beside its counter are a label, which says in words what is counted, and a note of its latest reset.
Earlier releases read neither, and write neither.
"""

import json
from collections.abc import Callable
from typing import Any

from agentguard.stores.base import Expect, Put
from agentguard.stores.client import StoreClient

LABEL = "label:"
RESET = "reset:"

_RENEWED_AFTER = 300.0
"""A label is written again this often, in case the store has lost it."""
_MOST_REMEMBERED = 10_000


class Labels:
    """Sends a label along with a call's claim, and only now and then."""

    def __init__(self) -> None:
        self._due: dict[str, tuple[float, float]] = {}
        """By key, when its label must be renewed, and when that expires."""

    def due(
        self, key: str, now: float, until: float, describe: Callable[..., Any], *about: Any
    ) -> list[Put]:
        """The label, unless the store has one that lasts until ``until``."""
        known = self._due.get(key)
        if known is not None and now < known[0] and until <= known[1]:
            return []
        # Longer than asked, so that the next calls need not send it again.
        spare = min(until - now, _RENEWED_AFTER) + (until - now) / 30
        return [Put(LABEL + key, json.dumps(describe(*about)), until + spare)]

    def note_sent(self, labels: list[Put], now: float) -> None:
        for label in labels:
            if len(self._due) >= _MOST_REMEMBERED:
                self._due.clear()
            self._due[label.key.removeprefix(LABEL)] = now + _RENEWED_AFTER, label.until

    def send_alone(self, labels: list[Put], store: StoreClient, now: float) -> None:
        """For a claim that was turned down, or what is spent or open would never get its label."""
        if labels:
            (store.post if store.shared else store.transact)([labels])
            self.note_sent(labels, now)


def not_reset_since(key: str, note: str | None) -> Expect:
    """``note`` is what the call found under ``RESET + key`` when it began."""
    return Expect(RESET + key, note)
