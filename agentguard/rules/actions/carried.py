"""An approved call that a worker runs in the agent's place, and the agent's repeat of it.

The worker uses the approval and starts a record in one transaction, so a repeat always finds one or
the other. The record is kept like that of ``once``, which lets a person list and resolve it if its
outcome is unknown. It has one more state, ``failed``, for a call that did nothing.

The other way round, the agent may run a call while a policy asks for no approval. That leaves a
mark, or the approval that it did not use would run the call again once the policy is rolled back.
"""

import json
import math
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, NoReturn

from agentguard.approval_request import ApprovedCall
from agentguard.engine.batch import Claim, batch_of
from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Proceed
from agentguard.engine.offloading import offloaded
from agentguard.engine.run import session_key
from agentguard.engine.sessions import identity_as_data
from agentguard.errors import ApprovalRequired, ConfigError, GuardError, PolicyError, Refuse
from agentguard.rules.actions.once import (
    MAX_STORED_CHARS,
    PREFIX,
    Remembering,
    entry,
    is_overdue,
    may_try_again,
    new_record,
    read_entry,
)
from agentguard.rules.actions.requests import refile, still_approved
from agentguard.runtime.failures import describe
from agentguard.stores.base import Delete, Expect, Operation, Put, Transactions, digest
from agentguard.text import clip
from agentguard.values.canonical import comparable

REPEAT = "approval.repeat"
UNUSABLE = "approval.unusable"
REPEAT_SECONDS = 600.0
"""From the agent's first repeat, how long further ones get the result too."""

_LONGEST_REFUSAL = 10_000
_LOST = object()
_MARK = "unapproved:"


class _MarkKey:
    """In a call's state, the key of its mark."""


class Taken(PolicyError):
    """The approval was used or withdrawn after the worker had found it."""


def unusable(call: Call, why: str) -> PolicyError:
    """To be raised in shadow mode too, which is no reason to run what no one has asked for."""
    message = f"{call.name} was left for the agent to repeat: {why}"
    return call.make_error(PolicyError, UNUSABLE, message)


class Carried:
    """One tool's side of it. ``ttl`` is for how long a result waits for the agent."""

    def __init__(self, target: GuardedFunction, ttl: float) -> None:
        self._how, self._ttl = Remembering(target), ttl

    async def run(
        self, call: Call, proceed: Proceed, approved: ApprovedCall, granted: Callable[[str], None]
    ) -> Any:
        """Use the approval, and keep the outcome. ``granted`` is given the approval's entry."""
        config, batch = call.config, batch_of(call)
        arguments, key = await offloaded(call, call.arguments, _identity, call)
        if comparable(arguments) != comparable(approved.arguments):
            raise unusable(call, "its arguments no longer come out as those that were approved")
        until = config.clock.time() + config.session_ttl
        record = new_record(call, arguments, self._how.lease, until)
        record |= {"request": approved.id, "by": approved.approved_by, "result_ttl": self._ttl}
        # With once, that rule's own record answers the repeat, and one write is listed once.
        keeps = not (self._how.has_once and config.enforces("once.repeat"))
        running = [Put(key, entry("running", record), until)] if keeps else []
        is_ours = [Expect(key, each.value) for each in running]
        is_approved = still_approved(approved.id)

        def give_back(found: list[Any]) -> Transactions:
            forget = [(each, Delete(key)) for each in is_ours]
            return [*forget, *refile(found[0])]

        unmarked = Expect(_MARK + key, None)
        use_up: list[Operation] = [is_approved, unmarked, Delete(is_approved.key), *running]
        with batch.claim(config.store, use_up, "approval") as claim:
            claim.on_commit, claim.give_back = lambda found: granted(found[0]), give_back
            try:
                result = await proceed(call)
            except BaseException as error:
                if claim.found is not None and not call.progress.started:
                    batch.defer(config.store, *give_back(claim.found))
                elif claim.found is not None and may_try_again(call, error, self._how.repeatable):
                    batch.defer(config.store, [*is_ours, self._failed(call, key, record, error)])
                elif claim.found is not None and keeps:
                    batch.defer(config.store, [*is_ours, Put(key, entry("unknown", record), until)])
                raise
            if claim.found is not None and keeps:
                await self._keep(call, key, record, result)
            return result
        if claim.conflict is not None and claim.conflict.index is None:
            raise unusable(call, "the store is unavailable")
        if claim.conflict is not None and claim.conflict.index == use_up.index(unmarked):
            raise unusable(call, "the agent has run it while it did not need this approval")
        message = f"{call.name} was not run: its approval has just been used or withdrawn"
        raise call.make_error(Taken, UNUSABLE, message)

    async def _keep(self, call: Call, key: str, record: dict[str, Any], result: Any) -> None:
        def with_result() -> dict[str, Any]:
            with suppress(ValueError):
                if len(json.dumps(kept := self._how.results.keep(result))) <= MAX_STORED_CHARS:
                    return record | {"result": kept}
            return record

        done, until = record, call.config.clock.time() + self._ttl
        try:
            done = await offloaded(call, result, with_result)
        finally:  # whatever became of the entry meanwhile, this is now the truth
            batch_of(call).defer(call.config.store, [Put(key, entry("done", done), until)])

    def _failed(
        self, call: Call, key: str, record: dict[str, Any], error: BaseException
    ) -> Operation:
        if isinstance(error, ApprovalRequired) or not isinstance(error, Exception):
            return Delete(key)  # it has no outcome to tell of
        failed = record | {"told": _told(error)}
        return Put(key, entry("failed", failed), call.config.clock.time() + self._ttl)

    async def unless_run(self, call: Call, proceed: Proceed) -> Any:
        """For the agent's own call: what a worker has made of it, or else ``proceed``."""
        try:
            _, key = await offloaded(call, call.arguments, _identity, call)
        except ConfigError:  # then it cannot have waited for approval either
            return await proceed(call)
        batch, store, pause = batch_of(call), call.config.store, 0.005
        stale: str | None = None
        call.state[_MarkKey] = _MARK + key
        while True:
            absent = (Expect(key, None),) if stale is None else (Expect(key, stale), Delete(key))
            with batch.claim(store, absent, None) as claim:
                claim.ignores_outage = True
                return await proceed(call)
            found, stale = _found_by(claim), None
            if found is None:
                continue
            if not call.config.enforces(REPEAT):
                call.report(REPEAT, f"{call.name} repeats a call that a worker ran", "degraded")
                return await proceed(call)
            state, first = read_entry(found)
            if state == "done":
                return await self._answer(call, key, found, first)
            if state == "failed":  # said once, after which the agent may ask for it anew
                batch.defer(store, [Expect(key, found), Delete(key)])
                _refuse(call, first, "it failed", f"but it did nothing: {first['told']}")
            if state == "running" and not is_overdue(first, call.config.clock.time()):
                await call.sleep(pause)
                pause, call.progress.has_waited = min(pause * 2, 0.25), True
            elif self._how.repeatable:
                stale = found
            else:
                advice = "A person has to check before it can be tried again. Tell the user."
                problem = f"its outcome is unknown; resolve {key.removeprefix(PREFIX)} first"
                _refuse(call, first, problem, f"and whether it took effect is unknown. {advice}")

    def without_request(self, proceed: Proceed, call: Call) -> Coroutine[Any, Any, Any]:
        """For the agent's own call, where it uses no approval of its own."""
        return self._marking(call, proceed) if _MarkKey in call.state else proceed(call)

    async def _marking(self, call: Call, proceed: Proceed) -> Any:
        mark = Put(call.state[_MarkKey], "1", call.config.clock.time() + self._ttl)
        with batch_of(call).claim(call.config.store, [mark], None) as claim:
            claim.ignores_outage = True
            return await proceed(call)

    async def _answer(self, call: Call, key: str, found: str, first: dict[str, Any]) -> Any:
        now = call.config.clock.time()
        if (until := first.get("repeats_until")) is None:
            until = now + min(REPEAT_SECONDS, self._ttl)
            collected = Put(key, entry("done", first | {"repeats_until": until}), until)
            batch_of(call).defer(call.config.store, [Expect(key, found), collected])
        later = f"To do it a second time, call it in {math.ceil((until - now) / 60)} min or later."
        result = await offloaded(call, found, self._restored, call, first)
        if result is _LOST:
            _refuse(call, first, "its result was not kept", f"but its result was not kept. {later}")
        message = (
            f"{call.name} was answered with the result of the call that {first['by']} approved"
        )
        call.report(REPEAT, message, "degraded")
        call.progress.notes += (
            f"Note: {call.name} was approved and has already been run, so it was not run again. "
            f"This is its result. {later}",
        )
        call.progress.outcome = "repeated"
        return result

    def _restored(self, call: Call, first: dict[str, Any]) -> Any:
        with suppress(KeyError, ValueError):
            if not call.progress.streams:
                return self._how.results.restore(call, first["result"])
        return _LOST


def unmark(call: Call) -> list[Operation]:
    """A request that is filed now is for a further call."""
    return [Delete(call.state[_MarkKey])] if _MarkKey in call.state else []


def _identity(call: Call) -> tuple[dict[str, Any], str]:
    """The arguments, and the record's key, which holds whatever the call's risk comes to be."""
    arguments, session = identity_as_data(call), session_key(call.run)
    action = digest("approved", call.config.name, call.name, session, comparable(arguments))
    return arguments, PREFIX + action


def _found_by(claim: Claim) -> str | None:
    return claim.conflict.found if claim.conflict else None


def _told(error: Exception) -> str:
    """Only the type of a tool's own exception, whose text may hold anything."""
    if isinstance(error, GuardError):
        return error.feedback
    return clip(str(error), _LONGEST_REFUSAL) if isinstance(error, Refuse) else describe(error)


def _refuse(call: Call, first: dict[str, Any], problem: str, told: str) -> NoReturn:
    message = f"a worker ran the {call.name} that {first['by']} approved, and {problem}"
    feedback = f"{call.name} was not run again. It was approved and has been run, {told}"
    refusal = call.make_error(PolicyError, REPEAT, message, feedback)
    call.refuse(refusal)
    raise refusal
