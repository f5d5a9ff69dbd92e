"""A hand-off that a framework makes by itself. It is no tool, so only the loop guard sees it."""

from agentguard.engine.config import GuardConfig
from agentguard.engine.function import GuardedFunction
from agentguard.engine.run import Run
from agentguard.layers.tool_options import ToolPolicies
from agentguard.rules.loops.calls import LoopGuard


class HandOff(GuardedFunction):
    layer = "tool"

    def __init__(self, config: GuardConfig, name: str) -> None:
        polls = config.shared(ToolPolicies).of_unknown(name).get("polls")
        super().__init__(config, _hand_off, {"polls": polls}, name)

    def note(self, run: Run, source: str, said: str) -> None:
        if (rule := LoopGuard(self)).applies:
            rule.finish(self.new_call({"source": source}, run, False), said)


def _hand_off(source: str) -> None:
    """Gives a hand-off its one argument."""
