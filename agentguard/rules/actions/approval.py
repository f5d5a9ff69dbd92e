"""The approval that a call of high risk needs."""

import os
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal

from agentguard.approval_request import ApprovalRequest, ApprovedCall
from agentguard.engine.batch import Claim, batch_of
from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Proceed, resolve
from agentguard.engine.offloading import offloaded
from agentguard.engine.rule import Rule
from agentguard.engine.run import session_key
from agentguard.engine.sessions import identity_as_data, required_session
from agentguard.errors import ApprovalRequired, PolicyError
from agentguard.rules.actions.approvers import Approver, NotApproved, ask, name_of_approver
from agentguard.rules.actions.carried import REPEAT, UNUSABLE, Carried, unmark, unusable
from agentguard.rules.actions.decisions import record_decision
from agentguard.rules.actions.requests import Filed, binding, key_of, note_on, refile
from agentguard.rules.actions.undo import TRANSACTION
from agentguard.rules.actions.untrusted import expect_unmarked, may_be_marked, run_is_marked
from agentguard.runtime.failures import describe, is_failure
from agentguard.runtime.signals import is_control_flow
from agentguard.runtime.workers import Workers
from agentguard.stores.base import Add, Delete, Expect, Operation, Put, Transactions, digest
from agentguard.values.snapshot import snapshot

RULE = "approval.required"
LEVELS = ("safe", "warning", "dangerous", "critical")
NEEDED_APPROVAL = "needed_approval"
"""Among a tool's options if a policy has lifted its need for approval. No user writes it."""
NOT_NEEDED = "it no longer needs this approval, so the agent may have run it without"
_RESUMER = "whoever resumed the run"

Level = Literal["safe", "warning", "dangerous", "critical"]
Risk = Level | Callable[[Call], Any]
Covers = int | Literal["session"]


@dataclass(frozen=True)
class ApprovalSettings:
    approver: Approver | None
    timeout: float
    ttl: float
    require_risk: bool
    workers: Workers = field(default_factory=Workers)


class Approval(Rule):
    ids = (
        RULE,
        "approval.denied",
        "approval.granted",
        REPEAT,
        UNUSABLE,
        "risk.unstated",
        "risk.warning",
    )
    needs = "present"

    def __init__(self, target: GuardedFunction) -> None:
        self._settings: ApprovalSettings = target.config.settings[ApprovalSettings]
        self._options = options = target.options
        self._risk: Risk | None = options.get("risk")
        self._covers: Covers = options.get("approve_for") or 1
        self._changes = target.effect != "read"
        self._weighs_risk = self._risk is not None or self._settings.require_risk
        # Its risk may have dropped since a worker ran the call, or even because of that.
        is_lifted = NEEDED_APPROVAL in options
        self._may_have_waited = is_lifted or (self._changes and callable(self._risk))
        self._weighs_risk |= is_lifted
        self.applies = self._weighs_risk or self._changes
        self._carried = Carried(target, self._settings.ttl)

    def around(self, call: Call, proceed: Proceed) -> Coroutine[Any, Any, Any]:
        if ApprovedCall in call.state:
            return self._for_the_agent(call, proceed, call.state[ApprovedCall])
        # A middleware or a check may have held the call while a policy raised the risk.
        if call.origin.target.options is not self._options:
            return Approval(call.origin.target).around(call, proceed)
        may_need_it = self._weighs_risk or may_be_marked(call)
        return self._approved_if_needed(call, proceed) if may_need_it else proceed(call)

    async def _approved_if_needed(self, call: Call, proceed: Proceed) -> Any:
        level = await self._level(call)
        call.state[RecordIntent] = level in ("dangerous", "critical")
        if level == "warning":
            call.report("risk.warning", f"{call.name} was called, and its risk is warning")
        if call.state[RecordIntent] or self._may_have_waited:
            return await self._unless_run(call, partial(self._at_level, proceed, level))
        return await self._at_level(proceed, level, call)

    async def _at_level(self, proceed: Proceed, level: Any, call: Call) -> Any:
        if level == "critical" or (level == "dangerous" and self._covers == 1):
            return await self._once_approved(call, proceed, level, 1)
        if not (self._changes and run_is_marked(call)):
            claims = expect_unmarked(call) if self._changes else []
            with ExitStack() as unmarked:
                for claim in claims:
                    unmarked.enter_context(claim)
                if level == "dangerous":
                    return await self._under_grant(call, proceed)
                return await self._carried.without_request(proceed, call)
        call.state[RecordIntent] = True
        # A standing grant does not count here: it is just what an injection would make use of.
        return await self._unless_run(
            call, lambda call: self._once_approved(call, proceed, "untrusted", 1)
        )

    def _unless_run(self, call: Call, proceed: Proceed) -> Coroutine[Any, Any, Any]:
        """Only a call that waits in the store can have been run by a worker."""
        is_deferred = self._settings.approver is None and call.origin.pause is None
        # Shadow mode may have come with a published policy, after the call was approved.
        was_enforced = call.config.enforces(RULE) or call.config.store.shared
        may_wait = is_deferred and call.run.session_id is not None and was_enforced
        if not may_wait or Carried in call.state:
            return proceed(call)
        call.state[Carried] = True
        return self._carried.unless_run(call, proceed)

    async def _for_the_agent(self, call: Call, proceed: Proceed, approved: ApprovedCall) -> Any:
        """A worker runs it only while the agent's own repeat would use up the same approval."""
        level = await self._level(call)
        covers = {"critical": 1, "dangerous": self._covers}.get(level)
        is_needed = covers == approved.covers or (approved.reason == "untrusted" and self._changes)
        if not (is_needed and call.config.enforces(RULE)):
            raise unusable(call, NOT_NEEDED)
        call.state[RecordIntent] = True
        try:
            return await self._carried.run(
                call, proceed, approved, lambda entry: _note_approval(call, Filed.read(entry).by)
            )
        finally:
            if call.progress.started:
                self._grant(call, approved.covers)

    async def _level(self, call: Call) -> Any:
        level: Any = self._risk
        if level is None and self._settings.require_risk:
            message = f"{call.name} has no risk level, and this guard requires one"
            call.refuse(call.make_error(PolicyError, "risk.unstated", message, kind="business"))
        if not callable(level):
            return level
        try:
            level = await resolve(call, level(call))
        except Exception as error:
            if not is_failure(error):
                raise
            how = f"raised {describe(error)}"
        else:
            if isinstance(level, str) and level in LEVELS:
                return level
            how = f"returned none of {', '.join(LEVELS)}"
        call.refuse(call.make_error(PolicyError, "check.crashed", f"the risk of {call.name} {how}"))
        return "safe"

    async def _under_grant(self, call: Call, proceed: Proceed) -> Any:
        if call.run.session_id is None or not call.config.enforces(RULE):
            return await self._once_approved(call, proceed, "dangerous", 1)
        key = self._grant_key(call)
        operations: list[Operation] = [Expect(key, "")]
        if self._covers != "session":
            until = call.config.clock.time() + self._settings.ttl
            operations.append(Add(f"{key}:used", 1, until, self._covers - 1))

        def give_back(found: list[Any]) -> Transactions:
            uses = [Add(each.key, -1, each.until) for each in operations if isinstance(each, Add)]
            request = found[len(operations)]
            return [uses, *(refile(request) if request else ())]

        # A request that was filed for this very call is settled by the grant, unless it was denied.
        own, filed = key_of((await self._request(call, "dangerous", self._covers, 0)).id), None
        while True:
            granted = [*operations, Expect(own, filed), Delete(own)]
            with batch_of(call).claim(call.config.store, granted, "approval") as claim:
                claim.on_commit = lambda found: _note_approval(call, found[0])
                claim.give_back = give_back
                marking = partial(self._carried.without_request, proceed)
                return await self._using(claim, call, marking, 1)
            if claim.conflict is None or claim.conflict.index != len(operations):
                break
            if (filed := claim.conflict.found) and filed.startswith("denied:"):
                break
        return await self._once_approved(call, proceed, "dangerous", self._covers)

    async def _once_approved(
        self, call: Call, proceed: Proceed, reason: Any, covers: Covers
    ) -> Any:
        if not call.config.enforces(RULE):
            await batch_of(call).commit(dry=True)  # a repeat would not have needed approval
            call.report(RULE, f"{call.name} needs approval ({reason})", "blocked", kind="business")
            return await self._carried.without_request(proceed, call)
        if (approver := self._settings.approver) is None:
            if call.origin.pause is not None:
                return await self._paused(call, proceed, reason, covers, call.origin.pause)
            return await self._deferred(call, proceed, reason, covers)

        # No one is troubled over a call that would be refused or answered from the store anyway.
        await batch_of(call).commit(dry=True)
        settings = self._settings
        request = await self._request(call, reason, covers, settings.timeout)
        shown = snapshot(call.arguments)
        try:
            by = await ask(call, approver, request, settings.timeout, settings.workers)
            if snapshot(call.arguments) != shown:
                raise NotApproved("its arguments were changed while the approver was deciding")
        except NotApproved as denial:
            await record_decision(call, request, "denied", name_of_approver(approver), str(denial))
            raise _denied(call, str(denial)) from denial.__cause__
        return await self._after_yes(call, proceed, by, request)

    async def _paused(
        self, call: Call, proceed: Proceed, reason: Any, covers: Covers, pause: Approver
    ) -> Any:
        """The framework keeps the waiting call, and brings it back with the answer."""
        await batch_of(call).commit(dry=True)
        request = await self._request(call, reason, covers, self._settings.ttl)
        try:
            verdict = await resolve(call, pause(request))
        except Exception as signal:
            if is_control_flow(signal):
                call.progress.outcome = "waiting"
                _waiting(call, request)
            raise
        if verdict is not True and not (isinstance(verdict, str) and verdict.strip()):
            await record_decision(call, request, "denied", _RESUMER)
            raise _denied(call, "the answer was no")
        by = _RESUMER if verdict is True else verdict
        return await self._after_yes(call, proceed, by, request)

    async def _after_yes(
        self, call: Call, proceed: Proceed, by: str, request: ApprovalRequest
    ) -> Any:
        """While someone decided, the run may have ended or a permission been revoked."""
        await record_decision(call, request, "approved", by)
        call.run.raise_if_ended()
        _note_approval(call, by)
        self._grant(call, request.covers)
        call.progress.has_waited = True
        return await proceed(call)

    async def _deferred(self, call: Call, proceed: Proceed, reason: Any, covers: Covers) -> Any:
        required_session(call, "waiting for approval")
        store, batch = call.config.store, batch_of(call)
        store.note_lasting_use()
        request = await self._request(call, reason, covers, self._settings.ttl)
        filing = await offloaded(call, request.arguments, Filed("pending", request).put)
        while True:
            use_up = Expect(filing.key, "approved:"), Delete(filing.key)
            with batch.claim(store, use_up, "approval") as claim:
                claim.on_commit = lambda found: _note_approval(call, Filed.read(found[0]).by)
                claim.give_back = lambda found: refile(found[0])
                return await self._using(claim, call, proceed, covers)
            entry = claim.conflict.found if claim.conflict else None
            if entry is None:
                origin = _note_origin(call, request)
                filed_anew = Expect(filing.key, None), filing, origin, *unmark(call)
                outcome = await batch.transact(store, filed_anew, "approval")
                entry = (outcome and outcome.found[0]) or filing.value
            filed = Filed.read(entry)
            if filed.state == "denied":
                raise _denied(call, f"{filed.by} said no")
            if filed.state == "pending":
                raise _waiting(call, filed.request)

    async def _using(self, claim: Claim, call: Call, proceed: Proceed, covers: Covers) -> Any:
        """An approval is used up only by a call that starts."""
        try:
            return await proceed(call)
        finally:
            if claim.found is not None and call.progress.started:
                self._grant(call, covers)
            elif claim.found is not None and claim.give_back is not None:
                batch_of(call).defer(claim.store, *claim.give_back(claim.found))

    async def _request(self, call: Call, *terms: Any) -> ApprovalRequest:
        return await offloaded(call, call.arguments, self._new_request, call, *terms)

    def _new_request(
        self, call: Call, reason: Any, covers: Covers, seconds: float
    ) -> ApprovalRequest:
        run, arguments = call.run, identity_as_data(call)
        bound_to = binding(call.config.name, call.name, session_key(run), arguments, covers)
        expires_at = datetime.fromtimestamp(call.config.clock.time() + seconds, UTC)
        request_id = f"{bound_to}-{os.urandom(4).hex()}"
        return ApprovalRequest(
            request_id,
            call.name,
            arguments,
            run.session_id,
            run.principal,
            expires_at,
            reason,
            covers,
        )

    def _grant_key(self, call: Call) -> str:
        return "grant:" + digest(call.config.name, call.name, session_key(call.run), self._covers)

    def _grant(self, call: Call, covers: Covers) -> None:
        if covers != 1 and (by := call.progress.approved_by) is not None:
            call.config.store.note_lasting_use()
            key, until = self._grant_key(call), call.config.clock.time() + self._settings.ttl
            batch_of(call).defer(call.config.store, [Put(key, by, until), Delete(f"{key}:used")])


class RecordIntent(Rule):
    """A call that needs approval is in the audit log before it runs, or it does not run."""

    ids = ("audit.unavailable",)
    needs = "present"

    def __init__(self, target: GuardedFunction) -> None:
        self.applies = bool(target.config.audit or target.options.get("risk"))

    async def around(self, call: Call, proceed: Proceed) -> Any:
        if call.state.get(RecordIntent) and (audit := call.config.audit or call.run.config.audit):
            await audit.record_intent(call)
        return await proceed(call)

    around_fallback = around


def may_need_approval(risk: Any) -> bool:
    return callable(risk) or risk in ("dangerous", "critical")


def _note_origin(call: Call, request: ApprovalRequest) -> Put:
    return note_on(
        request,
        guard=call.config.name,
        filed_at=call.config.clock.time(),
        trace_id=call.run.trace_id,
        in_transaction=TRANSACTION.get() is not None,
    )


def _note_approval(call: Call, by: Any) -> None:
    call.progress.approved_by = by
    call.report("approval.granted", f"{call.name} was approved by {by}")


def _denied(call: Call, why: str) -> PolicyError:
    message = f"{call.name} was not approved: {why}"
    feedback = f"{call.name} was not approved, so it was not run. Do not try another way to do it."
    error = call.make_error(PolicyError, "approval.denied", message, feedback, kind="business")
    call.settle(error, "blocked")
    return error


def _waiting(call: Call, request: ApprovalRequest) -> ApprovalRequired:
    message = f"{call.name} needs approval ({request.reason}); the request is {request.id}"
    feedback = (
        f"{call.name} has not been run: it is waiting for a person's approval. Tell the user."
    )
    error = call.make_error(ApprovalRequired, RULE, message, feedback, kind="business")
    error.request = request
    call.settle(error, "blocked")
    return error
