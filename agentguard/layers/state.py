"""The state layer: a step that takes a state and returns the next."""

from collections.abc import Callable
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Proceed
from agentguard.engine.offloading import offloaded
from agentguard.engine.verdicts import run_checks
from agentguard.errors import ConfigError
from agentguard.layers.flows import accepting
from agentguard.layers.runs import settle_failure
from agentguard.layers.wiring import Wiring
from agentguard.options import names, require_known
from agentguard.parsing.type_contract import contract_for
from agentguard.rules.contracts.states import (
    Watch,
    check_frozen,
    check_state,
    snapshot_fields,
    watch_stage,
)


class StateFunction(GuardedFunction):
    layer = "state"

    def __init__(
        self,
        wiring: Wiring,
        function: Callable[..., Any],
        spec: Any,
        frozen: Any,
        watch: Any,
        checks: Any,
        param: str | None,
    ) -> None:
        super().__init__(wiring, function)
        self._spec = spec
        self._frozen = names(f"{self.name}: frozen", frozen)
        self._watch = None if watch is None else Watch(watch)
        self._checks = self.checks("checks", checks)
        if (subject := self.parameters.subject(param)) is None:
            raise ConfigError(f"{self.name} must take the state as a parameter")
        self._subject = subject

    def chain(self) -> Proceed:
        spec = self.parameters.annotation(self._subject) if self._spec is None else self._spec
        contract = contract_for(spec, f"{self.name}: the state's type")
        shapes = contract.shape.alternatives
        if all(shape.kind == "record" for shape in shapes):
            fields = [field.name for shape in shapes for field in shape.fields]
            require_known("frozen: the state", "field", self._frozen, fields)
        in_place = self.parameters.signature.return_annotation in (None, "None")
        body, streams = self.body(), self.kind.is_generator

        async def step(call: Call) -> Any:
            given = call.arguments.get(self._subject)
            frozen = await offloaded(call, given, snapshot_fields, contract, given, self._frozen)

            def validated(result: Any) -> Any:
                state = check_state(call, contract, result)
                check_frozen(call, contract, frozen, state)
                if state is not given:
                    check_frozen(call, contract, frozen, given)
                return state

            async def accept(call: Call, result: Any) -> Any:
                changed_in_place = in_place and result is None
                state = given if changed_in_place else result
                state = await offloaded(call, state, validated, state)
                checked = await run_checks(call, self._checks, state)
                return None if changed_in_place and checked is state else checked

            return await accepting(body, accept, streams=streams)(call)

        return self.around(
            [settle_failure, watch_stage(self._watch) if self._watch else None], step
        )
