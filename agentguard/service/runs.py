"""A run whose state is in the store, so that any worker can take its next question."""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, astuple
from typing import Any

from agentguard.core.errors import error_named
from agentguard.core.policy import Policy
from agentguard.core.principal import Principal
from agentguard.core.rendering import jsonable
from agentguard.core.run import Run
from agentguard.core.sessions import session_key
from agentguard.core.store import digest
from agentguard.core.store_client import StoreClient
from agentguard.core.usage import Usage
from agentguard.core.violation import Violation
from agentguard.layers.runs import GuardedRun
from agentguard.limits.history import History
from agentguard.service.locks import RunLock
from agentguard.service.protocol import Question


def _digest(value: Any) -> object:
    return digest(jsonable(value))


class StoredHistory(History):
    """Calls are compared by digest, which means the same in every process."""

    __slots__ = ()

    picture = staticmethod(_digest)

    def add(self, key: Any, result: Any, error: object, polls: int) -> bool:
        return super().add(key, self.picture(result), error and self.picture(error), polls)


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
    run.memory[StoreClient] = policy.store, f"{key}:"
    lock = RunLock(policy, key, lease)
    state = await lock.take()
    try:
        _restore(run, json.loads(state or "{}"))
        async with run:
            yield run, run_id
    finally:
        await lock.release(json.dumps(_state_of(run)))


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
