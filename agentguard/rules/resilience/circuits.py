"""The breaker's rule. With a shared store its circuit is there, so that every worker sees it open.

That circuit is open while the count of failures is at its threshold. A second key is there during
the cool-down and during a probe, and whoever finds it gone and puts it back is the next probe. Its
value is the end of the cool-down or the probe's id, and then the time at which that began.
"""

import os
from collections.abc import Coroutine
from typing import Any

from agentguard.engine.batch import Claim, batch_of
from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Middleware, Proceed
from agentguard.engine.rule import Rule
from agentguard.options import require_amount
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
from agentguard.stores.base import Add, Delete, Expect, Operation, Put, digest

_FAILURES_FORGOTTEN_AFTER = 86_400.0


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
        self._around = LocalBreaker(breaker, config.shared(Circuit, target.key), timeout).around
        if config.store.shared:
            key = digest(config.name, target.key)
            self._around = SharedBreaker(breaker, key, timeout, self._around).around

    def around(self, call: Call, proceed: Proceed) -> Coroutine[Any, Any, Any]:
        return self._around(call, proceed)


class SharedBreaker:
    """``local`` takes over while the store is down."""

    def __init__(
        self, breaker: Breaker, key: str, timeout: float | None, local: Middleware
    ) -> None:
        self._breaker, self._local = breaker, local
        self._is_fault = fault_test(breaker)
        self._probe_seconds = probe_seconds(breaker, timeout)
        self._failures = f"breaker:{key}"
        self._paused, self._latest_probe = f"{self._failures}:paused", f"{self._failures}:probe"
        self._is_closed = Add(self._failures, 0, 0, breaker.failures - 1)

    async def around(self, call: Call, proceed: Proceed) -> Any:
        if call.run.executor is not None and call.run.executor.has_own_breakers:
            return await self._local(call, proceed)
        store, batch, now = call.config.store, batch_of(call), call.config.clock.time
        with batch.claim(store, [self._is_closed], None) as claim:
            return await self._while_closed(call, proceed, claim)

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
                self._count_failure(call, self._is_closed)  # a late one lengthens no cool-down
                if _count(claim) + 1 >= self._breaker.failures:
                    report_opened(call)
            raise
        if _count(claim):  # on condition, or a late success would close an open circuit
            batch_of(call).defer(claim.store, [self._is_closed, Delete(self._failures)])
        return result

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

    def _count_failure(self, call: Call, condition: Operation) -> None:
        now = call.config.clock.time()
        until = now + self._breaker.cooldown
        forgotten = (until // 3600 + 1) * 3600 + _FAILURES_FORGOTTEN_AFTER
        counted = Add(self._failures, 1, forgotten), Put(self._paused, f"{until} {now}", until)
        batch_of(call).defer(call.config.store, [condition, *counted])

    def _end_of(self, call: Call, pause: str) -> float:
        """By this breaker's setting, which may not be the one that the pause began under."""
        what, _, since = pause.partition(" ")
        is_probe, now = len(what) == 16 and "." not in what, call.config.clock.time()
        end = float(since or now) + (self._probe_seconds if is_probe else self._breaker.cooldown)
        end = end if is_probe else min(end, float(what))
        if not since:  # earlier releases did not say when it began, so it is timed from now
            dated = Put(self._paused, f"{what} {now}", end)
            batch_of(call).defer(call.config.store, [Expect(dated.key, pause), dated])
        return end


def _count(claim: Claim) -> int:
    return int(claim.found[0] or 0) if claim.found else 0


def _reached_store(claim: Claim) -> bool:
    return claim.conflict is not None and claim.conflict.index is not None
