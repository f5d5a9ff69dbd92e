"""A call to a tool that a model made up."""

from collections.abc import Iterable
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.config import GuardConfig
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Proceed
from agentguard.engine.run import Run
from agentguard.errors import ContractError
from agentguard.rules.loops.calls import LoopGuard
from agentguard.text import clip, printable, suggest


class UnknownTool(GuardedFunction):
    """A model that keeps calling what is not there is in a loop, like any other."""

    layer = "tool"
    RULES = (LoopGuard,)
    _generation = 0

    def __init__(self, config: GuardConfig) -> None:
        super().__init__(config, lambda: None, {}, "unknown")

    def call_of(
        self, name: object, written: Any, known: Iterable[str], run: Run, is_async: bool
    ) -> tuple[Call, Proceed]:
        if self._generation != self.config.generation:  # a policy rebuilds only real functions
            self._generation, self.pipeline = self.config.generation, None
        call = self.new_call({"arguments": written}, run, is_async)
        call.name, call.state[UnknownTool] = printable_name(name), known
        call.origin.from_model = call.origin.is_unknown = True
        return call, self.pipeline_with(_refuse).handle


async def _refuse(call: Call) -> Any:
    message = f"There is no tool named {call.name}. {suggest(call.name, call.state[UnknownTool])}"
    error = call.make_error(ContractError, "tool.unknown", message)
    call.refuse(error)
    raise error  # shadowed, but there is still nothing to run


def printable_name(name: object) -> str:
    """A name that a model made up, made safe for a log line or a span."""
    return printable(clip(str(name), 64))
