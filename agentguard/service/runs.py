"""A run whose state is in the store, so that any worker can take its next question."""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict, astuple
from typing import Any, TypeVar

from agentguard.core.errors import StoreError, error_named
from agentguard.core.policy import Policy
from agentguard.core.principal import Principal
from agentguard.core.rendering import jsonable
from agentguard.core.run import Run
from agentguard.core.sessions import session_key
from agentguard.core.store import Delete, Expect, Get, Operation, Outcome, Put, Store, digest
from agentguard.core.usage import Usage
from agentguard.core.violation import Violation
from agentguard.layers.runs import GuardedRun
from agentguard.limits.history import History
from agentguard.service.protocol import Question

R = TypeVar("R")

IDLE_SECONDS = 86_400
"""How long a run is kept after its last question."""
WAIT_SECONDS = 10.0


def _digest(value: Any) -> object:
    return digest(jsonable(value))


class StoredHistory(History):
    """Calls are compared by digest, which means the same in every process."""

    __slots__ = ()

    picture = staticmethod(_digest)

    def add(self, key: Any, result: Any, error: object, polls: int) -> bool:
        return super().add(key, self.picture(result), error and self.picture(error), polls)


class _Within(Store):
    """A run's own store, as a corner of the shared one."""

    def __init__(self, store: Store, prefix: str) -> None:
        self._store, self._prefix, self.shared = store, prefix, store.shared

    def transact(self, transactions: Sequence[Sequence[Operation]], now: float) -> list[Outcome]:
        moved = [[op._replace(key=self._prefix + op.key) for op in each] for each in transactions]
        return self._store.transact(moved, now)

    async def off_loop(self, work: Callable[[], R]) -> R:
        return await self._store.off_loop(work)


@asynccontextmanager
async def stored_run(
    policy: Policy, question: Question, traceparent: str | None, lease: float
) -> AsyncIterator[tuple[Run, str]]:
    """The run and its id. One question has it at a time, for at most ``lease`` seconds."""
    who = question.principal
    principal = who and Principal(who.id, who.tenant, tuple(who.scopes))
    run = GuardedRun(policy, question.session_id, principal or None, traceparent)
    run_id = question.run_id or run.trace_id
    key = "run:" + digest(policy.name, run_id, session_key(run))
    run.id, run.eventful = key[-16:], True
    run.memory[Store] = _Within(policy.store, f"{key}:")
    holder = Expect(f"{key}:lock", os.urandom(8).hex())
    state = await _take(policy, key, holder, lease)
    try:
        _restore(run, json.loads(state or "{}"))
        with run:
            yield run, run_id
    finally:
        kept = Put(key, json.dumps(_state_of(run)), policy.clock.time() + IDLE_SECONDS)
        outcome = await _transact(policy, [holder, kept, Delete(holder.key)])
    if outcome.failed is not None:
        raise StoreError("the verdict took so long that another question has taken the run")


async def _take(policy: Policy, key: str, holder: Expect, lease: float) -> str | None:
    deadline, pause = time.monotonic() + WAIT_SECONDS, 0.001
    while True:
        lock = Put(holder.key, str(holder.start), policy.clock.time() + lease)
        outcome = await _transact(policy, [Expect(lock.key, None), lock, Get(key)])
        if outcome.failed is None:
            return outcome.found[2]
        if time.monotonic() > deadline:
            raise StoreError("an earlier question about this run is still being answered")
        await asyncio.sleep(pause := min(pause * 1.5, 0.02))


async def _transact(policy: Policy, operations: list[Operation]) -> Outcome:
    def send() -> Outcome:
        return policy.store.transact([operations], policy.clock.time())[0]

    return await policy.store.off_loop(send) if policy.store.shared else send()


def _state_of(run: Run) -> dict[str, Any]:
    error, memory = run.error, run.memory
    return {
        "trace_id": run.trace_id,
        "started": run.policy.clock.time() - run.elapsed,
        "usage": astuple(run.usage),
        "loops": run.loop_history and astuple(run.loop_history),
        "flags": [key for key, value in memory.items() if isinstance(key, str) and value is True],
        "strikes": [[key, count] for key, count in memory.items() if isinstance(key, tuple)],
        "cited": {each.pattern: [*memory.get(each, ())] for each in run.policy.cited},
        "error": error and [type(error).__name__, asdict(error.violation), error.feedback],
    }


def _restore(run: Run, state: dict[str, Any]) -> None:
    run.loop_history = StoredHistory()
    if not state:
        return
    if run.remote_parent is None:
        run.trace_id, run.remote_parent = state["trace_id"], (os.urandom(8).hex(), "01")
    run.started -= run.policy.clock.time() - state["started"]
    run.usage = Usage(*state["usage"])
    if state["loops"]:
        keys, echoes, *rest = state["loops"]
        run.loop_history = StoredHistory(tuple(map(tuple, keys)), tuple(echoes), *rest)
    run.memory.update(dict.fromkeys(state["flags"], True))
    run.memory.update({tuple(key): count for key, count in state["strikes"]})
    run.memory.update({each: {*state["cited"].get(each.pattern, ())} for each in run.policy.cited})
    if state["error"]:
        name, violation, feedback = state["error"]
        run.error = error_named(name)(Violation(**violation), feedback)
        run.error.recorded = True
