"""A breaker whose circuit is in the store, so that every worker sees it open.

The circuit is open while the count of failures is at its threshold. A second key is there during
the cool-down and during a probe, and whoever finds it gone and puts it back is the next probe.
"""

import os
from collections.abc import Callable
from typing import Any

from agentguard.core.call import Call
from agentguard.core.chain import Middleware, Proceed
from agentguard.core.ledger import Claim
from agentguard.core.store import Add, Delete, Expect, Operation, Put, digest
from agentguard.resilience.breaker import (
    Breaker,
    fault_test,
    open_error,
    probe_seconds,
    report_opened,
)

_FAILURES_FORGOTTEN_AFTER = 86_400.0


def shared_breaker_stage(
    breaker: Breaker, site: str, timeout: float | None, local: Middleware
) -> Middleware:
    """``local`` takes over while the store is down."""
    is_fault: Callable[[BaseException], bool] = fault_test(breaker)

    async def stage(call: Call, proceed: Proceed) -> Any:
        if call.run.harness is not None and call.run.harness.disturbs:
            return await local(call, proceed)
        store, ledger, now = call.policy.store, call.open_ledger(), call.policy.clock.time
        failures = "breaker:" + digest(call.policy.name, site)
        paused, probe = f"{failures}:paused", os.urandom(8).hex()
        is_closed = Add(failures, 0, 0, breaker.failures - 1)

        def count_failure(condition: Operation) -> None:
            until = now() + breaker.cooldown
            forgotten = (until // 3600 + 1) * 3600 + _FAILURES_FORGOTTEN_AFTER
            counted = Add(failures, 1, forgotten), Put(paused, str(until), until)
            ledger.defer(store, [condition, *counted])

        with ledger.claim(store, [is_closed], None) as claim:
            try:
                result = await proceed(call)
            except BaseException as error:
                if claim.found is not None and is_fault(error):
                    count_failure(is_closed)  # a late fault does not lengthen the cool-down
                    if _count(claim) + 1 >= breaker.failures:
                        report_opened(call)
                raise
            if _count(claim):  # on condition, or a late success would close an open circuit
                ledger.defer(store, [is_closed, Delete(failures)])
            return result

        if _reached_store(claim):
            take = Put(paused, probe, now() + probe_seconds(breaker, timeout))
            # Only the latest probe's result counts, however late it is.
            sign = Put(f"{failures}:probe", probe, take.until + _FAILURES_FORGOTTEN_AFTER)
            is_latest = Expect(sign.key, probe)
            with ledger.claim(store, [Expect(paused, None), take, sign], None) as claim:
                claim.on_commit = lambda _: call.policy.observer.breaker_changed(
                    call.name, "half_open"
                )
                try:
                    result = await proceed(call)
                except BaseException as error:
                    if claim.found is not None and is_fault(error):
                        count_failure(is_latest)
                        report_opened(call)
                    elif claim.found is not None:
                        ledger.defer(store, [Expect(paused, probe), Delete(paused)])
                    raise
                ledger.defer(store, [is_latest, *map(Delete, (failures, paused, sign.key))])
                call.policy.observer.breaker_changed(call.name, "closed")
                return result

        if not _reached_store(claim):
            return await local(call, proceed)
        call.policy.observer.breaker_changed(call.name, "open")
        call.fault(open_error(call, breaker.cooldown))
        return await proceed(call)

    return stage


def _count(claim: Claim) -> int:
    return int(claim.found[0] or 0) if claim.found else 0


def _reached_store(claim: Claim) -> bool:
    return claim.conflict is not None and claim.conflict.index is not None
