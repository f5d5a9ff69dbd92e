"""A run whose state is in the store, so that any worker can take its next question."""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, astuple
from typing import Any

from agentguard.engine.config import GuardConfig
from agentguard.engine.run import Run, session_key
from agentguard.errors import error_named
from agentguard.layers.runs import GuardedRun
from agentguard.principal import Principal
from agentguard.providers.usage import Usage
from agentguard.rules.loops.recent import RecentCalls
from agentguard.rules.loops.streak import restored
from agentguard.service.locks import RunLock
from agentguard.service.protocol import Question
from agentguard.service.transcripts import StoredTranscript
from agentguard.stores.base import digest
from agentguard.stores.client import StoreClient
from agentguard.values.canonical import NotData, canonical
from agentguard.values.rendering import jsonable
from agentguard.violation import Violation


def _digest(value: Any) -> object:
    try:
        return digest(canonical(value))
    except (NotData, RecursionError):
        return digest(jsonable(value))


class StoredCalls(RecentCalls):
    """Calls are compared by digest, which means the same in every process."""

    __slots__ = ()

    snapshot = staticmethod(_digest)

    @staticmethod
    def mark(key: Any) -> object:
        return digest(key)

    def add(self, key: Any, result: Any, error: object, polls: int) -> bool:
        return super().add(key, self.snapshot(result), error and self.snapshot(error), polls)


@asynccontextmanager
async def stored_run(
    config: GuardConfig, question: Question, traceparent: str | None, lease: float
) -> AsyncIterator[tuple[Run, str]]:
    """The run and its id. One question has it at a time, for at most ``lease`` seconds."""
    who = question.principal
    principal = who and Principal(who.id, who.tenant, tuple(who.scopes))
    run = GuardedRun(config, question.session_id, principal or None, traceparent)
    run_id = question.run_id or run.trace_id
    key = "run:" + digest(config.name, run_id, session_key(run))
    run.id = key[-16:]
    run.memory[StoreClient] = config.store, f"{key}:"
    lock = RunLock(config, key, lease)
    state = await lock.take()
    saved = json.loads(state or "{}")
    transcript = StoredTranscript(run.transcript, saved.get("transcript", {}))
    try:
        _restore(run, saved)
        async with run:
            yield run, run_id
    finally:
        await lock.release(json.dumps(_state_of(run) | {"transcript": transcript.state()}))


def _state_of(run: Run) -> dict[str, Any]:
    error, memory = run.error, run.memory
    return {
        "trace_id": run.trace_id,
        "started": run.config.clock.time() - run.elapsed,
        "usage": astuple(run.usage),
        "loops": astuple(memory[RecentCalls])[:-2],
        "stalls": asdict(memory[RecentCalls].streak),
        "flags": [key for key, value in memory.items() if isinstance(key, str) and value is True],
        "strikes": [[key, count] for key, count in memory.items() if isinstance(key, tuple)],
        "cited": {each.pattern: [*memory.get(each, ())] for each in run.config.cited},
        "error": error and [type(error).__name__, asdict(error.violation), error.feedback],
    }


def _restore(run: Run, state: dict[str, Any]) -> None:
    run.memory[RecentCalls] = StoredCalls()
    if not state:
        return
    if run.remote_parent is None:
        run.trace_id, run.remote_parent = state["trace_id"], (os.urandom(8).hex(), "01")
    run.started -= run.config.clock.time() - state["started"]
    run.usage = Usage(*state["usage"])
    if state["loops"]:
        keys, echoes, *rest = state["loops"]
        run.memory[RecentCalls] = StoredCalls(tuple(map(tuple, keys)), tuple(echoes), *rest)
    run.memory[RecentCalls].streak = restored(state.get("stalls", {}))  # older versions have none
    run.memory.update(dict.fromkeys(state["flags"], True))
    run.memory.update({tuple(key): count for key, count in state["strikes"]})
    run.memory.update({each: {*state["cited"].get(each.pattern, ())} for each in run.config.cited})
    if state["error"]:
        name, violation, feedback = state["error"]
        run.error = error_named(name)(Violation(**violation), feedback)
        run.error.recorded = True
