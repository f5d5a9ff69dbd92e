"""A call's dealings with the stores.

A rule does not talk to a store when its turn comes. It adds a claim, such as "this approval exists,
and I take it", and all claims go out as one transaction just before the function runs. A claim that
does not hold comes back to its rule as a ``Conflict``. What rules defer goes out at the end.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self

from agentguard.engine.call import Call
from agentguard.errors import PolicyError, StoreError
from agentguard.runtime.eventloop import is_cancelled, on_event_loop
from agentguard.runtime.finalizers import in_finalizer
from agentguard.stores.base import Expect, Operation, Outcome, Transactions
from agentguard.stores.client import Remedy, StoreClient, resend
from agentguard.stores.updates import Update

RULE = "store.unavailable"
_UPDATE_ATTEMPTS = 4

Deferred = Sequence[Operation] | Update


class Conflict(BaseException):
    """Travels up to the rule whose claim did not hold. Nothing has run."""

    def __init__(self, claim: Claim, index: int | None, found: str | None = None) -> None:
        self.claim = claim
        self.index = index
        """Which of the claim's operations; ``None`` if it was given up as the store is down."""
        self.found = found


class Claim:
    """Its ``with`` block swallows the claim's own conflict, and leaves it in ``conflict``."""

    def __init__(
        self,
        batch: StoreBatch,
        store: StoreClient,
        operations: Sequence[Operation],
        needed_for: str | None,
    ) -> None:
        self.store = store
        self.operations = operations
        self.needed_for = needed_for
        """What cannot do without the store, or ``None`` if the call may go on regardless."""
        self.found: list[str | None] | None = None
        """Set once the claim is committed."""
        self.conflict: Conflict | None = None
        self.on_commit: Callable[[Any], None] | None = None
        self.on_conflict: Callable[[], object] | None = None
        """For a claim that no rule is waiting around. It raises, or the claim is dropped."""
        self.ignores_outage = False
        """Whether it is simply dropped when the call goes on without the store."""
        self.give_back: Callable[[Any], Transactions] | None = None
        """From what it found, to what takes it back if it was made and the call never knew."""
        self.renew: Callable[[], Sequence[Operation]] | None = None
        """Brings the operations up to date, as an approval may have taken minutes."""
        self._batch = batch

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> bool:
        with suppress(ValueError):
            self._batch.pending.remove(self)
        if isinstance(error, Conflict) and error.claim is self:
            self.conflict = error.with_traceback(None)
        return self.conflict is not None


class StoreBatch:
    def __init__(self, call: Call) -> None:
        self.pending: list[Claim] = []
        self._call = call
        self._deferred: deque[tuple[StoreClient, Deferred]] = deque()
        self._closed = False

    def claim(
        self, store: StoreClient, operations: Sequence[Operation], needed_for: str | None
    ) -> Claim:
        self.pending.append(claim := Claim(self, store, operations, needed_for))
        return claim

    def defer(self, store: StoreClient, *transactions: Deferred) -> None:
        """Send them later; or now, if the call is over and they are a late reply's."""
        self._deferred.extend((store, operations) for operations in transactions)
        if self._closed:
            self.close_now()

    async def commit(self, *, dry: bool = False) -> None:
        """Make the pending claims. ``dry`` only finds out whether their conditions hold."""
        if self.pending:
            await self.flush()
        own = self._call.config.store
        # The call's own store goes last: the claims that cannot be taken back are in it.
        try:
            for store in {claim.store for claim in self.pending} - {own}:
                await self._commit_to(store, dry)
        except Conflict:
            await self._commit_to(own, True)  # a repeat is answered, even with its budget spent
            raise
        await self._commit_to(own, dry)

    async def transact(
        self, store: StoreClient, operations: Sequence[Operation], needed_for: str
    ) -> Outcome | None:
        """One transaction, now. With the store down it refuses, or if shadowed gives ``None``."""
        try:
            return (await self._send(store, [operations]))[0]
        except StoreError as error:
            self._refuse(error, needed_for)
            return None

    async def read(self, store: StoreClient, transactions: Transactions) -> Outcome:
        """For what the call can do without. Raises ``StoreError``."""
        if store.failed_recently:
            raise StoreError("it failed a moment ago")
        return (await self._send(store, transactions))[0]

    async def flush(self) -> None:
        batches = self._take_deferred()
        try:
            while batches:
                store, deferred = batches.popitem()
                try:
                    await self._settle(store, *deferred)
                except StoreError as error:
                    self._report(error)
        finally:
            for store, deferred in batches.items():
                _post(store, *deferred)

    async def close(self, error: BaseException | None = None) -> None:
        """``error`` is what ends the call, whose caller may have no time left."""
        self._closed = True
        was_closed_on_loop = (
            self._call.progress.streams and not self._call.is_async and on_event_loop()
        )
        if error is not None and (
            isinstance(error, GeneratorExit)
            or in_finalizer()
            or is_cancelled(error)
            or was_closed_on_loop
        ):
            self._post_deferred()
        elif self._deferred:
            await self.flush()
        if type(self._call) is Call:  # or the two would leave the run to the garbage collector
            self._call = weakref.proxy(self._call)

    def close_now(self) -> None:
        """For where nothing can be awaited."""
        self._closed = True
        if in_finalizer() or on_event_loop():
            self._post_deferred()
        for store, (transactions, updates) in self._take_deferred().items():
            _post(store, [], updates)
            try:
                if transactions:
                    if_down = not self._call.progress.started
                    store.transact(transactions, resend(transactions), if_down=if_down)
            except StoreError as error:
                self._report(error)

    def _post_deferred(self) -> None:
        for store, deferred in self._take_deferred().items():
            _post(store, *deferred)

    def _take_deferred(self) -> dict[StoreClient, tuple[list[Any], list[Update]]]:
        """For each store, its transactions and its updates."""
        batches: dict[StoreClient, Any] = {}
        with suppress(IndexError):  # an attempt that timed out may be taking them too
            while self._deferred:
                store, each = self._deferred.popleft()
                batches.setdefault(store, ([], []))[isinstance(each, Update)].append(each)
        return batches

    async def _commit_to(self, store: StoreClient, dry: bool) -> None:
        while not await self._try_commit(store, dry):
            pass

    async def _try_commit(self, store: StoreClient, dry: bool) -> bool:
        """Returns False if a claim was dropped, and the rest must be sent again."""
        if not (claims := [claim for claim in self.pending if claim.store is store]):
            return True
        needed = next((claim for claim in claims if claim.needed_for), None)
        if needed is None and store.failed_recently:
            return self._give_up(claims[0], None)
        for claim in claims:
            claim.operations = claim.operations if claim.renew is None else claim.renew()
        owners = [(claim, index) for claim in claims for index in range(len(claim.operations))]
        operations = [operation for claim in claims for operation in claim.operations]

        def found_by(claim: Claim, outcome: Outcome) -> list[str | None]:
            return [f for (c, _), f in zip(owners, outcome.found, strict=True) if c is claim]

        returnable = [(claim, claim.give_back) for claim in claims if claim.give_back]

        def give_back(outcomes: list[Outcome] | None) -> Transactions:
            if outcomes is None or outcomes[0].failed is not None:
                return ()
            return [each for c, back in returnable for each in back(found_by(c, outcomes[0]))]

        try:
            if dry:
                (outcome,) = await self._send(store, [[*operations, _NEVER]])
            else:
                (outcome,) = await self._send(store, [operations], give_back)
        except StoreError as error:
            if needed is None:
                self._report(error)
            else:
                self._refuse(error, needed.needed_for)
            return self._give_up(needed or claims[0], None)
        if outcome.failed is not None:
            is_claims = outcome.failed < len(owners)
            return not is_claims or self._give_up(
                *owners[outcome.failed], outcome.found[outcome.failed]
            )
        for claim in claims:
            claim.found = found_by(claim, outcome)
            self.pending.remove(claim)
        for claim in claims:
            if claim.on_commit is not None:
                claim.on_commit(claim.found)
        return True

    def _give_up(self, claim: Claim, index: int | None, found: str | None = None) -> bool:
        self.pending.remove(claim)
        if index is not None and claim.on_conflict is not None:
            claim.on_conflict()
        elif index is not None or not claim.ignores_outage:
            raise Conflict(claim, index, found)
        return False

    async def _send(
        self, store: StoreClient, transactions: Transactions, remedy: Remedy | None = None
    ) -> list[Outcome]:
        if self._call.is_async:
            return await store.atransact(transactions, remedy)
        return store.transact(transactions, remedy)

    async def _settle(
        self, store: StoreClient, transactions: Transactions, updates: list[Update]
    ) -> None:
        # A call that never ran gives its claims back, however long the store is gone.
        if_down = not self._call.progress.started
        try:
            for _ in range(_UPDATE_ATTEMPTS):
                if not transactions and (not updates or store.failed_recently):
                    return
                sent = [*(each.operations() for each in updates), *transactions]
                if self._call.is_async:
                    outcomes = await store.atransact(sent, resend(transactions), if_down=if_down)
                else:
                    outcomes = store.transact(sent, resend(transactions), if_down=if_down)
                transactions = ()
                updates = [u for u, o in zip(updates, outcomes, strict=False) if not u.is_done(o)]
        finally:
            _post(store, [], updates)

    def _report(self, error: StoreError) -> None:
        latest = self._call.progress.violation
        self._call.report(RULE, f"the store is unavailable ({error})")
        self._call.progress.violation = latest or self._call.progress.violation

    def _refuse(self, error: StoreError, needed_for: Any) -> None:
        call = self._call
        message = f"{call.name} was not run: {needed_for} needs the store, which is unavailable"
        refusal = call.make_error(PolicyError, RULE, f"{message} ({error})", f"{message}.")
        call.refuse(refusal)


def batch_of(call: Call) -> StoreBatch:
    batch: StoreBatch = call.progress.batch or StoreBatch(call)
    call.progress.batch = batch
    return batch


def _post(store: StoreClient, transactions: Transactions, updates: list[Update]) -> None:
    if transactions:
        store.post(transactions)
    for update in updates:
        store.post_update(update)


_NEVER = Expect("never", "")
