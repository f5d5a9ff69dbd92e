"""What has been spent of each budget in a store."""

from dataclasses import dataclass

from agentguard.controls.counters import Counter


@dataclass(frozen=True, slots=True)
class BudgetState:
    """One limit, for one tenant, principal or session, or for everyone.

    If only workers of an earlier release have used it, all but its ``id`` is ``None``.
    """

    id: str
    """Changes with each reset."""
    guard: str | None = None
    name: str | None = None
    """The tool; or the guard, for a budget of the whole guard."""
    tool: str | None = None
    measure: str | None = None
    """``tokens``, ``cost``, ``seconds``, ``model_calls``, ``tool_calls`` or ``weight``."""
    scope: str | None = None
    """``global``, ``tenant``, ``principal``, ``session``, or ``test`` for a trial's session."""
    tenant: str | None = None
    principal: str | None = None
    session_id: str | None = None
    spent: float | None = None
    """With what running calls have reserved."""
    limit: float | None = None
    """As the latest call knew it."""
    period: str | None = None
    """``minute``, ``hour``, ``day``, ``session``, or seconds, as in ``90 s``."""

    @property
    def is_spent(self) -> bool:
        return self.spent is not None and self.limit is not None and self.spent >= self.limit


def budget_states(found: list[Counter]) -> list[BudgetState]:
    """The nearest to its limit comes first."""
    return sorted(map(_state, found), key=lambda each: (-_share(each), each.name or "", each.id))


def _state(counter: Counter) -> BudgetState:
    if not (label := counter.label):
        return BudgetState(counter.id)
    facts = ("guard", "name", "tool", "measure", "scope", "tenant", "principal", "session_id")
    return BudgetState(
        counter.id,
        **{name: label.get(name) for name in facts},
        spent=counter.total / label["unit"],
        limit=label["limit"],
        period=label["period"],
    )


def _share(budget: BudgetState) -> float:
    if budget.spent is None:
        return -1
    return budget.spent / budget.limit if budget.limit else 1
