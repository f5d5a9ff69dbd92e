"""Changing a value that other workers may be changing too, by compare-and-set."""

import os
from collections.abc import Callable

from agentguard.stores.base import Expect, Operation, Outcome, Put

_VERSION = 16
"""Each value starts with this many random characters, which change with it."""


def content_of(value: str | None) -> str:
    return "" if value is None else value[_VERSION:]


class Update:
    """``change`` may be applied more than once, and must then give what it gave the first time."""

    def __init__(self, key: str, change: Callable[[str], str], until: float, seen: str | None):
        self._key, self._change, self._until = key, change, until
        self._seen = seen
        """The value as it was last known. If it is still that, one round trip is enough."""

    def operations(self) -> list[Operation]:
        value = os.urandom(_VERSION // 2).hex() + self._change(content_of(self._seen))
        version = None if self._seen is None else self._seen[:_VERSION]
        return [Expect(self._key, version), Put(self._key, value, self._until)]

    def is_done(self, outcome: Outcome) -> bool:
        self._seen = outcome.found[0]
        return outcome.failed is None
