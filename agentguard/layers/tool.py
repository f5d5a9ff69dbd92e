"""The tool layer: a function that a model may call."""

import copy
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar

from agentguard.engine.bodies import Body
from agentguard.engine.call import Call
from agentguard.engine.check import name_of
from agentguard.engine.config import GuardConfig
from agentguard.engine.deadlines import Deadline
from agentguard.engine.findings import Finding
from agentguard.engine.function import GuardedFunction
from agentguard.engine.functions import Functions
from agentguard.engine.middleware import Proceed
from agentguard.engine.pipeline import Pipeline
from agentguard.engine.rule import Rule
from agentguard.engine.run import Run
from agentguard.errors import ConfigError, UnresolvedAnnotation
from agentguard.history.records import CallRecord
from agentguard.layers.tool_options import FittingOptions, ToolOptions, ToolPolicies, validate
from agentguard.options import names, require_type
from agentguard.parsing.claims.tools import Tool, is_named_as_read
from agentguard.parsing.findings import Mismatch
from agentguard.parsing.modes import MODEL
from agentguard.rules.actions.approval import Approval, RecordIntent
from agentguard.rules.actions.dry_run import DryRun
from agentguard.rules.actions.once import Checkpoint, Once
from agentguard.rules.actions.outcomes import StopOnError, UnknownOutcome
from agentguard.rules.actions.reads import RememberCalls, RememberIds
from agentguard.rules.actions.transaction import JoinTransaction
from agentguard.rules.actions.untrusted import Untrusted
from agentguard.rules.budgets.allowance import RunBudget
from agentguard.rules.budgets.budget import StoredToolBudget, ToolBudget
from agentguard.rules.checks import Before, BeforeAgain, ResultChecks
from agentguard.rules.contracts.arguments import ArgumentContract, Arguments
from agentguard.rules.contracts.markup import SwallowedArgument
from agentguard.rules.contracts.results import ReportedError, ResultContract, Results, item_type
from agentguard.rules.contracts.size import ResultSize, Summarize, size_limit
from agentguard.rules.disabled import Disabled, DisabledMeanwhile
from agentguard.rules.grounding.calls import RecordRead, RecordWrite
from agentguard.rules.grounding.claims import Wordings
from agentguard.rules.grounding.duplicates import Duplicate
from agentguard.rules.grounding.values import GroundedArguments
from agentguard.rules.loops.calls import LoopGuard
from agentguard.rules.resilience.circuits import Breakers
from agentguard.rules.resilience.fallback import Fallbacks
from agentguard.rules.resilience.retry import Retries
from agentguard.rules.resilience.slow import Slow
from agentguard.rules.setup.functions import (
    SetupFindings,
    lowered_risks,
    misfit_policy,
    near_overrides,
    near_policies,
)
from agentguard.rules.setup.traffic import WholeResult, outside_run
from agentguard.values.rendering import jsonable, render


class ToolFunction(GuardedFunction):
    layer = "tool"
    RULES: ClassVar[tuple[type[Rule], ...]] = (
        # Once for the call
        SetupFindings,
        Disabled,
        SwallowedArgument,
        ArgumentContract,
        LoopGuard,
        StopOnError,
        UnknownOutcome,
        GroundedArguments,
        Before,
        Duplicate,
        WholeResult,
        RecordRead,
        RecordWrite,
        ResultSize,
        Summarize,
        RememberIds,
        RememberCalls,
        Once,
        Checkpoint,
        Approval,
        Untrusted,
        JoinTransaction,
        DryRun,
        Slow,
        # After a failure
        Fallbacks,
        Retries,
        # For each attempt
        DisabledMeanwhile,
        BeforeAgain,
        ToolBudget,
        StoredToolBudget,
        RunBudget,
        Breakers,
        RecordIntent,
        ReportedError,
        ResultChecks,
        ResultContract,
    )
    ids = ("tool.error", "tool.refused", "tool.timeout", "tool.unknown")
    arguments: Arguments
    returns: Results
    misfit: str | None = None
    """Why it goes without some of the published policy's options."""
    fitting: FittingOptions = None

    def __init__(
        self,
        config: GuardConfig,
        function: Callable[..., Any],
        name: str | None,
        options: ToolOptions,
    ) -> None:
        if name is not None:
            require_type("A tool's name", name or None, str, "text that is not empty")
        validate(name or name_of(function), options)
        ignored = names("ignore", options.get("ignore"))
        super().__init__(config, function, options, name, [n for n in ignored if "." not in n])
        self.require_arguments("ignore", (n.partition(".")[0] for n in ignored if "." in n))
        self.own_options = options
        self.names: tuple[str, ...] = (self.name,)
        """What policies know the tool by. A framework may have renamed it."""
        config.shared(Functions).add(self)

    def _build(self) -> Pipeline:
        """A published policy is tried on the tools first, but this one may have come later."""
        self.misfit = self.fitting = None
        try:
            return super()._build()
        except ConfigError as error:
            overrides = self.config.shared(ToolPolicies).overriding(self.names)
            published = [(e.pattern, key) for e in overrides if e.is_published for key in e.options]
            if isinstance(error, UnresolvedAnnotation) or not published:
                raise
            self.misfit = str(error)
        self.fitting = self._fitting(published)
        return super()._build()

    def _fitting(self, published: list[tuple[str, str]]) -> FittingOptions:
        """Each is tried on a copy, so that no call runs under only some of those that fit."""
        fitting: list[tuple[str, str]] = []
        for option in published:
            trial = copy.copy(self)
            trial.fitting = [*fitting, option]
            with suppress(ConfigError):
                GuardedFunction._build(trial)
                fitting.append(option)
        return fitting

    def configure(self) -> None:
        policies = self.config.shared(ToolPolicies)
        self.options = policies.merged(self.names, self.own_options, self.fitting)
        self.read_options(is_declared=policies.declares_effect(self.names, self.own_options))
        # A policy names parameters for many tools, and not each has them all.
        self.parameters.ignore_if_present(names("ignore", self.options.get("ignore")))
        self.arguments, self.returns = self.argument_contract(), self.result_contract()

    def read_options(self, *, is_declared: bool) -> None:
        """A tool that is not declared a read is treated as a write, for safety's sake.

        But a warning that ``get_order`` was run twice would be noise, so there its name counts.
        """
        self.effect = self.options["effect"]
        self.ignored_paths = tuple(n for n in names("", self.options.get("ignore")) if "." in n)
        self.is_stored = self.effect != "read" or bool(self.options.get("remember"))
        self.is_write = self.effect != "read" and (is_declared or not is_named_as_read(self.name))
        wordings = names("claims", self.options.get("claims"))
        self.config.shared(Wordings).update(wordings)
        self.for_claims = Tool(self.name, self.description(), tuple(wordings), not self.is_write)

    def description(self) -> str:
        return inspect.getdoc(getattr(self.function, "func", self.function)) or ""

    def definition(self) -> str:
        """What a model is told of the tool, as text."""
        with suppress(ConfigError):
            if self.pipeline is not None:
                return f"{self.description()}\n{render(self.arguments.json_schema(), 100_000)}"
        return self.description()

    def findings(self) -> list[Finding]:
        policies = self.config.shared(ToolPolicies)
        return [
            *misfit_policy(self),
            *near_policies(self, policies.each),
            *near_overrides(self, policies.overrides),
            *lowered_risks(self, policies.matching(self.names)),
        ]

    def argument_contract(self) -> Arguments:
        return Arguments(self.name, self.parameters, self.options.get("args"))

    def result_contract(self) -> Results:
        spec = self.options.get("returns")
        if spec is None:
            spec = self.parameters.annotation("return")
            spec = item_type(spec) if self.kind.is_generator else spec
        lead = f"{self.name} returned an invalid result"
        return Results(spec, f"{self.name}: the result's type", "tool.result", lead)

    def attempt_by(self, body: Body, deadline: Deadline | None) -> Proceed:
        direct = super().attempt_by(body, deadline)
        if not self.kind.is_generator:
            return direct
        return lambda call: (
            self._gather(call, body, deadline) if call.origin.from_model else direct(call)
        )

    def run_for(self, arguments: dict[str, Any], current: Run | None) -> Run:
        return current or run_of_its_own(self.config, self.name)

    def load(self, call: Call, written: Any) -> None:
        """Give ``call`` the arguments that a model wrote, as text or as data."""
        call.arguments, call.origin.raw = self.arguments.read(written)
        call.origin.from_model = True

    def give_types(self, record: CallRecord) -> None:
        """To a record that came as JSON, so that a check reads it as it would one of this run."""
        record.arguments = _typed(record.arguments, lambda d: self.arguments.check(d, MODEL)[0])
        if record.ok:
            record.result = _typed(record.result, self.returns.typed)
        record.is_data = False

    async def _gather(self, call: Call, body: Body, deadline: Deadline | None) -> Any:
        """A model cannot be handed a stream, so it gets the items, as many as there is room for."""
        items, size, limit = [], 0, size_limit(self)
        # A write goes on to its end: the room is for the report, and not for the work.
        writes = self.effect == "write"
        async with await body.open(call, deadline) as source:
            while (size <= limit or writes) and (item := await source.advance()) is not source:
                item = await self.accept.apply(call, item)
                if size <= limit:
                    items.append(item)
                    size += len(render(item, limit)) + 2
        return items


def _typed(data: Any, build: Callable[[Any], Any]) -> Any:
    """``data`` stays as it is if a validator would change it a second time."""
    with suppress(Mismatch):
        if jsonable(value := build(data)) == data:
            return value
    return data


def run_of_its_own(config: GuardConfig, name: str) -> Run:
    """For a tool that is called outside any run."""
    outside_run(config, name)
    run: Run = config.new_run(config)
    return run
