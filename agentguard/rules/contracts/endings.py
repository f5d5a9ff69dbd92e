"""A reply that did not end well is no answer, and its tool calls never run."""

import json

from agentguard.engine.call import Call
from agentguard.engine.progress import Generation
from agentguard.errors import ContractError, ReplyFailed
from agentguard.parsing.contract import Contract
from agentguard.providers.endings import word_of
from agentguard.providers.fields import get
from agentguard.providers.replies import Reply, RequestedCall
from agentguard.rules.contracts.offered import offered_tools
from agentguard.text import clip, printable

IDS = tuple(
    f"decision.{each}"
    for each in ("declined", "empty", "ending", "failed", "truncated", "unfinished")
)


def refuse_bad_ending(call: Call, reply: Reply, *, is_typed: bool, is_empty: bool) -> bool:
    """Raises for a failure, or if its rule is shadowed returns ``True``. The rest it records."""
    match reply.ending:
        case "whole" | None:
            return False
        case "cut_off":
            message = "The reply was cut off at the length limit."
            _fault(call, "decision.truncated", message, "Reply again, more briefly.")
        case "failed":
            call.fault(failure_of(call, reply))
        case "invalid":
            _fault(call, "decision.failed", _ended_with(reply), "No tool was run. Reply again.")
        case "declined" if is_typed or is_empty or reply.tool_calls or reply.has_other_calls:
            _fault(call, "decision.declined", "The model declined to answer.", "Reply as asked.")
        case "declined":
            return _record(call, "decision.declined", "The reply was declined or filtered.")
        case "paused" if is_typed:
            message = "The provider paused the reply, so it has no value yet."
            _fault(call, "decision.unfinished", message, "Go on, and give the answer.")
        case "paused":
            return False
        case _:
            message = f"{_ended_with(reply)} The guard does not know whether that is good."
            return _record(call, "decision.ending", message)
    return True


def refuse_empty(call: Call) -> None:
    _fault(call, "decision.empty", "The reply was empty.", "Reply again.")


def failure_of(call: Call, reply: Reply) -> ReplyFailed:
    error = call.make_error(ReplyFailed, "decision.failed", _ended_with(reply))
    error.body = {key: get(reply.error, key) for key in ("code", "type", "message")}
    return error


def judge_sudden_end(call: Call, reply: Reply, contract: Contract | None) -> None:
    """For a stream with no finish reason. Some servers never send one, so it may well be whole."""
    message = "The stream stopped without saying that the reply was finished."
    if reply.tool_calls:
        may_be_incomplete = not all(_is_whole(call, each) for each in reply.tool_calls)
    elif contract is not None:  # the parser refuses an object or a list that is not closed
        has_container = reply.text.rstrip().endswith(("}", "]", "```"))
        may_be_incomplete = not has_container or contract.shape.takes("string")
    else:
        may_be_incomplete = False
    if may_be_incomplete:
        call.fault(call.make_error(ReplyFailed, "decision.unfinished", message))
    else:
        _record(call, "decision.unfinished", message)


def _is_whole(call: Call, requested: RequestedCall) -> bool:
    if not requested.arguments.strip():
        schema = offered_tools(call).get(requested.name)
        return schema is not None and not schema.get("properties")
    try:
        return isinstance(json.loads(requested.arguments), dict)
    except (ValueError, RecursionError):
        return False


def _ended_with(reply: Reply) -> str:
    code = get(reply.error, "code") or get(reply.error, "type")
    words = word_of(reply.finish) + (f" ({code})" if code else "")
    return f"The provider ended the reply with: {printable(clip(words, 80))}."


def _record(call: Call, rule: str, message: str) -> bool:
    if not call.state_of(Generation).is_passed_on:
        call.report(rule, message)
    return False


def _fault(call: Call, rule: str, message: str, advice: str) -> None:
    call.fault(call.make_error(ContractError, rule, message, f"{message} {advice}"))
