"""``guard.coverage()``: which protections are in force, and what is wrong with the set-up."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, get_args

from agentguard.engine.check import name_of
from agentguard.engine.config import DEFAULT_ALLOWANCE, GuardConfig
from agentguard.engine.findings import Finding, Findings
from agentguard.engine.function import GuardedFunction
from agentguard.engine.functions import Functions
from agentguard.layers.overrides import limit_of
from agentguard.layers.tool import ToolFunction
from agentguard.layers.tool_options import ToolPolicies, matches
from agentguard.policy.following import Follower
from agentguard.policy.in_force import PolicyInForce
from agentguard.rules.actions.approval import NEEDED_APPROVAL
from agentguard.rules.budgets.budget import guard_limits
from agentguard.rules.contracts.size import size_limit
from agentguard.rules.loops.calls import Loops
from agentguard.rules.setup.functions import OfferedNames
from agentguard.rules.window.window import Window
from agentguard.violation import Layer

_LAYERS: tuple[Layer, ...] = get_args(Layer)
_DEFAULT = "default"


@dataclass(frozen=True, slots=True)
class Setting:
    name: str
    value: str
    source: str
    """``default``, ``Guard``, ``decorator``, ``adapter``, ``wrap``, or the policy that set it."""


@dataclass(frozen=True, slots=True)
class Covered:
    """A guarded function, or a tool of a framework's that has been called."""

    layer: Layer
    name: str
    settings: list[Setting]
    was_called: bool


@dataclass(frozen=True, slots=True)
class Coverage:
    """What ``guard.coverage()`` gives. Printed, it is the report of ``agentguard doctor``."""

    guard: str
    """The guard's name."""
    settings: list[Setting]
    """The settings of the whole guard. Each has a ``name``, a ``value`` and a ``source``."""
    functions: list[Covered]
    """Each guarded function and tool, with the protections that are in force on it."""
    findings: list[Finding]
    """The faults in the set-up."""
    unused: list[str]
    """What is configured and has not been used. It is empty until the guard has had a call."""
    limits: list[str]
    """What an adapter cannot do, and how to get it."""

    def __str__(self) -> str:
        lines = [f"Guard {self.guard}", *_rows(self.settings)]
        for layer in _LAYERS:
            functions = [each for each in self.functions if each.layer == layer]
            lines += [] if functions else [f"{layer}: nothing is guarded"]
            for each in functions:
                lines += [f"{layer}: {each.name}", *_rows(each.settings)]
        findings = [f"{each.rule}: {each.message}\n    {each.fix}" for each in self.findings]
        sections = {"Limits": self.limits, "Never used": self.unused, "Findings": findings}
        for title, entries in sections.items():
            lines += ["", title, *(f"  {each}" for each in entries)] if entries else []
        return "\n".join(lines if findings else [*lines, "", "No findings."])


def coverage_of(config: GuardConfig) -> Coverage:
    targets: list[GuardedFunction] = [*config.shared(Functions).of(*_LAYERS)]
    for target in targets:
        if target.pipeline is None:
            target.build()
    if isinstance(config.follower, Follower):
        config.follower.read_once()
    # An adapter's own copy of a decorated tool stands for it.
    covered = {getattr(target, "decorated", None) for target in targets}
    targets = [target for target in targets if target not in covered]
    known = config.shared(Findings)
    findings = [*(each for target in targets for each in target.findings()), *[*known.reported]]
    findings += _refusals(config)
    return Coverage(
        guard=config.name,
        settings=[*_guard_settings(config)],
        functions=[Covered(t.layer, t.name, [*_settings(t)], t.was_called) for t in targets],
        findings=[*dict.fromkeys(findings)],
        unused=[*_unused(config, targets)] if any(t.was_called for t in targets) else [],
        limits=[*known.limits],
    )


def _guard_settings(config: GuardConfig) -> Iterator[Setting]:
    in_force: PolicyInForce = config.settings[PolicyInForce]
    for each in in_force.sources:
        yield Setting("policy", each.version, each.name)
    if isinstance(config.follower, Follower) and config.follower.outage:
        yield Setting("policy", f"cannot be read: {config.follower.outage}", "the store")
    by_source: dict[str, list[str]] = {}
    meters = []
    for budget, source in in_force.limits():
        if own := guard_limits(budget)[1]:
            meters.append(Setting("budget", str(own[0]), source))
        elif (limit := limit_of(budget)).most == getattr(config.allowance, limit.measure):
            by_source.setdefault(source, []).append(f"{limit.measure}={limit.most:g}")
    for source, limits in (by_source or {in_force.source_of("budget") or "": ["none"]}).items():
        yield Setting("budget", ", ".join(limits), source)
    yield from meters
    loops = config.setting(Loops)
    source = in_force.source_of("loops") or (_DEFAULT if loops == Loops() else "Guard")
    yield Setting("loops", _shown(loops or "off"), source)
    source = "Guard" if config.store.chosen else _DEFAULT
    yield Setting("store", "shared" if config.store.shared else "in this process", source)
    others = {
        "window": config.setting(Window) and "on",
        "audit": config.audit and "on",
        "shadow": config.shadow,
        "enforce": config.enforce,
        "control_flow": config.control_flow,
    }
    for name, value in others.items():
        if (policy := in_force.source_of(name)) or value:
            yield Setting(name, _shown(value or "off"), policy or "Guard")


def _refusals(config: GuardConfig) -> Iterator[Finding]:
    if isinstance(config.follower, Follower) and (why := config.follower.refusal):
        message = f"The published policy is not in force: {why}"
        yield Finding("setup.policy_refused", config.name, message, "Apply a corrected policy.")


def _settings(target: GuardedFunction) -> Iterator[Setting]:
    if isinstance(target, ToolFunction):
        yield from _tool_settings(target)
        return
    if target.layer == "input":
        source = target.source if target.options.get("param") else _DEFAULT
        yield Setting("param", str(target.subject), source)
    if target.layer == "decision" and target.returns is not None:
        yield Setting("contract", "its type", target.source)
    if target.turned_up:
        yield Setting("enforce", f"{target.turned_up}*", target.source)
    for name, value in target.options.items():
        if name != "param" and value is not None and value != ():
            is_default = (name, value) == ("max_chars", 100_000)
            yield Setting(name, _shown(value), _DEFAULT if is_default else target.source)


def _tool_settings(tool: ToolFunction) -> Iterator[Setting]:
    policies = tool.config.shared(ToolPolicies)
    stated = policies.stated(tool.names, tool.own_options, tool.fitting)
    by_documents = {each.source for each in policies.overrides}
    for name, value in ({"max_result_chars": size_limit(tool)} | dict(tool.options)).items():
        source = stated[name].source if name in stated else _DEFAULT
        if name in ("before", "checks"):  # these add up
            for giver, _, options, _ in policies.in_code(tool.names, tool.own_options):
                if checks := options.get(name):
                    yield Setting(name, _shown(checks), giver)
        elif name != NEEDED_APPROVAL and (value is not None or source in by_documents):
            yield Setting(name, _shown("off" if value in (None, []) else value), source)


def _unused(config: GuardConfig, targets: list[GuardedFunction]) -> Iterator[str]:
    yield from (f"the {t.layer} layer's {t.name}" for t in targets if not t.was_called)
    names = [name for t in targets if isinstance(t, ToolFunction) for name in t.names]
    policies = config.shared(ToolPolicies)
    patterns = {f"tool_policy({pattern!r})": pattern for pattern, _ in policies.each}
    patterns |= {f"{each.pattern!r} in {each.source}": each.pattern for each in policies.overrides}
    for described, pattern in patterns.items():
        if not matches(pattern, [*names, *config.shared(OfferedNames)]):
            yield f"{described}, which matches no tool"
    if not any(t.was_called for t in targets if t.layer == "decision"):
        allowance = config.allowance
        if (
            allowance is not DEFAULT_ALLOWANCE
            and min(allowance.tokens, allowance.model_calls) < math.inf
        ):
            yield "the budget of tokens or model calls, as no model call has been guarded"
        if config.setting(Window):
            yield "the window, as no model call has been guarded"


def _shown(value: Any) -> str:
    """Names, and never the source of a function or the contents of a schema."""
    if isinstance(value, list | tuple):
        return ", ".join(map(_shown, value))
    if isinstance(value, str | int | float):
        return str(value)
    if is_dataclass(value) and not isinstance(value, type):
        given = ((each, getattr(value, each.name)) for each in fields(value))
        shown = (f"{each.name}={_shown(item)}" for each, item in given if item is not None)
        return f"{type(value).__name__}({', '.join(shown)})"
    return "given" if isinstance(value, dict) else name_of(value)


def _rows(settings: list[Setting]) -> list[str]:
    return [f"  {each.name:18}{each.value:40}  {each.source}" for each in settings]
