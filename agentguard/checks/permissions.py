"""Checks for ``before=``: who may make a call, and what must have come first."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.check import BuiltIn, Check
from agentguard.engine.sessions import fact_key
from agentguard.engine.verdicts import Fail, UnlessStored
from agentguard.errors import ConfigError
from agentguard.options import callables, names, require_type
from agentguard.stores.base import Expect
from agentguard.text import clip
from agentguard.values.rendering import render

_MOST_CANDIDATES_SHOWN = 10


def same_tenant(owner: str | Callable[[Call], Any] = "tenant") -> Check:
    """The call must concern the principal's own tenant. A breach is a security violation.

    ``owner`` names the argument that holds a tenant, or finds the tenant from the ``Call``.
    """
    require_type("owner", owner, str | Callable, "an argument's name or a function")

    def check(call: Call) -> Any:
        who = call_for(call, "same_tenant").run.principal
        if who is None or who.tenant is None:
            return Fail(f"{call.name} needs a principal with a tenant", kind="security")
        breach = Fail(f"{call.name} concerns another tenant's data", kind="security")
        found = call.arguments[owner] if isinstance(owner, str) else owner(call)
        return then(
            found, lambda tenant: (tenant is not None and str(tenant) == who.tenant) or breach
        )

    return BuiltIn("same_tenant", check, arguments=[owner] if isinstance(owner, str) else [])


def has_scopes(*scopes: str) -> Check:
    """The principal must have all of ``scopes``. A breach is a security violation."""
    if not names("scopes", scopes):
        raise ConfigError("has_scopes needs at least one scope")

    def check(call: Call) -> Any:
        who = call_for(call, "has_scopes").run.principal
        missing = [scope for scope in scopes if who is None or scope not in who.scopes]
        return not missing or Fail(f"{call.name} needs the scope {missing[0]}", kind="security")

    return BuiltIn("has_scopes", check)


def preceded_by(tool: str, *, same: str | Sequence[str] | Mapping[str, str] = ()) -> Check:
    """``tool`` must have succeeded earlier in the session, with the ``same`` arguments.

    Where the names differ, map this tool's to that one's: ``same={"order_id": "id"}``.
    """
    require_type("tool", tool, str, "a tool's name")
    theirs = dict(same) if isinstance(same, Mapping) else {n: n for n in names("same", same)}
    ours_by_theirs = {their: our for our, their in theirs.items()}
    first = f"Call {tool} first" + (f", with the same {' and '.join(theirs)}" if theirs else "")

    def check(call: Call) -> Any:
        fact = fact_key(call_for(call, "preceded_by"), tool, ours_by_theirs)
        if any(fact in run.memory for run in call.run.lineage):
            return True
        refusal = Fail(f"{call.name} was not run. {first}.")
        return refusal if call.run.session_id is None else UnlessStored([Expect(fact, "")], refusal)

    return BuiltIn(
        "preceded_by", check, arguments=theirs, follows=(tool, tuple(sorted(ours_by_theirs)))
    )


def unambiguous(param: str, candidates: Callable[[Any], Any]) -> Check:
    """For ``before``: have the model ask the user if the argument ``param`` is ambiguous.

    ``candidates(value)`` returns the things that the value could mean.
    """
    require_type("param", param, str, "an argument's name")
    callables("candidates", [candidates])

    def judge(found: Iterable[Any]) -> Any:
        if isinstance(found, str):
            raise TypeError("candidates must return a list")
        matches = list(found)
        shown = "; ".join(clip(render(each, 200), 200) for each in matches[:_MOST_CANDIDATES_SHOWN])
        return len(matches) < 2 or Fail(
            f"{param} matches {len(matches)} candidates: {shown}. Do not guess: ask the user "
            "which one is meant."
        )

    def check(call: Call) -> Any:
        return then(candidates(call_for(call, "unambiguous").arguments[param]), judge)

    return BuiltIn("unambiguous", check, arguments=[param])


def call_for(value: Any, check: str) -> Call:
    if not isinstance(value, Call):
        raise ConfigError(f"{check} judges a call, so it belongs in a tool's before=")
    return value


def then(value: Any, finish: Callable[[Any], Any]) -> Any:
    """``finish(value)``, once a user's function that may have been async has answered."""

    async def later() -> Any:
        return finish(await value)

    return later() if isinstance(value, Awaitable) else finish(value)
