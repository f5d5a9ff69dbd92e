"""The stages that a tool's action policy adds to its chain."""

import inspect
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.check import name_of
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Middleware, Proceed, compose, resolve
from agentguard.errors import ConfigError
from agentguard.layers.tool_options import ToolOptions
from agentguard.options import names
from agentguard.rules.actions.approval import ApprovalStage
from agentguard.rules.actions.dry_run import dry_run_stage, in_test_mode
from agentguard.rules.actions.once import DEFAULT_LEASE, Remembering, checkpoint_stage, once_stage
from agentguard.rules.actions.reads import remember_stage
from agentguard.rules.actions.transaction import transaction_stage
from agentguard.rules.actions.undo import Undo
from agentguard.rules.actions.untrusted import mark_untrusted
from agentguard.rules.contracts.results import Results
from agentguard.rules.resilience.retry import as_retry


def with_actions(
    target: GuardedFunction, options: ToolOptions, results: Results, rest: Proceed
) -> Proceed:
    wiring, effect = target.wiring, options.get("effect", "write")
    wiring.approvals.reads_untrusted |= bool(options.get("untrusted"))
    how = remembering(options, results)
    covers = options.get("approve_for") or 1
    stages: list[Middleware | None] = [
        remember_stage(wiring.remembered_reads),
        once_for(target, options.get("once"), how) or checkpoint_stage(how),
        ApprovalStage(wiring.approvals, options.get("risk"), covers, changes=effect != "read"),
        mark_untrusted if options.get("untrusted") else None,
        transaction_stage(_undo(target, options.get("undo")), changes=effect != "read"),
        None if effect == "read" else dry_run_stage(target.stand_in(options.get("dry_run"))),
    ]
    return compose(stages, rest)


def remembering(options: ToolOptions, results: Results) -> Remembering:
    retry = as_retry(options.get("retry"))
    lease = (options.get("timeout") or 0) * (1 + (retry.retries if retry else 0)) + DEFAULT_LEASE
    return Remembering(
        results.keep, results.restore, lease, options.get("effect", "write") != "write"
    )


def once_for(target: GuardedFunction, option: Any, how: Remembering) -> Middleware | None:
    if option is None or option is False:
        return None
    if target.kind.is_generator:
        raise ConfigError("once cannot replay a generator. Return a list.")
    identifying = None if option is True else names("once", option)
    target.require_arguments("once", identifying or ())
    return once_stage(identifying, how)


def _undo(target: GuardedFunction, function: Callable[..., Any] | None) -> Undo | None:
    if function is None:
        return None
    parameters = target.parameters
    takes_result = (
        "result" in inspect.signature(function).parameters.keys() - parameters.declared.keys()
    )
    probe = partial(function, result=None) if takes_result else function
    positional = parameters.positional_for(probe, f"the undo {name_of(function)}")

    async def undo(call: Call, result: Any) -> None:
        if in_test_mode(call):  # nothing was really done
            return
        args, kwargs = parameters.unbind(call.arguments, call.injected, positional)
        work = partial(function, *args, **kwargs, **({"result": result} if takes_result else {}))
        if (
            call.is_async and call.dispatched and not target.kind.is_async
        ):  # in a thread, as the tool
            await resolve(call, await target.workers.arun(partial(copy_context().run, work)))
        else:
            await resolve(call, work())

    return undo
