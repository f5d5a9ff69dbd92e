"""A tool's chain in two halves, since the tool itself runs somewhere else, in between.

Retry, time-out, breaker, fallback and undo are in neither: they are for whoever runs the tool.
"""

from contextlib import suppress
from functools import partial
from typing import Any

from agentguard.actions.approval import ApprovalStage
from agentguard.actions.once import action_of
from agentguard.actions.reads import remember_stage
from agentguard.actions.unknown import resolve_write
from agentguard.actions.untrusted import mark_untrusted
from agentguard.bridge.tools import HostedTool
from agentguard.core.call import Call
from agentguard.core.chain import Proceed, compose
from agentguard.core.errors import ConfigError
from agentguard.core.options import names
from agentguard.layers.handoff import ErrorText
from agentguard.layers.tool import (
    ToolSite,
    acceptance,
    before_again_stage,
    before_stage,
    intent_stage,
)
from agentguard.layers.tool_actions import once_for, remembering
from agentguard.layers.tool_frame import frame, tool_admission
from agentguard.layers.tool_options import DEFAULT_MAX_RESULT_CHARS
from agentguard.layers.wiring import Wiring
from agentguard.limits.allowance import run_budget
from agentguard.limits.budget import tool_budget_stage, tool_meters
from agentguard.parsing.findings import Mismatch
from agentguard.parsing.modes import MODEL
from agentguard.service.protocol import ToolResultQuestion

_ANY_ARGUMENTS = {"type": "object", "additionalProperties": True}


class Permitted(BaseException):
    """Ends the first half with no result, so a ``once`` write is unknown until there is one."""


def site_for(wiring: Wiring, name: str) -> ToolSite:
    """The guard's own tool of that name; or else one that only the policies describe."""
    for site in wiring.tools:
        if site.name == name and not isinstance(site, HostedTool):
            site.handler or site.build()
            return site  # type: ignore[no-any-return]
    return HostedTool(wiring, name, _ANY_ARGUMENTS, None, False)


def permission_chain(site: ToolSite) -> Proceed:
    wiring, options = site.wiring, site.options
    effect, before = options.get("effect", "write"), site.checks("before", options.get("before"))

    async def no_result(call: Call, proceed: Proceed) -> Any:
        await proceed(call)
        call.outcome = "ok"
        raise Permitted

    stages = [
        before_stage(before),
        once_for(site, options.get("once"), remembering(options, site.returns)),
        no_result,
        ApprovalStage(
            wiring.approvals, options.get("risk"), options.get("approve_for") or 1, effect != "read"
        ),
        mark_untrusted if options.get("untrusted") else None,
        before_again_stage(before),
        tool_budget_stage(site.policy, tool_meters(options.get("budget"), site.name)),
        run_budget,
        intent_stage,
    ]
    admit = tool_admission(site.name, site.arguments)
    return site.around([], frame(wiring.loops, options, admit, compose(stages, claim_and_start)))


async def claim_and_start(call: Call) -> None:
    await call.open_ledger().commit()
    call.start()


def result_chain(site: ToolSite, question: ToolResultQuestion) -> Proceed:
    if question.postponed:
        return partial(_settle_once, site, happened=False, result=None)
    options = site.options
    limit = options.get("max_result_chars", DEFAULT_MAX_RESULT_CHARS)
    accept = acceptance(site.returns, site.checks("checks", options.get("checks")), limit)

    async def reported(call: Call) -> Any:
        call.started = True
        if question.error is not None:
            if question.nothing_happened:
                await _settle_once(site, call, happened=False, result=None)
            return await accept(call, ErrorText(question.error))
        result = await accept(call, question.result)
        await _settle_once(site, call, happened=True, result=result)
        return result

    def build_arguments(call: Call) -> None:
        with suppress(Mismatch):  # the first half has said so already
            call.arguments, _ = site.arguments.check(call.arguments, MODEL)

    rest = compose([remember_stage(site.wiring.remembered_reads)], reported)
    return frame(site.wiring.loops, options, build_arguments, rest)


async def _settle_once(site: ToolSite, call: Call, *, happened: bool, result: Any) -> None:
    if not (once := site.options.get("once")) or call.run.session_id is None:
        return
    action, store = (
        action_of(call, None if once is True else names("once", once)),
        call.policy.store,
    )
    with suppress(ConfigError):  # it was settled before
        await store.off_loop(
            partial(resolve_write, store, call.policy.clock, action, happened, result)
        )
