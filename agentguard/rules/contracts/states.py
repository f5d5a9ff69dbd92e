"""State between steps: its contract, its frozen fields, and shared objects that must not change."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Proceed
from agentguard.engine.offloading import offloaded
from agentguard.engine.rule import Rule
from agentguard.engine.verdicts import run_checks
from agentguard.errors import ConfigError, ContractError
from agentguard.options import names, require_known
from agentguard.parsing.contract import Contract
from agentguard.parsing.findings import NOTHING, Mismatch
from agentguard.parsing.modes import STATE
from agentguard.rules.contracts.reporting import contract_error
from agentguard.values.snapshot import snapshot


class StateContract(Rule):
    ids = ("state.contract", "state.frozen")

    def __init__(self, target: GuardedFunction) -> None:
        self._contract, self._subject = target.returns, str(target.subject)
        self._frozen = names(f"{target.name}: frozen", target.options.get("frozen"))
        self._checks = target.checks("checks")
        self._may_change_in_place = target.parameters.signature.return_annotation in (None, "None")
        shapes = self._contract.shape.alternatives
        if all(shape.kind == "record" for shape in shapes):
            fields = [field.name for shape in shapes for field in shape.fields]
            require_known("frozen: the state", "field", self._frozen, fields)

    def prepare(self, call: Call) -> None:
        given = call.arguments.get(self._subject)
        call.state[StateContract] = given, snapshot_fields(self._contract, given, self._frozen)

    async def accept(self, call: Call, result: Any) -> Any:
        is_in_place = self._may_change_in_place and result is None
        state = call.state[StateContract][0] if is_in_place else result
        state = await offloaded(call, state, self._validated, call, state)
        checked = await run_checks(call, self._checks, state)
        return None if is_in_place and checked is state else checked

    def _validated(self, call: Call, result: Any) -> Any:
        given, frozen = call.state[StateContract]
        state = check_state(call, self._contract, result)
        check_frozen(call, self._contract, frozen, state)
        if state is not given:
            check_frozen(call, self._contract, frozen, given)
        return state


def check_state(call: Call, contract: Contract, state: Any) -> Any:
    """Validate afresh, since pydantic trusts an instance however it was changed."""
    try:
        checked, _ = contract.check(state, STATE)
    except Mismatch as mismatch:
        error = contract_error(call, "state.contract", contract, mismatch, "the state is invalid")
    else:
        built = isinstance(state, dict) and not isinstance(checked, dict)
        return checked if built and call.config.enforces("state.contract") else state
    call.fault(error)
    return state


def snapshot_fields(contract: Contract, state: Any, names: tuple[str, ...]) -> dict[str, object]:
    if names and isinstance(state, dict):
        with suppress(Mismatch):  # as built, or a UUID would differ from its own text
            state = contract.check(state, STATE)[0]
    if isinstance(state, Mapping):
        return {name: snapshot(state.get(name, NOTHING)) for name in names}
    return {name: snapshot(getattr(state, name, NOTHING)) for name in names}


def check_frozen(call: Call, contract: Contract, before: dict[str, object], state: Any) -> None:
    for name, now in snapshot_fields(contract, state, tuple(before)).items():
        if now != before[name]:
            message = f"{call.name} changed the frozen field {name}"
            call.fault(call.make_error(ContractError, "state.frozen", message, field=name))


class Watch:
    """Named objects that requests share. A function stands for whatever it returns."""

    def __init__(self, shared: Any) -> None:
        if not isinstance(shared, Mapping) or not all(isinstance(name, str) for name in shared):
            raise ConfigError('watch must map names to objects, as in watch={"cache": CACHE}')
        self._shared = dict(shared)

    def snapshot(self) -> dict[str, object]:
        return {name: snapshot(_current(thing)) for name, thing in self._shared.items()}

    def compare(self, call: Call, before: dict[str, object], *, failing: bool) -> None:
        """When an exception is on its way out already, a change is recorded and not raised."""
        changed = [name for name, now in self.snapshot().items() if now != before[name]]
        if not changed:
            return
        message = f"the shared {', '.join(changed)} changed during {call.name}"
        if failing:
            call.report("state.shared", message, field=changed[0])
        else:
            call.refuse(call.make_error(ContractError, "state.shared", message, field=changed[0]))


class SharedObjects(Rule):
    ids = ("state.shared",)

    def __init__(self, target: GuardedFunction) -> None:
        watch = target.options.get("watch")
        self.applies, self._watch = watch is not None, Watch({} if watch is None else watch)

    async def around(self, call: Call, proceed: Proceed) -> Any:
        before = self._watch.snapshot()
        try:
            result = await proceed(call)
        except Exception:
            self._watch.compare(call, before, failing=True)
            raise
        self._watch.compare(call, before, failing=False)
        return result


def _current(thing: Any) -> Any:
    if isinstance(thing, ModuleType | type):
        return {name: item for name, item in vars(thing).items() if not name.startswith("__")}
    return thing() if inspect.isroutine(thing) or isinstance(thing, partial) else thing
