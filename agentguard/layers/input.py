"""The input layer: what a request must be before the agent sees it."""

from collections.abc import Callable, Mapping
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.config import GuardConfig
from agentguard.engine.findings import Finding
from agentguard.engine.functions import Functions
from agentguard.engine.run import Run
from agentguard.layers.runs import EntryPoint
from agentguard.options import names
from agentguard.rules.checks import RequestChecks
from agentguard.rules.contracts.arguments import Arguments, InputContract
from agentguard.rules.contracts.inputs import PlainText, SessionId
from agentguard.rules.grounding.words import UserWords
from agentguard.rules.loops.calls import NewTurn
from agentguard.rules.setup.functions import (
    UncheckedArguments,
    text_parameters,
    unchecked_arguments,
)


class InputFunction(EntryPoint):
    layer = "input"
    RULES = (
        UncheckedArguments,
        SessionId,
        PlainText,
        InputContract,
        RequestChecks,
        NewTurn,
        UserWords,
    )

    def __init__(
        self, config: GuardConfig, function: Callable[..., Any], options: Mapping[str, Any]
    ) -> None:
        super().__init__(config, function, options, ignore=names("ignore", options.get("ignore")))
        self.own_checks = self.checks("checks")
        self.subject = self.parameters.subject(options.get("param"))
        config.shared(Functions).add(self)

    def configure(self) -> None:
        self.arguments = Arguments(self.name, self.parameters)

    def findings(self) -> list[Finding]:
        return [*unchecked_arguments(self, text_parameters(self)[0])]

    def new_call(self, arguments: dict[str, Any], run: Run, is_async: bool) -> Call:
        call = super().new_call(arguments, run, is_async)
        if isinstance(request := arguments.get(self.subject or ""), str):
            call.progress.size = len(request)
        return call
