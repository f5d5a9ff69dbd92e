"""A call's dealings with the stores.

Stages do not talk to a store as they are entered. Each stakes a claim, assuming the usual case, and
all claims go out as one transaction just before the function runs. A claim that does not hold comes
back to its stage as a ``Conflict``. What stages defer goes out together when the call ends.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, TypeVar

from agentguard.core.errors import PolicyError, StoreError
from agentguard.core.store import Expect, Operation, Outcome, Store

if TYPE_CHECKING:
    from agentguard.core.call import Call

R = TypeVar("R")

RULE = "store.unavailable"
_SKIP_SECONDS = 2.0


class Conflict(BaseException):
    """Travels up the chain to the stage whose claim did not hold. Nothing has run."""

    def __init__(self, claim: Claim, index: int | None, found: str | None = None) -> None:
        self.claim = claim
        self.index = index
        """Which of the claim's operations; ``None`` if it was given up as the store is down."""
        self.found = found


class Claim:
    """Its ``with`` block swallows the claim's own conflict, and leaves it in ``conflict``."""

    def __init__(
        self, ledger: Ledger, store: Store, operations: Sequence[Operation], needed_for: str | None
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
        """For a claim that no stage is waiting around. It raises, or the claim is dropped."""
        self.ignores_outage = False
        """Whether it is simply dropped when the call goes on without the store."""
        self.renew: Callable[[], Sequence[Operation]] | None = None
        """Brings the operations up to date, as an approval may have taken minutes."""
        self._ledger = ledger

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> bool:
        with suppress(ValueError):
            self._ledger.pending.remove(self)
        if isinstance(error, Conflict) and error.claim is self:
            self.conflict = error.with_traceback(None)
        return self.conflict is not None


class Ledger:
    def __init__(self, call: Call) -> None:
        self.pending: list[Claim] = []
        self._call = call
        self._deferred: list[tuple[Store, Sequence[Operation]]] = []
        self._closed = False

    def claim(self, store: Store, operations: Sequence[Operation], needed_for: str | None) -> Claim:
        self.pending.append(claim := Claim(self, store, operations, needed_for))
        return claim

    def defer(self, store: Store, operations: Sequence[Operation]) -> None:
        """Send one transaction later; or now, if the call is over and this is a late reply's."""
        with self._call.run.lock:
            self._deferred.append((store, operations))
        if self._closed:
            self.close_now()

    async def commit(self, *, dry: bool = False) -> None:
        """Make the pending claims. ``dry`` only finds out whether their conditions hold."""
        if self.pending:
            await self.flush()
        own = self._call.policy.store
        # The call's own store goes last: the claims that cannot be taken back are in it.
        try:
            for store in {claim.store for claim in self.pending} - {own}:
                await self._commit_to(store, dry)
        except Conflict:
            await self._commit_to(own, True)  # a repeat is answered, even with its budget spent
            raise
        await self._commit_to(own, dry)

    async def transact(
        self, store: Store, operations: Sequence[Operation], needed_for: str
    ) -> Outcome | None:
        """One transaction, now. With the store down it refuses, or if shadowed gives ``None``."""
        try:
            return await self._wait(store, lambda: self._send(store, [operations])[0])
        except StoreError as error:
            self._refuse(error, needed_for)
            return None

    async def read(self, store: Store, transactions: Sequence[Sequence[Operation]]) -> Outcome:
        """For what the call can do without. Raises ``StoreError``."""
        if self._call.policy.clock.now() < store.skip_until:
            raise StoreError("it failed a moment ago")
        return await self._wait(store, lambda: self._send(store, transactions)[0])

    async def flush(self) -> None:
        if self._deferred:
            slowest = max((store for store, _ in self._deferred), key=lambda store: store.shared)
            self._report(await self._wait(slowest, self._send_deferred))

    async def close(self) -> None:
        self._closed = True
        await self.flush()

    def close_now(self) -> None:
        """For where nothing can be awaited."""
        self._closed = True
        self._report(self._send_deferred())

    async def _commit_to(self, store: Store, dry: bool) -> None:
        while not await self._try_commit(store, dry):
            pass

    async def _try_commit(self, store: Store, dry: bool) -> bool:
        """Returns False if a claim was dropped, and the rest must be sent again."""
        claims = [claim for claim in self.pending if claim.store is store]
        for claim in claims:
            claim.operations = claim.operations if claim.renew is None else claim.renew()
        owners = [(claim, index) for claim in claims for index in range(len(claim.operations))]
        operations = [operation for claim in claims for operation in claim.operations]
        if not claims:
            return True

        def send() -> Outcome:
            outcome = self._send(store, [[*operations, _NEVER] if dry else operations])[0]
            if outcome.failed is None:  # noted here, so that it is known even after cancellation
                for claim in claims:
                    claim.found = [
                        f for (c, _), f in zip(owners, outcome.found, strict=True) if c is claim
                    ]
                    self.pending.remove(claim)
            return outcome

        needed = next((claim for claim in claims if claim.needed_for), None)
        if needed is None and self._call.policy.clock.now() < store.skip_until:
            return self._give_up(claims[0], None)
        try:
            failed, found = await self._wait(store, send)
        except StoreError as error:
            if needed is None:
                self._report(error)
            else:
                self._refuse(error, needed.needed_for)
            return self._give_up(needed or claims[0], None)
        if failed is not None and failed < len(owners):
            return self._give_up(*owners[failed], found[failed])
        for claim in claims:
            if claim.on_commit is not None and not dry:
                claim.on_commit(claim.found)
        return True

    def _give_up(self, claim: Claim, index: int | None, found: str | None = None) -> bool:
        self.pending.remove(claim)
        if index is not None and claim.on_conflict is not None:
            claim.on_conflict()
        elif index is not None or not claim.ignores_outage:
            raise Conflict(claim, index, found)
        return False

    async def _wait(self, store: Store, work: Callable[[], R]) -> R:
        return await store.off_loop(work) if self._call.is_async and store.shared else work()

    def _send(self, store: Store, transactions: Sequence[Sequence[Operation]]) -> list[Outcome]:
        clock = self._call.policy.clock
        try:
            outcomes = store.transact(transactions, clock.time())
        except StoreError:
            store.skip_until = clock.now() + _SKIP_SECONDS
            raise
        store.skip_until = 0.0
        return outcomes

    def _send_deferred(self) -> StoreError | None:
        with self._call.run.lock:
            deferred, self._deferred = self._deferred, []
        failure = None
        for store in {store for store, _ in deferred}:
            try:
                self._send(store, [operations for its, operations in deferred if its is store])
            except StoreError as error:
                failure = error
        return failure

    def _report(self, error: StoreError | None) -> None:
        if error is not None:
            latest = self._call.violation
            self._call.report(RULE, f"the store is unavailable ({error})")
            self._call.violation = latest or self._call.violation

    def _refuse(self, error: StoreError, needed_for: Any) -> None:
        call = self._call
        message = f"{call.name} was not run: {needed_for} needs the store, which is unavailable"
        refusal = call.make_error(PolicyError, RULE, f"{message} ({error})", f"{message}.")
        call.refuse(refusal)


_NEVER = Expect("never", "")
