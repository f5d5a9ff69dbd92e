"""``Controls``: everything that a person can see and do through the store."""

from collections.abc import Sequence

from agentguard.approval_request import ApprovedCall, FiledRequest
from agentguard.clock import Clock
from agentguard.controls.breakers import BreakerState, breaker_states
from agentguard.controls.budgets import BudgetState, budget_states
from agentguard.controls.counters import counters, reset
from agentguard.errors import AlreadyDone
from agentguard.rules.actions.outbox import Outbox
from agentguard.rules.actions.requests import answer, approved_calls, waiting_requests
from agentguard.rules.actions.unknown import UnknownAttempt, resolve_by_person, unknown_attempts
from agentguard.rules.resilience.circuits import LATEST_PROBE, PAUSED
from agentguard.stores.base import Store
from agentguard.stores.client import StoreClient
from agentguard.stores.events import EventAction, RecordEvents


class Controls:
    """For ``guard``, or for every guard. What an earlier release stored names no guard, and is
    always included.

    Each action is made in one transaction with its event, which then goes to ``record``. One that
    was taken before raises ``AlreadyDone``, a wrong id ``ConfigError``, and an outage
    ``StoreError``. Every method blocks.
    """

    def __init__(
        self,
        store: Store,
        clock: Clock,
        guard: str | None = None,
        record: RecordEvents | None = None,
    ) -> None:
        self.client = StoreClient(store, clock)
        self._clock, self._guard = clock, guard
        self._outbox = Outbox(self.client, clock, record)

    def waiting(self) -> list[FiledRequest]:
        """The requests that wait for an answer, soonest to expire first."""
        return waiting_requests(self.client, self._guard)

    def approved(self) -> list[ApprovedCall]:
        """The calls that are approved and have not run, soonest to expire first."""
        return approved_calls(self.client, self._guard)

    def approve(self, id: str, *, by: str, reason: str | None = None) -> None:
        self._answer(id, "approved", by, reason)

    def deny(self, id: str, *, by: str, reason: str | None = None) -> None:
        """This also overrules an approval that has not been used."""
        self._answer(id, "denied", by, reason)

    def answer_all(
        self, ids: Sequence[str], state: EventAction, *, by: str, reason: str | None = None
    ) -> list[str]:
        """Answer all or none. Returns a sentence for each that had this answer already."""
        return answer(self._outbox, tuple(ids), state, by, reason, self._guard)

    def unknown_writes(self) -> list[UnknownAttempt]:
        """The writes that may or may not have happened, oldest first."""
        return unknown_attempts(self.client, self._clock, self._guard)

    def resolve(self, id: str, *, happened: bool, by: str, reason: str | None = None) -> None:
        resolve_by_person(self._outbox, id, happened, ..., by, reason, self._guard)

    def breakers(self) -> list[BreakerState]:
        """Those in use, open ones first. With a memory store, breakers are not in the store."""
        found = counters(self.client, "breaker", self._guard)
        return breaker_states(self.client, found, self._clock.time())

    def reset_breaker(self, id: str, *, by: str, reason: str | None = None) -> None:
        """Close it for every worker. Calls that are under way no longer count."""
        reset(self._outbox, "breaker", id, by, reason, self._guard, (PAUSED, LATEST_PROBE))

    def budgets(self) -> list[BudgetState]:
        """Those in use that reach beyond a run, the nearest to its limit first."""
        return budget_states(counters(self.client, "budget", self._guard))

    def reset_budget(self, id: str, *, by: str, reason: str | None = None) -> None:
        """Forget what has been spent and reserved, for every worker."""
        reset(self._outbox, "budget", id, by, reason, self._guard)

    def _answer(self, id: str, state: EventAction, by: str, reason: str | None) -> None:
        if repeats := self.answer_all([id], state, by=by, reason=reason):
            raise AlreadyDone(repeats[0])
