"""A model's reply, held to a type, or at least to being whole and having readable tool calls."""

import json
from functools import cache
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.progress import Generation
from agentguard.errors import ContractError
from agentguard.parsing.contract import Contract
from agentguard.parsing.findings import Mismatch, Repair
from agentguard.parsing.modes import MODEL
from agentguard.parsing.type_contract import TypeContract
from agentguard.providers.replies import Reply
from agentguard.rules.budgets.usage import is_own_value, reply_of, rewritten
from agentguard.rules.contracts.endings import refuse_bad_ending, refuse_empty
from agentguard.rules.contracts.reporting import contract_error, report_repairs
from agentguard.rules.contracts.unreadable import note_if_unreadable

RULE = "decision.contract"
CALL_RULE = "decision.tool_call"


def accept_reply(call: Call, contract: Contract | None, response: Any) -> Any:
    """The parsed value, or with no contract the response with its tool calls repaired."""
    reply = Reply() if response is None else reply_of(call, response)
    if reply is None:
        if not is_own_value(call, response):
            note_if_unreadable(call, response)
        return response if contract is None else _parsed(call, contract, response, None)
    call.state_of(Generation).text = reply.text
    is_typed, is_empty = contract is not None, reply.empty
    may_be_quoted = is_typed or reply.ending != "whole" or call.config.captures
    call.reply = reply.text or (calls_as_text(reply) if may_be_quoted else "")
    if refuse_bad_ending(call, reply, is_typed=is_typed, is_empty=is_empty):
        return response
    if is_empty and not (
        _may_be_empty(contract, response) if contract else reply.ending == "paused"
    ):
        refuse_empty(call)
        return response
    if contract is not None:
        return _parsed(call, contract, response, reply)
    return _with_readable_calls(call, response, reply) if reply.tool_calls else response


def _parsed(call: Call, contract: Contract, response: Any, reply: Reply | None) -> Any:
    try:
        payload = response if reply is None or response is None else _payload(reply)
        if isinstance(payload, str) and contract.shape.kind != "string":
            value, repairs = contract.read(payload)
        else:
            value, repairs = contract.check(payload, MODEL)
    except Mismatch as mismatch:
        advice = "Reply again with only the corrected JSON."
        error = contract_error(call, RULE, contract, mismatch, "The reply is not valid", advice)
    else:
        report_repairs(call, RULE, contract, repairs)
        return value
    call.fault(error)
    return response


def _payload(reply: Reply) -> Any:
    """Structured output comes as text, or as the arguments of a forced tool call."""
    if not reply.tool_calls:
        return reply.text if reply.answer is None else reply.answer
    first, *others = (each.arguments for each in reply.tool_calls)
    if any(other != first for other in others):
        raise Mismatch.of("it holds several tool calls; make exactly one")
    return first


def _with_readable_calls(call: Call, response: Any, reply: Reply) -> Any:
    contract, rewrites = _any_object(), {}
    for index, requested in enumerate(reply.tool_calls):
        if not isinstance(text := requested.arguments, str):
            continue
        try:
            arguments, repairs = contract.read(text) if text.strip() else ({}, [Repair("empty")])
        except Mismatch as mismatch:
            call.reply = calls_as_text(reply)
            lead = f"The arguments for {requested.name[:100]} are not valid JSON"
            advice = "No tool was run. Make the call again, with one JSON object as its arguments."
            error = contract_error(call, CALL_RULE, contract, mismatch, lead, advice)
        else:
            if repairs:
                report_repairs(call, CALL_RULE, contract, repairs)
                rewrites[index] = json.dumps(arguments, ensure_ascii=False)
            continue
        call.fault(error)
    if not rewrites or not call.config.enforces(CALL_RULE):
        return response
    repaired = reply.copy()
    for index, arguments in rewrites.items():
        repaired.tool_calls[index].arguments = arguments
    try:
        return rewritten(call, response, repaired)
    except NotImplementedError:
        message = "A tool call's arguments need a repair, which the response could not take."
        call.reply, advice = calls_as_text(reply), "Make the call again, with valid JSON."
        raise call.make_error(ContractError, CALL_RULE, message, f"{message} {advice}") from None


def _may_be_empty(contract: Contract, response: Any) -> bool:
    shape = contract.shape
    return shape.takes("null") if response is None else shape.kind == "record" and not shape.fields


def calls_as_text(reply: Reply) -> str:
    written = (each.arguments for each in reply.tool_calls)
    return "\n".join(
        each if isinstance(each, str) else json.dumps(each, default=str) for each in written
    )


@cache
def _any_object() -> Contract:
    return TypeContract(dict[str, Any], "a tool call's arguments")
