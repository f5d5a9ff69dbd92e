"""A tool's chain in two halves, since the tool itself runs somewhere else, in between.

Retry, time-out, breaker, fallback and undo are in neither: they are for whoever runs the tool.
"""

import re
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any

from agentguard.adapter.tools import FrameworkTool
from agentguard.engine.call import Call
from agentguard.engine.handoff import ErrorText
from agentguard.engine.middleware import Proceed, compose
from agentguard.errors import ConfigError
from agentguard.layers.tool import (
    ToolFunction,
    acceptance,
    before_again_stage,
    before_stage,
    intent_stage,
)
from agentguard.layers.tool_actions import once_for, remembering
from agentguard.layers.tool_frame import frame, tool_admission
from agentguard.layers.tool_options import DEFAULT_MAX_RESULT_CHARS
from agentguard.layers.wiring import Wiring
from agentguard.options import names
from agentguard.parsing.converted import as_json, restored
from agentguard.parsing.findings import Mismatch, Repair
from agentguard.parsing.modes import MODEL
from agentguard.rules.actions.approval import ApprovalStage
from agentguard.rules.actions.once import PREFIX, action_of
from agentguard.rules.actions.reads import remember_stage
from agentguard.rules.actions.unknown import resolve_write
from agentguard.rules.actions.untrusted import mark_untrusted
from agentguard.rules.budgets.allowance import run_budget
from agentguard.rules.budgets.budget import tool_budget_stage, tool_meters
from agentguard.rules.contracts.arguments import Converted
from agentguard.rules.contracts.results import Results
from agentguard.service.protocol import ToolResultQuestion
from agentguard.stores.base import Get
from agentguard.values.canonical import NotData, canonical

_ANY_ARGUMENTS = {"type": "object", "additionalProperties": True}
_NUMBER = re.compile(r"[+-]?[\d.]++(?:[eE][+-]?\d++)?")


class Permitted(BaseException):
    """Ends the first half with no result, so a ``once`` write is unknown until there is one."""


def tool_named(wiring: Wiring, name: str) -> ToolFunction:
    """The guard's own tool of that name; or else one that only the policies describe."""
    for target in wiring.tools:
        if target.name == name and not isinstance(target, FrameworkTool):
            target.handler or target.build()
            return target  # type: ignore[no-any-return]
    return FrameworkTool(wiring, name, _ANY_ARGUMENTS, None, False)


def permission_chain(target: ToolFunction) -> Proceed:
    wiring, options = target.wiring, target.options
    effect, before = options.get("effect", "write"), target.checks("before", options.get("before"))

    async def no_result(call: Call, proceed: Proceed) -> Any:
        await proceed(call)
        call.outcome = "ok"
        raise Permitted

    def first_result(call: Call, kept: dict[str, Any]) -> Any:
        result = target.returns.restore(call, kept)
        return restored(result, kept["data"], canonical)

    how = remembering(options, target.returns)._replace(restore=first_result)
    stages = [
        before_stage(before),
        once_for(target, options.get("once"), how),
        no_result,
        ApprovalStage(
            wiring.approvals, options.get("risk"), options.get("approve_for") or 1, effect != "read"
        ),
        mark_untrusted if options.get("untrusted") else None,
        before_again_stage(before),
        tool_budget_stage(target.config, tool_meters(options.get("budget"), target.name)),
        run_budget,
        intent_stage,
    ]
    admit = tool_admission(target.name, target.arguments)
    return target.around([], frame(wiring.loops, options, admit, compose(stages, claim_and_start)))


def keep_converted(target: ToolFunction, call: Call, unconverted: dict[str, Any] | None) -> None:
    """Have the contract give types to a client's converted arguments, and convert none again."""
    arguments, sent = target.arguments, call.arguments
    if unconverted is not None:
        with suppress(Mismatch, NotData):
            values, _ = arguments.check(unconverted, MODEL)
            data = canonical(values)
            if all(name in data and data[name] == item for name, item in sent.items()):
                call.contract = Converted(call, checked=(values, ()))
                return
    with suppress(Mismatch, NotData):  # the contract says so in its turn
        values, repairs = arguments.check(sent, MODEL)
        if (data := canonical(values)) != sent:
            sent = _reshaped(target, sent)
            wanted = _normalised(sent, data, _converted_again(target, data))
            values = restored(values, wanted, canonical)
            if wanted != sent:  # a repair makes the client run with the verdict's value
                repairs = [*repairs, Repair("normalised")]
        call.contract = Converted(call, checked=(values, repairs))


def _reshaped(target: ToolFunction, arguments: dict[str, Any]) -> Any:
    with suppress(Mismatch, NotData):
        return canonical(target.arguments.contract.reshape(arguments)[0])
    return arguments


def _converted_again(target: ToolFunction, data: dict[str, Any]) -> Any:
    with suppress(Mismatch, NotData):
        return canonical(target.arguments.check(data, MODEL)[0])
    return None


def _normalised(sent: Any, once: Any, twice: Any) -> Any:
    """``sent``, with the text that this guard reads its own way, such as an address in lower case.

    Or another spelling would be a way past ``once``. Text that a second pass changes again may
    have been converted by the client, and so may any number, so those stay.
    """
    if isinstance(sent, dict) and isinstance(once, dict):
        again = twice if isinstance(twice, dict) else {}
        return {
            key: _normalised(item, once[key], again.get(key)) if key in once else item
            for key, item in sent.items()
        }
    if isinstance(sent, list) and isinstance(once, list) and len(sent) == len(once):
        items = twice if isinstance(twice, list) and len(twice) == len(sent) else [None] * len(sent)
        return list(map(_normalised, sent, once, items))
    is_text = isinstance(sent, str) and not _NUMBER.fullmatch(sent)
    return once if is_text and (once == twice or not isinstance(once, str)) else sent


async def claim_and_start(call: Call) -> None:
    await call.open_batch().commit()
    call.start()


def result_chain(target: ToolFunction, question: ToolResultQuestion) -> Proceed:
    if question.postponed:
        return partial(_settle_once, target, happened=False, result=None)
    options = target.options
    limit = options.get("max_result_chars", DEFAULT_MAX_RESULT_CHARS)
    returns = _ConvertedResults(target.returns) if question.converted else target.returns
    accept = acceptance(returns, target.checks("checks", options.get("checks")), limit)

    async def reported(call: Call) -> Any:
        call.started = True
        if question.error is not None:
            if question.nothing_happened:
                await _settle_once(target, call, happened=False, result=None)
            return await accept(call, ErrorText(question.error))
        result = await accept(call, question.result)
        await _settle_once(target, call, happened=True, result=result)
        return result

    rest = compose([remember_stage(target.wiring.remembered_reads)], reported)

    async def with_arguments(call: Call) -> Any:
        arguments = await _as_it_ran(target, call, converted=question.converted)

        def admit(call: Call) -> None:
            call.arguments = arguments

        return await frame(target.wiring.loops, options, admit, rest)(call)

    return with_arguments


class _ConvertedResults(Results):
    def __init__(self, results: Results) -> None:
        self._results = results

    def check(self, call: Call, value: Any) -> Any:
        return restored(self._results.check(call, value), value, as_json)


async def _as_it_ran(target: ToolFunction, call: Call, *, converted: bool) -> Any:
    """A result comes with the verdict's value, or from some clients with the first arguments."""
    sent = call.arguments
    try:
        built, _ = target.arguments.check(sent, MODEL)
        kept = restored(built, sent, canonical)
    except Mismatch:  # the first half has said so already, or these are its converted values
        return sent
    if converted or kept is built:
        return kept
    if target.options.get("once") and call.run.session_id is not None:
        probe = copy(call)
        probe.arguments = kept
        key = PREFIX + _action(target, probe)
        (entry,) = (await call.open_batch().read(call.config.store, [[Get(key)]])).found
        return built if entry is None else kept
    with suppress(NotData):
        if _converted_again(target, data := canonical(built)) == data:
            return built  # then it does no harm to have converted them twice
    return kept


def _action(target: ToolFunction, call: Call) -> str:
    once = target.options.get("once")
    return action_of(call, None if once is True else names("once", once))


async def _settle_once(target: ToolFunction, call: Call, *, happened: bool, result: Any) -> None:
    if not target.options.get("once") or call.run.session_id is None:
        return
    action, store = _action(target, call), call.config.store
    with suppress(ConfigError):  # it was settled before
        await store.off_loop(
            partial(resolve_write, store, call.config.clock, action, happened, result)
        )
