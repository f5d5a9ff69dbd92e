"""Who a run acts for."""

from collections.abc import Iterable
from dataclasses import dataclass

from agentguard.options import names, require_type


@dataclass(frozen=True, slots=True, init=False)
class Principal:
    """The user whom a run acts for. All session state is kept apart by ``tenant`` and ``id``.

    Args:
        id: Identifies the user.
        tenant: The user's organisation, for ``checks.same_tenant`` and for budgets.
        scopes: The user's permissions, for ``checks.has_scopes``.
    """

    id: str
    tenant: str | None
    scopes: tuple[str, ...]

    def __init__(self, id: str, tenant: str | None = None, scopes: Iterable[str] = ()) -> None:
        require_type("A principal's id", id, str, "a string")
        require_type("A principal's tenant", tenant, str | None, "a string")
        several = isinstance(scopes, Iterable) and not isinstance(scopes, str)
        object.__setattr__(self, "id", id)
        object.__setattr__(self, "tenant", tenant)
        object.__setattr__(self, "scopes", names("scopes", list(scopes) if several else scopes))
