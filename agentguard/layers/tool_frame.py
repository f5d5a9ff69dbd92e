"""What happens once to every tool call: loop guard, argument contract, size, and conclusion.

They are steps of one coroutine, since a stage for each would cost more than their work does.
"""

from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.middleware import Proceed
from agentguard.engine.offloading import offloaded
from agentguard.errors import ApprovalRequired, GuardError, Refuse
from agentguard.layers.runs import record_failure
from agentguard.layers.tool_options import DEFAULT_MAX_RESULT_CHARS, ToolOptions
from agentguard.rules.contracts.arguments import Admit, Arguments, admission
from agentguard.rules.contracts.size import fits, shorten
from agentguard.rules.loops.calls import LoopGuard, Loops
from agentguard.runtime.failures import describe, is_failure

_MAY_HAVE_HAPPENED = (
    "The outcome is unknown: the action may or may not have taken effect. Do not repeat it "
    "without checking first."
)
_HAS_HAPPENED = (
    "The tool did run, but its outcome is unknown because the result could not be used. Do not "
    "repeat it without checking first."
)


def frame(
    loops: Loops | None, options: ToolOptions, admit: Admit, rest: Proceed, *, runs: bool = True
) -> Proceed:
    """Without ``runs``, there is no function behind the call, and so no effect."""
    loop = None if loops is None else LoopGuard(loops, options.get("polls") or 0)
    limit = options.get("max_result_chars", DEFAULT_MAX_RESULT_CHARS)
    effect = options.get("effect", "write") if runs else None
    summarize, writes = options.get("summarize") if runs else None, effect == "write"

    async def framed(call: Call) -> Any:
        if loop is not None:
            history, key = call.loop_entry or await offloaded(
                call, call.arguments, loop.enter, call
            )
        call.writes, call.effect = writes, effect
        try:
            try:
                await offloaded(call, call.arguments, admit, call)
                result = await rest(call)
                shown = call.dispatched and type(result) is not str and result
                if not await offloaded(call, shown, fits, call, result, limit):
                    result = await shorten(call, result, limit, summarize)
            except Exception as error:
                _conclude(call, error, stops=options.get("on_error") == "stop")
                raise
        except Exception as error:
            if loop is not None:
                loop.failed(call, history, key, error)
            raise
        if loop is not None:
            await offloaded(call, result, loop.returned, call, history, key, result)
        return result

    return framed


def tool_admission(name: str, arguments: Arguments) -> Admit:
    advice = "The tool was not run. Call it again with corrected arguments."
    return admission(arguments, "tool.arguments", f"Invalid arguments for {name}", advice)


def _conclude(call: Call, error: Exception, *, stops: bool) -> None:
    """Record a failure that was not recovered, and say what it means for the world and the run."""
    if not is_failure(error):
        return
    record_failure(call, error)
    if call.wrote and isinstance(error, Refuse | ApprovalRequired):
        call.wrote = False
        call.tell_enclosing_of_write(-1)
    if call.has_effects:
        _report_unknown_outcome(call)
    if stops and not (call.run.ended or isinstance(error, ApprovalRequired)):
        _stop_run(call, error)


def _report_unknown_outcome(call: Call) -> None:
    cause, call.outcome = call.violation, "unknown"
    call.notes += (_HAS_HAPPENED if call.returned else _MAY_HAVE_HAPPENED,)
    if not call.returned:
        message = f"{call.name} failed part way through a write, so its outcome is unknown"
        call.report("tool.outcome_unknown", message)
        call.violation = cause or call.violation


def _stop_run(call: Call, error: Exception) -> None:
    message = f'{call.name} failed with {describe(error)}, and has on_error="stop"'
    stop = call.make_error(GuardError, "tool.stopped", message)
    stop.__cause__ = error
    call.refuse(stop, ends=call.run)
