"""``Injector``: decides which faults strike a call, and makes them happen."""

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

from agentguard.clock import Clock
from agentguard.engine.call import Call
from agentguard.runtime.signals import Abandoned
from agentguard.testing.chaos import REPLY_FAULTS, RESULT_FAULTS, Chaos, error_of
from agentguard.testing.spoiling import CannotSpoil, spoil_reply, spoil_result

_LONGEST_HANG = 3600.0
_POLL_SECONDS = 0.05


@dataclass
class _Armed:
    fault: Chaos
    strikes: int = 0


class Injector:
    def __init__(self, seed: int | str, on_strike: Callable[[Call, Chaos], None]) -> None:
        self.abandoned = False
        self._random, self._on_strike = Random(seed), on_strike
        self._armed: list[_Armed] = []
        self._lock = threading.Lock()

    def arm(self, fault: Chaos) -> None:
        self._armed.append(_Armed(fault))

    async def around(self, call: Call, function: Callable[[Call], Any]) -> Any:
        spoilers: list[_Armed] = []
        try:
            for armed in self._drawn(call):
                if armed.fault.type in (*RESULT_FAULTS, *REPLY_FAULTS):
                    spoilers.append(armed)
                else:
                    await self._obstruct(call, armed.fault)
            result = await function(call)
        except BaseException:
            self._hand_back(*spoilers)
            raise
        for armed in spoilers:
            result = self._spoilt(call, armed, result)
        return result

    async def hang(self, call: Call) -> None:
        await self._wait(call, _LONGEST_HANG)
        raise Abandoned

    def _drawn(self, call: Call) -> Iterator[_Armed]:
        for armed in self._armed:
            fault = armed.fault
            with self._lock:
                if armed.strikes >= fault.limit or not fault.aims_at(call):
                    continue
                if self._random.random() >= (fault.probability or 1):
                    continue
                armed.strikes += 1
            yield armed

    def _hand_back(self, *unused: _Armed) -> None:
        """A fault that found nothing to spoil may strike later."""
        with self._lock:
            for armed in unused:
                armed.strikes -= 1

    def _spoilt(self, call: Call, armed: _Armed, result: Any) -> Any:
        fault, struck = armed.fault, True
        try:
            if fault.type in REPLY_FAULTS:
                return spoil_reply(fault, result)
            return spoil_result(fault, result, self._random)
        except CannotSpoil:
            struck = False
            self._hand_back(armed)
            return result
        finally:
            if struck:  # also when the result's own type refuses what was done to it
                self._on_strike(call, fault)

    async def _obstruct(self, call: Call, fault: Chaos) -> None:
        self._on_strike(call, fault)
        if (error := error_of(fault)) is not None:
            raise error
        if fault.type == "hang":
            await self.hang(call)
        seconds = self._random.uniform(*fault.delay)
        is_fake_clock = type(call.config.clock) is not Clock
        await (call.sleep(seconds) if is_fake_clock else self._wait(call, seconds))

    async def _wait(self, call: Call, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0 and not self.abandoned:
            if call.is_async:
                await Clock().asleep(min(left, _POLL_SECONDS))
            else:
                time.sleep(min(left, _POLL_SECONDS))
        if self.abandoned:
            raise Abandoned
