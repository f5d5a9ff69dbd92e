"""A tool's pipeline in two halves, since the tool itself runs somewhere else, in between.

Retry, time-out, breaker, fallback and undo are in neither: they are for whoever runs the tool.
"""

import re
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any

from agentguard.adapter.tools import FrameworkTool
from agentguard.engine.batch import batch_of
from agentguard.engine.call import Call
from agentguard.engine.config import GuardConfig
from agentguard.engine.function import GuardedFunction
from agentguard.engine.functions import Functions
from agentguard.engine.handoff import ErrorText
from agentguard.engine.pipeline import Pipeline
from agentguard.errors import ConfigError
from agentguard.layers.tool import ToolFunction
from agentguard.parsing.converted import restored
from agentguard.parsing.findings import Mismatch, Repair
from agentguard.parsing.modes import MODEL
from agentguard.rules.actions.once import PREFIX, action_of
from agentguard.rules.actions.unknown import resolve_write
from agentguard.rules.contracts.arguments import Converted
from agentguard.service.protocol import ToolResultQuestion
from agentguard.stores.base import Get
from agentguard.values.canonical import NotData, canonical

_ANY_ARGUMENTS = {"type": "object", "additionalProperties": True}
_NUMBER = re.compile(r"[+-]?[\d.]++(?:[eE][+-]?\d++)?")


def tool_named(config: GuardConfig, name: str) -> ToolFunction:
    """The guard's own tool of that name; or else one that only the policies describe."""
    for tool in config.shared(Functions).of("tool"):
        if tool.name == name and not isinstance(tool, FrameworkTool):
            tool.pipeline or tool.build()
            return tool  # type: ignore[no-any-return]
    return FrameworkTool(config, name, _ANY_ARGUMENTS, None, False)


def permitting(target: GuardedFunction) -> Pipeline:
    return target.pipeline_with(_permit, "function")


async def _permit(call: Call) -> None:
    await claim_and_start(call)
    call.progress.is_pending = True


def keep_converted(target: ToolFunction, call: Call, unconverted: dict[str, Any] | None) -> None:
    """Have the contract give types to a client's converted arguments, and convert none again."""
    arguments, sent = target.arguments, call.arguments
    if unconverted is not None:
        with suppress(Mismatch, NotData):
            values, _ = arguments.check(unconverted, MODEL)
            data = canonical(values)
            if all(name in data and data[name] == item for name, item in sent.items()):
                call.origin.converted = Converted(call, checked=(values, ()))
                return
    with suppress(Mismatch, NotData):  # the contract says so in its turn
        values, repairs = arguments.check(sent, MODEL)
        if (data := canonical(values)) != sent:
            sent = _reshaped(target, sent)
            wanted = _normalised(sent, data, _converted_again(target, data))
            values = restored(values, wanted, canonical)
            if wanted != sent:  # a repair makes the client run with the verdict's value
                repairs = [*repairs, Repair("normalised")]
        call.origin.converted = Converted(call, checked=(values, repairs))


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
    await batch_of(call).commit()
    call.start()


async def finish_reported(tool: ToolFunction, question: ToolResultQuestion, call: Call) -> Any:
    if question.postponed:
        return await _settle_once(tool, call, happened=False, result=None)
    call.arguments = await _as_it_ran(tool, call, converted=question.converted)
    pipeline, result = permitting(tool), question.result
    call.progress.started = True
    try:
        if question.error is not None:
            result = ErrorText(question.error)
            if question.nothing_happened:
                await _settle_once(tool, call, happened=False, result=None)
        result = await tool.accept.apply(call, result)
        if question.error is None:
            await _settle_once(tool, call, happened=True, result=result)
    except Exception as error:
        pipeline.fail(call, error)
        raise
    return await pipeline.finish(call, result)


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
        key = PREFIX + action_of(probe, target.options["once"])
        (entry,) = (await batch_of(call).read(call.config.store, [[Get(key)]])).found
        return built if entry is None else kept
    with suppress(NotData):
        if _converted_again(target, data := canonical(built)) == data:
            return built  # then it does no harm to have converted them twice
    return kept


async def _settle_once(target: ToolFunction, call: Call, *, happened: bool, result: Any) -> None:
    if not target.options.get("once") or call.run.session_id is None:
        return
    action, store = action_of(call, target.options["once"]), call.config.store
    with suppress(ConfigError):  # it was settled before
        await store.off_loop(
            partial(resolve_write, store, call.config.clock, action, happened, result)
        )
