"""Calls that happen once: writes with ``once``, and every tool call of a checkpointed run.

An entry is ``state:JSON``. It is ``running`` from before the function starts, and then ``done`` or
``unknown``. One that stays ``running`` past its lease belongs to a worker that died or hangs.
"""

import json
import os
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any, NoReturn

from agentguard.engine.batch import Claim, batch_of
from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Proceed
from agentguard.engine.offloading import offloaded
from agentguard.engine.rule import Rule
from agentguard.engine.run import Run
from agentguard.engine.sessions import identity_as_data, required_session
from agentguard.errors import ApprovalRequired, ConfigError, PolicyError, Refuse
from agentguard.options import names
from agentguard.rules.contracts.results import Results
from agentguard.rules.resilience.retry import as_retry
from agentguard.runtime.signals import is_control_flow, is_declared
from agentguard.stores.base import Delete, Expect, Operation, Put, digest
from agentguard.values.canonical import NotData, canonical, comparable

PREFIX = "once:"
MAX_STORED_CHARS = 1_000_000
DEFAULT_LEASE = 10.0
_LOST = object()


class _Actions:
    """A call's own actions, and those made inside it that its undo covers."""

    keys: tuple[str, ...] = ()
    are_forgotten = False


def adopt_actions(call: Call, inner: Iterable[Call]) -> None:
    call.state_of(_Actions).keys += tuple(k for each in inner for k in each.state_of(_Actions).keys)


def forget_actions(call: Call) -> list[Operation]:
    """After an undo, what lets them be taken again."""
    actions = call.state_of(_Actions)
    actions.are_forgotten = True
    return [Delete(PREFIX + key) for key in actions.keys]


def entry(state: str, record: dict[str, Any]) -> str:
    return f"{state}:{json.dumps(record)}"


def read_entry(text: str) -> tuple[str, dict[str, Any]]:
    state, _, record = text.partition(":")
    return state, json.loads(record)


def new_record(call: Call, arguments: dict[str, Any], lease: float, until: float) -> dict[str, Any]:
    who, now = call.run.principal, call.config.clock.time()
    return {
        "nonce": os.urandom(8).hex(),
        "tool": call.name,
        "arguments": arguments,
        "session_id": call.run.session_id,
        "principal": who and asdict(who),
        "started": now,
        "lease": now + lease,
        "until": until,
        "guard": call.config.name,
        "trace_id": call.run.trace_id,
    }


def action_of(call: Call, option: Any) -> str:
    """``option`` is the tool's ``once``: True, or the arguments that make an action what it is."""
    identity = comparable(identity_as_data(call, None if option is True else names("once", option)))
    return digest(call.config.name, call.name, required_session(call, "once"), identity)


class Remembering(Rule):
    needs = "present"

    def __init__(self, target: GuardedFunction) -> None:
        options = target.options
        self.option = options.get("once")
        self.has_once = self.option is not None and self.option is not False
        self.results: Results = target.returns
        attempts = 1 + (retry.retries if (retry := as_retry(options.get("retry"))) else 0)
        self.lease = (options.get("timeout") or 0) * attempts + DEFAULT_LEASE
        self.repeatable = target.effect != "write"
        """Whether the tool is harmless to run again when its first outcome is unknown."""


class Once(Remembering):
    ids = ("once.repeat", "once.unknown")

    def __init__(self, target: GuardedFunction) -> None:
        super().__init__(target)
        self.applies = self.has_once
        if self.applies and target.kind.is_generator:
            raise ConfigError("once cannot replay a generator. Return a list.")
        if self.applies and self.option is not True:
            target.require_arguments("once", names("once", self.option))

    async def around(self, call: Call, proceed: Proceed) -> Any:
        if call.run.session_id is None and not call.config.enforces("once.repeat"):
            return await proceed(call)
        action = await offloaded(call, call.arguments, action_of, call, self.option)
        if any(action in outer.state_of(_Actions).keys for outer in call.enclosing()):
            raise ConfigError(f"{call.name} has once, and is called inside the very same call")
        return await _Once(call, action, self, "once").run(proceed)


class Checkpoint(Remembering):
    ids = ("checkpoint.repeat",)

    def __init__(self, target: GuardedFunction) -> None:
        super().__init__(target)
        self.applies = not self.has_once

    def around(self, call: Call, proceed: Proceed) -> Coroutine[Any, Any, Any]:
        for run in call.run.lineage:
            if run.checkpoint is not None and not call.progress.streams:
                return self._remembered(call, proceed, run)
        return proceed(call)

    async def _remembered(self, call: Call, proceed: Proceed, owner: Run) -> Any:
        # A call inside a completed tool is not made again on resuming, so it could not be numbered
        # in the run. It is numbered within the call around it.
        within = next((c.idempotency_key for c in call.enclosing() if c.layer == "tool"), None)
        same_call = digest(
            call.config.name,
            call.name,
            required_session(call, "a checkpoint"),
            await offloaded(call, call.arguments, lambda: comparable(identity_as_data(call))),
            [owner.checkpoint, within],
        )
        with owner.lock:
            taken: set[int] = owner.memory.setdefault(same_call, set())
            taken.add(number := next(n for n in range(len(taken) + 1) if n not in taken))
        try:
            return await _Once(call, digest(same_call, number), self, "checkpoint").run(proceed)
        except BaseException:
            taken.discard(number)
            raise


class _Once:
    def __init__(self, call: Call, action: str, how: Remembering, group: str) -> None:
        self._call, self._how, self._group = call, how, group
        self._action, self._key = action, PREFIX + action
        self._store, self._clock = call.config.store, call.config.clock
        self._until = self._clock.time() + call.config.session_ttl

    async def run(self, proceed: Proceed) -> Any:
        call, rule = self._call, f"{self._group}.repeat"
        self._store.note_lasting_use()
        call.progress.key = self._action
        call.state_of(_Actions).keys += (self._action,)
        needed_for = self._group if call.config.enforces(rule) else None
        self._arguments = await offloaded(call, call.arguments, _storable, call.arguments)
        replacing, pause = None, 0.005
        while True:
            with batch_of(call).claim(self._store, (), needed_for) as claim:
                claim.renew = partial(self._start, claim, replacing)
                try:
                    result = await proceed(call)
                except BaseException as error:
                    if claim.found is not None:
                        self._failed(error)
                    raise
                if claim.found is not None:
                    await self._succeeded(result)
                return result

            if claim.conflict is None or claim.conflict.index is None:
                return await proceed(call)  # shadowed, and the store is down
            found, replacing = claim.conflict.found, None
            if found is None:
                continue
            state, first = read_entry(found)
            if needed_for is None:
                call.report(rule, f"{call.name} repeats an earlier call", "degraded")
                return await proceed(call)
            if state == "done":
                result = await offloaded(call, found, self._restored, first)
                if result is not _LOST:
                    return self._answer_with(result, first)
                if not (self._how.repeatable and self._has_same_arguments(first)):
                    self._refuse_done(first)
            if state == "running" and not is_overdue(first, self._clock.time()):
                await call.sleep(pause)
                pause, call.progress.has_waited = min(pause * 2, 0.25), True
            elif self._how.repeatable:
                replacing = found
            else:
                self._refuse_unknown()
                return await proceed(call)

    def _start(self, claim: Claim, replacing: str | None) -> list[Operation]:
        self._record = new_record(self._call, self._arguments, self._how.lease, self._until)
        running = self._put("running")
        claim.give_back = lambda _: [[Expect(running.key, running.value), Delete(running.key)]]
        return [Expect(self._key, replacing), running]

    def _put(self, state: str, **more: Any) -> Put:
        return Put(self._key, entry(state, self._record | more), self._until)

    async def _succeeded(self, result: Any) -> None:
        call = self._call
        if call.progress.is_pending:  # its outcome is unknown until it is reported
            self._settle(Delete(self._key) if self._how.repeatable else self._put("unknown"))
            return
        if self._how.repeatable and call.progress.outcome == "degraded":
            self._settle(Delete(self._key))  # better run again than answer with less
            return
        done = None
        try:
            done = await offloaded(call, result, self._done, result)
        finally:  # whatever became of the entry meanwhile, this is now the truth
            if not call.state_of(_Actions).are_forgotten:
                batch_of(call).defer(self._store, [done or self._put("done")])

    def _done(self, result: Any) -> Put:
        with suppress(ValueError):
            if len(json.dumps(data := self._how.results.keep(result))) <= MAX_STORED_CHARS:
                return self._put("done", result=data)
        return self._put("done")

    def _failed(self, error: BaseException) -> None:
        is_harmless = may_try_again(self._call, error, self._how.repeatable)
        self._settle(Delete(self._key) if is_harmless else self._put("unknown"))

    def _settle(self, change: Operation) -> None:
        still_ours = Expect(self._key, self._put("running").value)
        batch_of(self._call).defer(self._store, [still_ours, change])

    def _has_same_arguments(self, first: dict[str, Any]) -> bool:
        return bool(comparable(first["arguments"]) == comparable(self._record["arguments"]))

    def _restored(self, first: dict[str, Any]) -> Any:
        try:
            return self._how.results.restore(self._call, first["result"])
        except (KeyError, ValueError):
            return _LOST

    def _already_done(self, first: dict[str, Any]) -> str:
        told = f"{self._call.name} was already done in this session, so it was not run again."
        if not self._has_same_arguments(first):
            others = json.dumps(first["arguments"], ensure_ascii=False)
            told += f" That first call had other arguments: {others:.2000}"
        return told

    def _answer_with(self, result: Any, first: dict[str, Any]) -> Any:
        call, rule = self._call, f"{self._group}.repeat"
        call.report(rule, f"{call.name} was answered with its first result", "degraded")
        if self._group == "once":
            call.progress.notes += (f"Note: {self._already_done(first)} This is the first result.",)
        call.progress.outcome = "repeated"
        return result

    def _refuse_done(self, first: dict[str, Any]) -> NoReturn:
        call = self._call
        message = f"{call.name} was already done, and its result was not kept"
        feedback = f"{self._already_done(first)} Its result was not kept."
        refusal = call.make_error(PolicyError, f"{self._group}.repeat", message, feedback)
        call.refuse(refusal)
        raise refusal

    def _refuse_unknown(self) -> None:
        call = self._call
        message = f"the outcome of an earlier {call.name} is unknown; resolve {self._action} first"
        feedback = (
            f"{call.name} was not run: it was already tried, and whether that took effect is "
            "unknown. A person has to check before it can be tried again. Tell the user."
        )
        call.refuse(call.make_error(PolicyError, "once.unknown", message, feedback))


def may_try_again(call: Call, error: BaseException, repeatable: bool) -> bool:
    """Whether a call that failed is known to have done nothing that it must not do twice."""
    # A framework's interrupt comes back to run the tool from its start, by design. A signal
    # that the user has declared may as well come after the write.
    interrupted = isinstance(error, Exception) and is_control_flow(error) and not is_declared(error)
    is_harmless = repeatable or interrupted or isinstance(error, Refuse | ApprovalRequired)
    return (is_harmless and not call.progress.writes_inside) or not call.progress.started


def is_overdue(record: dict[str, Any], now: float) -> bool:
    return bool(now >= record["lease"])


def _storable(arguments: dict[str, Any]) -> dict[str, Any]:
    stored = {}
    for name, value in arguments.items():
        with suppress(NotData, RecursionError):
            stored[name] = canonical(value)
    return stored
