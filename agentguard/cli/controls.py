"""``agentguard breakers`` and ``agentguard budgets``."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Annotated, TypeVar

import typer

from agentguard.cli.fleet import (
    AsJson,
    AuditDb,
    By,
    GuardName,
    Reason,
    StoreUrl,
    author,
    recorder,
    shared_store,
)
from agentguard.cli.printing import exit_on_bad_input, print_json, print_line, print_table
from agentguard.clock import Clock
from agentguard.controls.breakers import BreakerState
from agentguard.controls.budgets import BudgetState
from agentguard.controls.controls import Controls
from agentguard.errors import AlreadyDone, ConfigError
from agentguard.text import suggest

breakers = typer.Typer(no_args_is_help=True, help="See and reset the circuit breakers.")
budgets = typer.Typer(no_args_is_help=True, help="See and reset what has been spent of budgets.")

Item = TypeVar("Item", BreakerState, BudgetState)

_BREAKER = typer.Argument(metavar="NAME", help="A tool or function, Class.method, or an id.")
BudgetName = Annotated[
    str | None,
    typer.Argument(metavar="NAME", help="A tool, a guard for its own budgets, or an id."),
]
Tenant = Annotated[str | None, typer.Option(help="Only this tenant's.")]
PrincipalId = Annotated[str | None, typer.Option(help="Only this principal's.")]
Session = Annotated[str | None, typer.Option(help="Only this session's.")]
Measure = Annotated[str | None, typer.Option(help="Only this measure, such as tokens or cost.")]
Every = Annotated[
    bool, typer.Option("--all", help="Allow the reset to reach several tenants or guards.")
]

_UNNAMED = (
    "Only workers of an earlier release have used {count} more, which therefore have no name or "
    "guard. They are listed by id, and can be reset by it."
)


@breakers.command("list")
def list_breakers(
    store: StoreUrl,
    name: Annotated[str | None, _BREAKER] = None,
    guard: GuardName = None,
    as_json: AsJson = False,
) -> None:
    """Show each breaker that has been used lately, open ones first."""
    with exit_on_bad_input():
        found = _chosen("breaker", Controls(shared_store(store), Clock(), guard).breakers(), name)
    if as_json:
        print_json([asdict(each) for each in found])
        return
    if named := [each for each in found if each.name is not None]:
        print_table(("Breaker", "Guard", "State", "Failures", "Until"), map(_breaker_row, named))
    _print_unnamed([f"{each.id}  failures: {each.failures}" for each in found if not each.name])
    print_line(f"Breakers: {len(found)}")


@breakers.command("reset")
def reset_breaker(
    name: Annotated[str, _BREAKER],
    store: StoreUrl,
    guard: GuardName = None,
    every: Every = False,
    by: By = None,
    reason: Reason = None,
    db: AuditDb = None,
    as_json: AsJson = False,
) -> None:
    """Close a breaker for every worker, and forget its failures."""
    with exit_on_bad_input():
        controls = Controls(shared_store(store), Clock(), guard, recorder(db))
        found = _chosen("breaker", controls.breakers(), name)
        if not every:
            _require_one("guard", found)
        _reset(found, lambda id: controls.reset_breaker(id, by=author(by), reason=reason), as_json)


@budgets.command("list")
def list_budgets(
    store: StoreUrl,
    name: BudgetName = None,
    tenant: Tenant = None,
    principal: PrincipalId = None,
    session: Session = None,
    measure: Measure = None,
    guard: GuardName = None,
    as_json: AsJson = False,
) -> None:
    """Show what is spent of each budget that reaches beyond a run, the fullest first."""
    wanted = {"tenant": tenant, "principal": principal, "session_id": session, "measure": measure}
    with exit_on_bad_input():
        controls = Controls(shared_store(store), Clock(), guard)
        found = _chosen("budget", controls.budgets(), name, **wanted)
    if as_json:
        print_json([asdict(each) for each in found])
        return
    if named := [each for each in found if each.name is not None]:
        print_table(("Budget", "Guard", "For", "Spent", "Limit"), map(_budget_row, named))
    _print_unnamed([each.id for each in found if each.name is None])
    print_line(f"Budgets: {len(found)}")


@budgets.command("reset")
def reset_budget(
    store: StoreUrl,
    name: BudgetName = None,
    tenant: Tenant = None,
    principal: PrincipalId = None,
    session: Session = None,
    measure: Measure = None,
    guard: GuardName = None,
    every: Every = False,
    by: By = None,
    reason: Reason = None,
    db: AuditDb = None,
    as_json: AsJson = False,
) -> None:
    """Forget what has been spent of the budgets that match, for every worker."""
    wanted = {"tenant": tenant, "principal": principal, "session_id": session, "measure": measure}
    with exit_on_bad_input():
        is_narrowed = name is not None or any(each is not None for each in wanted.values())
        if not (every or is_narrowed):
            raise ConfigError("Give a budget's name, --tenant, --principal, --session or --all")
        controls = Controls(shared_store(store), Clock(), guard, recorder(db))
        known = controls.budgets()
        found = _chosen("budget", known, name, **wanted)
        if not every:
            _require_one("guard", found)
            _require_one("tenant", found)
        elif guard is not None and name is None:  # those with no name may be another guard's
            found = [each for each in found if each.guard == guard]
        _reset(found, lambda id: controls.reset_budget(id, by=author(by), reason=reason), as_json)
    is_by_id = any(each.name is None for each in found)
    if not is_by_id and (count := sum(each.name is None for each in known)):
        print_line(_UNNAMED.format(count=count), stderr=True)


def _chosen(kind: str, known: list[Item], name: str | None, **wanted: str | None) -> list[Item]:
    """Each filter must match something, so that a slip of the pen is not taken for all clear."""
    found = known
    for field, value in ({"name": name} | wanted).items():
        if value is None:
            continue
        if not (matching := [each for each in found if value in _values(each, field)]):
            others = sorted({getattr(each, field) for each in found} - {None})
            place = f"No {kind} in use has the {field.removesuffix('_id')} {value!r}."
            count = sum(each.name is None for each in known)
            unnamed = f" {_UNNAMED.format(count=count)}" if count else ""
            raise ConfigError(f"{place} {suggest(value, others)}{unnamed}")
        found = matching
    return found


def _values(item: Item, field: str) -> tuple[str | None, ...]:
    if field != "name":
        return (getattr(item, field),)
    return item.name, _full_name(item), item.id, item.id.partition("-")[0]


def _require_one(field: str, found: list[Item]) -> None:
    if len(values := sorted({getattr(each, field) for each in found} - {None})) > 1:
        shown = ", ".join(values[:30]) + (", …" if len(values) > 30 else "")
        raise ConfigError(
            f"That matches {len(values)} {field}s: {shown}. Choose with --{field}, or add --all."
        )


def _reset(found: list[Item], reset: Callable[[str], None], as_json: bool) -> None:
    done = []
    for item in found:
        try:
            reset(item.id)
        except AlreadyDone as repeat:
            print_line(f"{repeat}, so nothing was changed.", stderr=True)
        else:
            done.append(item)
            if not as_json:
                print_line(_as_it_was(item))
    if as_json:
        print_json([asdict(each) for each in done])
    else:
        print_line(f"Reset: {len(done)}")


def _as_it_was(item: Item) -> str:
    if item.name is None:
        return item.id
    if isinstance(item, BreakerState):
        name, guard, state, failures, _ = _breaker_row(item)
        return f"{name} of {guard} was {state}, with {failures} failures."
    name, guard, whose, spent, limit = _budget_row(item)
    owner = guard if item.tool is None else f"{name} of {guard}"
    return f"{owner}, for {whose}, had spent {spent} of {limit}."


def _breaker_row(breaker: BreakerState) -> Sequence[object]:
    until = f"{breaker.until:%Y-%m-%d %H:%M:%S} UTC" if breaker.until else ""
    failures = f"{breaker.failures} of {breaker.threshold}"
    return _full_name(breaker), breaker.guard, breaker.state.replace("_", " "), failures, until


def _budget_row(budget: BudgetState) -> Sequence[object]:
    parts = {"tenant": budget.tenant, "principal": budget.principal}
    parts["test session" if budget.scope == "test" else "session"] = budget.session_id
    whose = ", ".join(f"{what} {value}" for what, value in parts.items() if value is not None)
    no_one = "everyone" if budget.scope == "global" else f"calls with no {budget.scope}"
    measure = str(budget.measure).replace("_", " ")
    measure = f"in {measure}" if measure in ("cost", "weight") else measure
    limit = f"{_amount(budget.limit)} {measure} per {budget.period}"
    return budget.name, budget.guard, whose or no_one, _amount(budget.spent), limit


def _full_name(item: Item) -> str | None:
    owner = item.owner if isinstance(item, BreakerState) else None
    return f"{owner}.{item.name}" if owner else item.name


def _amount(amount: float | None) -> str:
    return f"{amount:,.6f}".rstrip("0").rstrip(".")


def _print_unnamed(lines: list[str]) -> None:
    if lines:
        print_line("With no name, as only workers of an earlier release have used them:")
    for line in lines:
        print_line(f"  {line}")
