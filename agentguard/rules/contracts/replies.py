"""A model's reply, held to a type, or at least to being whole and having readable tool calls."""

import copy
import json
from functools import cache
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.progress import Generation
from agentguard.engine.streaming import is_stream
from agentguard.errors import ContractError
from agentguard.parsing.contract import Contract
from agentguard.parsing.findings import Mismatch, Repair
from agentguard.parsing.modes import MODEL
from agentguard.parsing.type_contract import TypeContract
from agentguard.providers.replies import Reply, read_reply
from agentguard.providers.usage import Tokens
from agentguard.rules.contracts.reporting import contract_error, report_repairs

RULE = "decision.contract"
CALL_RULE = "decision.tool_call"


def count_usage(call: Call, response: Any) -> None:
    """Count a reply's tokens, once, even if it comes up through several guarded functions."""
    if response is None or isinstance(response, str) or is_stream(response):
        return
    generation = call.state_of(Generation)
    counted, generation.counted_reply = generation.counted_reply, None
    if call.parent is not None and call.parent.layer == "decision":
        call.parent.state_of(Generation).counted_reply = response
    if response is not counted and (reply := read_reply(response)) is not None:
        generation.provider, generation.reported_prompt = reply.provider, reply.tokens.input
        count_tokens(call, reply.model, reply.tokens)


def count_tokens(call: Call, model: Any, tokens: Tokens) -> None:
    generation = call.state_of(Generation)
    if isinstance(model, str):
        generation.model = model
    generation.tokens = generation.tokens[0] + tokens.input, generation.tokens[1] + tokens.output
    call.run.charge(call, generation.model or call.arguments.get("model"), tokens, None)


def accept_reply(call: Call, contract: Contract | None, response: Any) -> Any:
    """The parsed value, or with no contract the response with its tool calls repaired."""
    reply = Reply() if response is None else read_reply(response)
    if reply is not None:
        call.state_of(Generation).text = reply.text
        may_be_quoted = contract is not None or reply.truncated or call.config.captures
        call.reply = reply.text or (_calls_as_text(reply) if may_be_quoted else "")
        if reply.truncated:
            refuse_truncated(call)
        elif reply.declined and (contract is not None or reply.empty):
            _fault(call, "decision.declined", "The model declined to answer.", "Reply as asked.")
        elif reply.empty and not (contract is not None and _may_be_empty(contract, response)):
            refuse_empty(call)
        elif contract is None:
            return _with_readable_calls(call, response, reply)
        else:
            return _parsed(call, contract, response, reply)
        return response
    return response if contract is None else _parsed(call, contract, response, None)


def refuse_truncated(call: Call) -> None:
    message = "The reply was cut off at the length limit."
    _fault(call, "decision.truncated", message, "Reply again, more briefly.")


def refuse_empty(call: Call) -> None:
    _fault(call, "decision.empty", "The reply was empty.", "Reply again.")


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
        return reply.text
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
            call.reply = _calls_as_text(reply)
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
    repaired = copy.deepcopy(response)
    if call.parent is not None and call.parent.state_of(Generation).counted_reply is response:
        call.parent.state_of(Generation).counted_reply = repaired
    for index, requested in enumerate((read_reply(repaired) or reply).tool_calls):
        if index in rewrites:
            requested.rewrite(rewrites[index])
    return repaired


def _may_be_empty(contract: Contract, response: Any) -> bool:
    shape = contract.shape
    return shape.takes("null") if response is None else shape.kind == "record" and not shape.fields


def _calls_as_text(reply: Reply) -> str:
    written = (each.arguments for each in reply.tool_calls)
    return "\n".join(
        each if isinstance(each, str) else json.dumps(each, default=str) for each in written
    )


def _fault(call: Call, rule: str, message: str, advice: str) -> None:
    call.fault(call.make_error(ContractError, rule, message, f"{message} {advice}"))


@cache
def _any_object() -> Contract:
    return TypeContract(dict[str, Any], "a tool call's arguments")
