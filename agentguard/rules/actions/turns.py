"""Which worker tries an approved call, and when one that was refused is tried again.

A turn only spares the log and the checks. That a call runs once is up to the approval itself.
"""

import json
from collections.abc import Sequence

from agentguard.approval_request import ApprovedCall
from agentguard.engine.config import GuardConfig
from agentguard.rules.actions.outbox import read_each
from agentguard.rules.actions.requests import still_approved
from agentguard.stores.base import Expect, Get, Put

_PREFIX = "turn:"
_HELD_SECONDS = 30.0
"""How long the others wait for a worker that died before the call started."""
_PAUSES = (0.0, 5.0, 20.0, 80.0, 300.0)


class Turn:
    def __init__(self, config: GuardConfig, request: ApprovedCall, found: str | None) -> None:
        self.request, self._config, self._found = request, config, found
        state = json.loads(found or "{}")
        self._refusals: int = state.get("refusals", 0)
        self._versions: list[str | None] = state.get("versions", [])
        """Of the policies under which it was refused."""
        self._version = config.version
        if is_new := self._version not in self._versions:
            self._refusals = 0
        is_over = config.clock.time() >= state.get("next", 0)
        self.is_due = is_over or (is_new and not state["is_held"])

    def take(self) -> bool:
        return self._put(_HELD_SECONDS, is_held=True)

    def put_off(self) -> None:
        pause = _PAUSES[min(self._refusals, len(_PAUSES) - 1)]
        self._refusals += 1
        self._versions = [*{*self._versions, self._version}]
        self._put(pause, is_held=False)

    def _put(self, seconds: float, *, is_held: bool) -> bool:
        config, key = self._config, _PREFIX + self.request.id
        state = {"refusals": self._refusals, "versions": self._versions, "is_held": is_held}
        value = json.dumps(state | {"next": config.clock.time() + seconds})
        put = Put(key, value, self.request.expires_at.timestamp())
        operations = still_approved(self.request.id), Expect(key, self._found), put
        self._found = value
        return config.store.transact([operations])[0].failed is None


def due_turns(config: GuardConfig, requests: Sequence[ApprovedCall]) -> list[Turn]:
    found = read_each(config.store, [Get(_PREFIX + request.id) for request in requests])
    turns = (Turn(config, *each) for each in zip(requests, found, strict=True))
    return [turn for turn in turns if turn.is_due]
