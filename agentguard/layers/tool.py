"""The tool layer: a function that a model may call."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from agentguard.engine.bodies import Body
from agentguard.engine.call import Call
from agentguard.engine.check import Check, name_of
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Middleware, Proceed, compose
from agentguard.engine.offloading import offloaded
from agentguard.engine.run import Run
from agentguard.layers.express import Express, is_ordinary
from agentguard.layers.flows import Accept, accepting
from agentguard.layers.tool_frame import frame, tool_admission
from agentguard.layers.tool_options import (
    DEFAULT_MAX_RESULT_CHARS,
    ToolOptions,
    always_acts,
    validate,
)
from agentguard.layers.wiring import Wiring
from agentguard.options import names, require_type, warn_user
from agentguard.rules.budgets.allowance import run_budget, through_meters
from agentguard.rules.budgets.budget import tool_budget_stage, tool_meters
from agentguard.rules.contracts.arguments import Arguments
from agentguard.rules.contracts.results import Results, item_type, reported_error, reports_error
from agentguard.rules.resilience.retry import as_retry, retry_stage
from agentguard.rules.resilience.timeout import Deadline
from agentguard.values.rendering import render


class ToolFunction(GuardedFunction):
    layer = "tool"
    arguments: Arguments
    returns: Results
    options: ToolOptions

    def __init__(
        self, wiring: Wiring, function: Callable[..., Any], name: str | None, options: ToolOptions
    ) -> None:
        if name is not None:
            require_type("A tool's name", name or None, str, "text that is not empty")
        validate(name or name_of(function), options)
        super().__init__(wiring, function, name, names("ignore", options.get("ignore")))
        self.own_options = options
        self.names: tuple[str, ...] = (self.name,)
        """What policies know the tool by. A framework may have renamed it."""
        wiring.tools.add(self)

    def chain(self) -> Proceed:
        self.options = options = self.wiring.tool_policies.merged(self.names, self.own_options)
        # A policy names parameters for many tools, and not each has them all.
        self.parameters.ignore_if_present(names("ignore", options.get("ignore")))
        self.arguments = self.contract(options)
        limit = options.get("max_result_chars", DEFAULT_MAX_RESULT_CHARS)
        self.returns = results = self.results(options)
        accept = acceptance(results, self.checks("checks", options.get("checks")), limit)
        before = self.checks("before", options.get("before"))

        def handler_for(body: Body, deadline: Deadline | None = None) -> Proceed:
            direct = accepting(body, accept, streams=self.kind.is_generator, deadline=deadline)
            if not self.kind.is_generator:
                return direct
            return lambda call: (
                _gather(call, body, accept, deadline, limit) if call.dispatched else direct(call)
            )

        own_budget = tool_budget_stage(self.config, tool_meters(options.get("budget"), self.name))
        # A write's fallback moves the same money, so it spends from the same budgets.
        paying = [] if options.get("effect") == "read" else [own_budget, _guards_budgets]
        intent = intent_stage if self.config.audit or options.get("risk") else None
        attempt = [
            before_again_stage(before),
            own_budget,
            run_budget,
            self.breaker(options.get("breaker"), options.get("timeout")),
            intent,
        ]
        recovery = [
            self.slow(options.get("slow")),
            self.fallback(
                options.get("fallback"), lambda body: compose([*paying, intent], handler_for(body))
            ),
            retry_stage(as_retry(options.get("retry"))),
        ]
        deadline = self.deadline(options.get("timeout"))
        handler = handler_for(self.body(), deadline)
        attempts = compose(attempt, handler)
        self.express = None
        if is_ordinary(self):
            self.express = Express(self, recovery, attempts, handler, accept, deadline).carry
        rest = self._with_actions_if_needed(compose(recovery, attempts))
        admit = tool_admission(self.name, self.arguments)
        chain = frame(self.wiring.loops, options, admit, compose([before_stage(before)], rest))
        chain = compose(self.wiring.middleware, chain)
        return compose([self._show_contract if self.wiring.middleware else None], chain)

    def _with_actions_if_needed(self, rest: Proceed) -> Proceed:
        options, results, config = self.options, self.returns, self.config

        @cache
        def acting() -> Proceed:
            from agentguard.layers.tool_actions import with_actions  # many agents never need it

            return with_actions(self, options, results, rest)

        def choose(call: Call) -> Any:
            if config.store.in_use or call.run.eventful or call.run.config is not config:
                return acting()(call)
            return rest(call)

        if always_acts(options) or self.wiring.approvals.require_risk:
            return acting()
        if options.get("undo") or options.get("dry_run"):
            acting()  # so that one with the wrong signature is refused now
        return choose

    async def _show_contract(self, call: Call, proceed: Proceed) -> Any:
        call.contract = self.arguments
        return await proceed(call)

    def new_run(self, arguments: dict[str, Any]) -> Run:
        warn_of_no_run(self.wiring, self.name)
        return super().new_run(arguments)

    def contract(self, options: ToolOptions) -> Arguments:
        return Arguments(self.name, self.parameters, options.get("args"))

    def results(self, options: ToolOptions) -> Results:
        spec = options.get("returns")
        if spec is None:
            spec = self.parameters.annotation("return")
            spec = item_type(spec) if self.kind.is_generator else spec
        lead = f"{self.name} returned an invalid result"
        return Results(spec, f"{self.name}: the result's type", "tool.result", lead)


def acceptance(results: Results, checks: Sequence[Check], limit: int) -> Accept:
    if checks:
        from agentguard.engine.verdicts import run_checks

    async def accept(call: Call, result: Any) -> Any:
        failed = reports_error(result)
        if not failed:
            result = await offloaded(call, result, results.check, call, result)
        if checks:  # an error's text goes to the model too, so it is checked as well
            result = await run_checks(call, checks, result)
        if failed:
            call.returned = False
            call.fault(reported_error(call, result, limit))
        return result

    return accept


async def intent_stage(call: Call, proceed: Proceed) -> Any:
    """A call that needs approval is in the audit log before it runs, or it does not run."""
    if call.needs_approval and (audit := call.config.audit or call.run.config.audit) is not None:
        await audit.record_intent(call)
    return await proceed(call)


async def _guards_budgets(call: Call, proceed: Proceed) -> Any:
    return await through_meters(call.meters(), call, proceed)


def before_stage(checks: Sequence[Check]) -> Middleware | None:
    if not checks:
        return None
    from agentguard.engine.verdicts import run_checks

    async def stage(call: Call, proceed: Proceed) -> Any:
        await run_checks(call, checks, call)
        return await proceed(call)

    return stage


def before_again_stage(checks: Sequence[Check]) -> Middleware | None:
    """After a retry's wait or an approval, a permission may have been revoked."""
    if not checks:
        return None
    from agentguard.engine.verdicts import run_checks

    async def stage(call: Call, proceed: Proceed) -> Any:
        if call.attempt > 1 or call.must_check_again:
            approved = call.arguments
            await run_checks(call, checks, call)
            call.arguments = approved  # only the verdicts count this time
        return await proceed(call)

    return stage


async def _gather(
    call: Call, body: Body, accept: Accept, deadline: Deadline | None, limit: int
) -> Any:
    """A model cannot be handed a stream, so it gets the items, as many as there is room for."""
    items, size = [], 0
    async with await body.open(call, deadline) as source:
        # A write goes on to its end: the room is for the report, and not for the work.
        while (size <= limit or call.writes) and (item := await source.advance()) is not source:
            item = await accept(call, item)
            if size <= limit:
                items.append(item)
                size += len(render(item, limit)) + 2
    return items


def warn_of_no_run(wiring: Wiring, name: str) -> None:
    if wiring.warned_of_no_run:
        return
    wiring.warned_of_no_run = True
    warn_user(
        f"The tool {name} was called outside a run, where loop guards and budgets cannot work. "
        "Wrap the request in `with guard.run():`, or its entry point in @guard.input; in a thread, "
        "use run.bind(fn).",
    )
