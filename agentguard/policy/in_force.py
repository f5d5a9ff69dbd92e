"""Putting policies in force on a guard: its file first, and over that the published one."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, get_args

from agentguard.engine.config import DEFAULT_ALLOWANCE, Allowance, GuardConfig
from agentguard.engine.functions import Functions
from agentguard.errors import ConfigError
from agentguard.layers.overrides import Limit, Override, limit_of, one_limit_each, with_limits
from agentguard.layers.tool import ToolFunction
from agentguard.layers.tool_options import ToolPolicies, matches, overrides_of
from agentguard.policy.document import Policy, parse_policy, read_policy_file
from agentguard.rules.actions.untrusted import expect_untrusted
from agentguard.rules.budgets.budget import Budget, guard_limits
from agentguard.rules.loops.calls import Loops
from agentguard.violation import Layer

_DEFAULT_LIMITS = Budget(
    model_calls=int(DEFAULT_ALLOWANCE.model_calls), tool_calls=int(DEFAULT_ALLOWANCE.tool_calls)
)


class Source(NamedTuple):
    """A policy, and what ``doctor`` calls it."""

    name: str
    policy: Policy
    version: str
    is_published: bool = False


def file_source(path: str | PathLike[str]) -> Source:
    policy = parse_policy(read_policy_file(Path(path)), str(path))
    return Source(str(path), policy, policy.version())


@dataclass(frozen=True)
class Settings:
    """Those of a guard that a policy may change."""

    version: str | None
    shadow: tuple[str, ...]
    enforce: tuple[str, ...]
    budget: Any
    loops: Loops | None
    has_own_run_limits: bool = False
    """Whether a policy has named a limit on a run, if only to lift it."""
    overrides: tuple[Override, ...] = ()
    gated: tuple[str, ...] = ()

    def under(self, source: Source) -> "Settings":
        given = source.policy.settings
        changes: Any = {key: given[key] for key in ("shadow", "enforce") if key in given}
        if "loops" in given:
            loops = given["loops"]
            changes["loops"] = None if loops is None else replace(self.loops or Loops(), **loops)
        if limits := given.get("budget"):
            budgets = one_limit_each(self.budget)
            # Or a policy that names one limit would lift the two that a run has by default.
            if self.has_default_limits() and any(map(_is_plain, limits)):
                budgets.append(_DEFAULT_LIMITS)
            changes["has_own_run_limits"] = self.has_own_run_limits or any(map(_is_plain, limits))
            changes["budget"] = with_limits(budgets, limits)
        tools = overrides_of(source.name, given.get("tools", {}), is_published=source.is_published)
        return replace(self, **changes, overrides=self.overrides + tools)

    def has_default_limits(self) -> bool:
        return guard_limits(self.budget)[0] is DEFAULT_ALLOWANCE and not self.has_own_run_limits

    def put_on(self, config: GuardConfig) -> None:
        allowance, config.meters = guard_limits(self.budget)
        is_unlimited = allowance is DEFAULT_ALLOWANCE and self.has_own_run_limits
        config.allowance = Allowance() if is_unlimited else allowance
        config.version, config.shadow, config.enforce = self.version, self.shadow, self.enforce
        config.settings[Loops] = self.loops
        policies = config.shared(ToolPolicies)
        policies.gated, policies.overrides = self.gated, self.overrides
        # A framework's tool is known only from its first call, when this would come too late.
        if any(each.options.get("untrusted") for each in self.overrides):
            expect_untrusted(config)
        config.generation += 1


class PolicyInForce:
    """Holds no guard, so that a thread which holds it lets the guard be collected."""

    def __init__(self, code: Settings, file: Source | None) -> None:
        self.code = self._current = code
        self.file = file
        self.published: Source | None = None

    @property
    def sources(self) -> list[Source]:
        """The one that wins last."""
        return [each for each in (self.file, self.published) if each is not None]

    def change(
        self,
        config: GuardConfig,
        published: Source | None = None,
        disabled: Sequence[str] = (),
        gated: tuple[str, ...] = (),
    ) -> None:
        """Raises ``ConfigError``, with nothing changed, if the guard or a tool cannot take it."""
        settings = self.code
        for source in filter(None, (self.file, published)):
            version = "+".join(filter(None, (self.code.version, source.version)))
            settings = replace(settings.under(source), version=version)
        off = {pattern: {"disabled": True} for pattern in disabled}
        overrides = settings.overrides + overrides_of("tools disable", off, is_published=True)
        settings = replace(settings, overrides=overrides, gated=gated)

        # The one in force stays, even if a tool has come since that cannot take it.
        if published is None or published.policy != getattr(self.published, "policy", None):
            _try_out(config, settings, [*self._affected(config, settings)])
        settings.put_on(config)
        # Only now, as a function that was built meanwhile still has the old settings.
        for target in self._affected(config, settings):
            target.build()
        self._current, self.published = settings, published

    def source_of(self, setting: str, limit: Budget | None = None) -> str | None:
        """The policy that had the last word on a setting of the guard, or on one of its limits."""
        for source in reversed(self.sources):
            given = source.policy.settings
            limits = [each.subject for each in given.get("budget", ())]
            if setting in given and (limit is None or limit_of(limit).subject in limits):
                return source.name
        return None

    def limits(self) -> list[tuple[Budget, str]]:
        """Each with the name of whoever set it."""
        budgets, in_code = one_limit_each(self._current.budget), one_limit_each(self.code.budget)
        budgets += one_limit_each(_DEFAULT_LIMITS) * self._current.has_default_limits()
        return [
            (each, self.source_of("budget", each) or ("Guard" if each in in_code else "default"))
            for each in budgets
        ]

    def _affected(self, config: GuardConfig, new: Settings) -> Iterator[Any]:
        """Disabling one tool of a thousand should not have to rebuild them all."""
        old = self._current
        is_for_all = (old.shadow, old.enforce, old.loops) != (new.shadow, new.enforce, new.loops)
        for target in config.shared(Functions).of(*get_args(Layer)):
            if target.pipeline is not None and (
                is_for_all
                or target.layer == "decision"
                or _said_of(target, old) != _said_of(target, new)
            ):
                yield target


def _said_of(target: Any, settings: Settings) -> list[Any]:
    names = target.names if isinstance(target, ToolFunction) else ()
    said = [(e.pattern, e.options) for e in settings.overrides if matches(e.pattern, names)]
    return [*said, any(matches(pattern, names) for pattern in settings.gated)]


def _is_plain(limit: Limit) -> bool:
    return limit.per == "run" and limit.measure != "cost"


def _try_out(config: GuardConfig, settings: Settings, targets: list[Any]) -> None:
    """On copies, so that no call ever runs under a policy that turns out to be bad."""
    policies = copy.copy(config.shared(ToolPolicies))
    state: Any = {(ToolPolicies, ""): policies}
    trial = replace(config, settings=dict(config.settings), state=state, audit=None)
    settings.put_on(trial)
    for target in targets:
        if isinstance(target, ToolFunction):
            tool = copy.copy(target)
            tool.config = trial
            tool.build()
            if tool.misfit:
                raise ConfigError(tool.misfit)
