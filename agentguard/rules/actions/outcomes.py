"""What a tool's failure means for the world, and for the run."""

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.rule import Rule
from agentguard.errors import ApprovalRequired, GuardError, Refuse
from agentguard.runtime.failures import describe

_MAY_HAVE_HAPPENED = (
    "The outcome is unknown: the action may or may not have taken effect. Do not repeat it "
    "without checking first."
)
_HAS_HAPPENED = (
    "The tool did run, but its outcome is unknown because the result could not be used. Do not "
    "repeat it without checking first."
)


class UnknownOutcome(Rule):
    ids = ("tool.outcome_unknown",)
    needs = "present"

    def fail(self, call: Call, error: Exception) -> None:
        progress = call.progress
        if progress.wrote and isinstance(error, Refuse | ApprovalRequired):
            progress.wrote = False
            call.tell_enclosing_of_write(-1)
        if not progress.has_effects:
            return
        cause, progress.outcome = progress.violation, "unknown"
        progress.notes += (_HAS_HAPPENED if progress.returned else _MAY_HAVE_HAPPENED,)
        if not progress.returned:
            message = f"{call.name} failed part way through a write, so its outcome is unknown"
            call.report("tool.outcome_unknown", message)
            progress.violation = cause or progress.violation


class StopOnError(Rule):
    ids = ("tool.stopped",)

    def __init__(self, target: GuardedFunction) -> None:
        self.applies = target.options.get("on_error") == "stop"

    def fail(self, call: Call, error: Exception) -> None:
        if not call.run.ended and (not isinstance(error, GuardError) or error.may_end_run):
            message = f'{call.name} failed with {describe(error)}, and has on_error="stop"'
            stop = call.make_error(GuardError, "tool.stopped", message)
            stop.__cause__ = error
            call.refuse(stop, ends=call.run)
