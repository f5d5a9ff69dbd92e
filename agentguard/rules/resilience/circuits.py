"""The breaker's rule. With a shared store its circuit is there, so that every worker sees it open.

That circuit is open while the count of failures is at its threshold. A second key is there during
the cool-down and during a probe, and whoever finds it gone and puts it back is the next probe. Its
value is the end of the cool-down or the probe's id, and then the time at which that began.

A person's reset removes those keys, and what a call that began before it has to report is dropped.
"""

import os
from collections.abc import Coroutine
from typing import Any, NamedTuple

from agentguard.engine.batch import Claim, batch_of
from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Proceed
from agentguard.engine.rule import Rule
from agentguard.options import require_amount
from agentguard.rules.labels import RESET, Labels, not_reset_since
from agentguard.rules.resilience.breaker import (
    Breaker,
    Circuit,
    LocalBreaker,
    as_breaker,
    fault_test,
    open_error,
    probe_seconds,
    report_opened,
)
from agentguard.stores.base import Add, Delete, Expect, Get, Operation, Put, digest

PAUSED, LATEST_PROBE = ":paused", ":probe"
_FAILURES_FORGOTTEN_AFTER = 86_400.0


class Pause(NamedTuple):
    what: str
    since: str
    """Earlier releases did not say."""

    @classmethod
    def read(cls, value: str) -> "Pause":
        return cls(*value.partition(" ")[::2])

    @property
    def is_probe(self) -> bool:
        return len(self.what) == 16 and "." not in self.what

    def end(self, now: float, seconds: float) -> float:
        end = float(self.since or now) + seconds
        return end if self.is_probe else min(end, float(self.what))


class Breakers(Rule):
    ids = ("breaker.open", "breaker.opened")
    needs = "function"

    def __init__(self, target: GuardedFunction) -> None:
        config, timeout = target.config, target.options.get("timeout")
        self.applies = (breaker := as_breaker(target.options.get("breaker"))) is not None
        if breaker is None:
            return
        if timeout is not None:
            require_amount("timeout", timeout)
        circuit = config.shared(Circuit, target.key)
        if config.store.shared:
            self._around = SharedBreaker(breaker, circuit, timeout, target).around
        else:
            self._around = LocalBreaker(breaker, circuit, timeout).around

    def around(self, call: Call, proceed: Proceed) -> Coroutine[Any, Any, Any]:
        return self._around(call, proceed)


class SharedBreaker:
    """``circuit`` is this process's own, and takes over while the store is down."""

    def __init__(
        self, breaker: Breaker, circuit: Circuit, timeout: float | None, target: GuardedFunction
    ) -> None:
        self._breaker, self._circuit = breaker, circuit
        self._local = LocalBreaker(breaker, circuit, timeout).around
        self._is_fault = fault_test(breaker)
        self._probe_seconds = probe_seconds(breaker, timeout)
        self._failures = "breaker:" + digest(target.config.name, target.key)
        self._paused, self._latest_probe = self._failures + PAUSED, self._failures + LATEST_PROBE
        self._is_closed = Add(self._failures, 0, 0, breaker.failures - 1)
        self._latest_reset = Get(RESET + self._failures)
        self._labels, self._label = (
            Labels(),
            {
                "guard": target.config.name,
                "name": target.name,
                "owner": target.key.split(":")[1],
                "failures": breaker.failures,
                "cooldown": breaker.cooldown,
            },
        )

    async def around(self, call: Call, proceed: Proceed) -> Any:
        if call.run.executor is not None and call.run.executor.has_own_breakers:
            return await self._local(call, proceed)
        store, batch, now = call.config.store, batch_of(call), call.config.clock.time
        began = now()
        outlasts = self._forgotten_at(began + self._breaker.cooldown + self._probe_seconds)
        label = self._labels.due(self._failures, began, outlasts, self._label.copy)
        with batch.claim(store, [self._is_closed, self._latest_reset, *label], None) as claim:
            claim.on_commit = lambda found: self._circuit.follow_reset(found[1])
            try:
                return await self._while_closed(call, proceed, claim)
            finally:
                if label and claim.found is not None:
                    self._labels.note_sent(label, began)
        if _reached_store(claim):
            self._labels.send_alone(label, store, began)

        pause = None
        while _reached_store(claim):
            with batch.claim(store, (), None) as claim:
                return await self._probe(call, proceed, claim, pause)
            pause = claim.conflict.found if claim.conflict else None
            if pause is not None and (remaining := self._end_of(call, pause) - now()) > 0:
                call.config.observer.breaker_changed(call.name, "open")
                call.fault(open_error(call, remaining))
                return await proceed(call)
        return await self._local(call, proceed)

    async def _while_closed(self, call: Call, proceed: Proceed, claim: Claim) -> Any:
        try:
            result = await proceed(call)
        except BaseException as error:
            if claim.found is not None and self._is_fault(call, error):
                # A late one lengthens no cool-down.
                self._count_failure(call, self._is_closed, self._not_reset(claim))
                if _count(claim) + 1 >= self._breaker.failures:
                    report_opened(call)
            raise
        if _count(claim):  # on condition, or a late success would close an open circuit
            forget = self._is_closed, self._not_reset(claim), Delete(self._failures)
            batch_of(call).defer(claim.store, forget)
        return result

    def _not_reset(self, claim: Claim) -> Operation:
        return not_reset_since(self._failures, claim.found[1] if claim.found else None)

    async def _probe(self, call: Call, proceed: Proceed, claim: Claim, pause: str | None) -> Any:
        """``pause`` is one that the store still has, but that is over by this breaker's setting."""
        now, probe, batch = call.config.clock.time(), os.urandom(8).hex(), batch_of(call)
        take = Put(self._paused, f"{probe} {now}", now + self._probe_seconds)
        # Only the latest probe's result counts, however late it is.
        sign = Put(self._latest_probe, probe, take.until + _FAILURES_FORGOTTEN_AFTER)
        is_latest = Expect(sign.key, probe)
        hand_back: list[Operation] = [Expect(take.key, probe), Delete(take.key)]
        claim.operations = [Expect(take.key, pause), take, sign]
        claim.give_back = lambda _: [hand_back]
        claim.on_commit = lambda _: call.config.observer.breaker_changed(call.name, "half_open")
        try:
            result = await proceed(call)
        except BaseException as error:
            if claim.found is not None and self._is_fault(call, error):
                self._count_failure(call, is_latest)
                report_opened(call)
            elif claim.found is not None:
                batch.defer(claim.store, hand_back)
            raise
        batch.defer(claim.store, [is_latest, *map(Delete, (self._failures, take.key, sign.key))])
        call.config.observer.breaker_changed(call.name, "closed")
        return result

    def _count_failure(self, call: Call, *conditions: Operation) -> None:
        now = call.config.clock.time()
        until = now + self._breaker.cooldown
        forgotten = self._forgotten_at(until)
        counted = Add(self._failures, 1, forgotten), Put(self._paused, f"{until} {now}", until)
        batch_of(call).defer(call.config.store, [*conditions, *counted])

    @staticmethod
    def _forgotten_at(end_of_pause: float) -> float:
        return (end_of_pause // 3600 + 1) * 3600 + _FAILURES_FORGOTTEN_AFTER

    def _end_of(self, call: Call, pause: str) -> float:
        """By this breaker's setting, which may not be the one that the pause began under."""
        read, now = Pause.read(pause), call.config.clock.time()
        end = read.end(now, self._probe_seconds if read.is_probe else self._breaker.cooldown)
        if not read.since:  # so it is timed from now
            dated = Put(self._paused, f"{read.what} {now}", end)
            batch_of(call).defer(call.config.store, [Expect(dated.key, pause), dated])
        return end


def _count(claim: Claim) -> int:
    return int(claim.found[0] or 0) if claim.found else 0


def _reached_store(claim: Claim) -> bool:
    return claim.conflict is not None and claim.conflict.index is not None
