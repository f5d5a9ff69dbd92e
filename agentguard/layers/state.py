"""The state layer: a step that takes a state and returns the next."""

from collections.abc import Callable, Mapping
from typing import Any

from agentguard.engine.config import GuardConfig
from agentguard.engine.function import GuardedFunction
from agentguard.engine.functions import Functions
from agentguard.errors import ConfigError
from agentguard.parsing.type_contract import contract_for
from agentguard.rules.contracts.states import SharedObjects, StateContract


class StateFunction(GuardedFunction):
    layer = "state"
    RULES = (SharedObjects, StateContract)

    def __init__(
        self, config: GuardConfig, function: Callable[..., Any], options: Mapping[str, Any]
    ) -> None:
        super().__init__(config, function, options)
        self.checks("checks")
        self.subject = self.parameters.subject(options.get("param"))
        if self.subject is None:
            raise ConfigError(f"{self.name} must take the state as a parameter")
        config.shared(Functions).add(self)

    def configure(self) -> None:
        if (spec := self.options.get("contract")) is None:
            spec = self.parameters.annotation(str(self.subject))
        self.returns = contract_for(spec, f"{self.name}: the state's type")
