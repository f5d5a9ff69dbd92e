"""Findings that show in a function's options."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from agentguard.engine.call import Call
from agentguard.engine.findings import Finding, report
from agentguard.engine.function import GuardedFunction
from agentguard.engine.functions import Functions
from agentguard.engine.rule import Rule
from agentguard.parsing.spelling import fold
from agentguard.rules.actions.approval import LEVELS
from agentguard.rules.contracts.offered import offered_descriptions

Policies = Sequence[tuple[str, Any]]


class SetupFindings(Rule):
    """Reported at a call and not before, when all policies and tools have been defined."""

    ids = ("setup.policy_name", "setup.policy_refused", "setup.risk_lowered", "setup.unguarded")
    needs = "present"

    def __init__(self, target: GuardedFunction) -> None:
        self.applies, self._is_done = bool(target.findings()), False

    def prepare(self, call: Call) -> None:
        if not self._is_done:
            for finding in call.origin.target.findings():
                report(call.config, finding, call.layer)
            self._is_done = True  # not reached if a finding is an error


class OfferedNames(set[str]):
    """A framework's tool is otherwise known only from its first call."""


def note_offered(call: Call) -> None:
    call.config.shared(OfferedNames).update(offered_descriptions(call))


def is_slip_for(pattern: str, name: str) -> bool:
    """One letter more, fewer or out of place, or another case or separator."""
    if pattern == name or not {*"*?["}.isdisjoint(pattern):
        return False
    one, other = fold(pattern), fold(name)
    if one == other:
        return True
    longest = max(len(one), len(other))
    if longest < 5 or abs(len(one) - len(other)) > 1:
        return False
    same = sum(block.size for block in SequenceMatcher(None, one, other).get_matching_blocks())
    return longest - same == 1


def near_policies(tool: Any, policies: Policies) -> Iterator[Finding]:
    fix = f"Write guard.tool_policy({tool.name!r}, ...)."
    return _slips(tool, {pattern for pattern, _ in policies}, fix)


def near_overrides(tool: Any, overrides: Sequence[Any]) -> Iterator[Finding]:
    for source in dict.fromkeys(each.source for each in overrides):
        named = {each.pattern for each in overrides if each.source == source}
        yield from _slips(tool, named, f"Write {tool.name} in its place ({source}).")


def _slips(tool: Any, named: set[str], fix: str) -> Iterator[Finding]:
    if not named.isdisjoint(tool.names):  # then the other is for a tool that is still to come
        return
    for pattern in sorted(each for each in named if is_slip_for(each, tool.name)):
        known = (name for each in tool.config.shared(Functions).of("tool") for name in each.names)
        if pattern not in {*known, *tool.config.shared(OfferedNames)}:
            message = (
                f"The policy for {pattern!r} matches no tool, and {tool.name} runs without it."
            )
            yield Finding("setup.policy_name", tool.name, message, fix)


def misfit_policy(tool: Any) -> Iterator[Finding]:
    if tool.misfit:
        message = (
            f"{tool.name} runs without the published options that do not fit it or would weaken "
            f"it: {tool.misfit}"
        )
        yield Finding("setup.policy_refused", tool.name, message, "Apply a corrected policy.")


def lowered_risks(tool: Any, policies: Policies) -> Iterator[Finding]:
    """A policy for all tools is only a default, which a decorator may well lower."""
    stated = [(pattern, options["risk"]) for pattern, options in policies if "risk" in options]
    if not stated or "risk" not in tool.own_options:
        return
    (pattern, risk), own = stated[-1], tool.own_options["risk"] or "safe"
    if pattern == "*" or callable(risk) or callable(own):
        return
    if LEVELS.index(own) < LEVELS.index(risk or "safe"):
        message = f"The policy for {pattern!r} says {risk}, but {tool.name}'s decorator says {own}."
        fix = f"Remove its risk=, or write guard.tool_policy({tool.name!r}, risk={own!r})."
        yield Finding("setup.risk_lowered", tool.name, message, fix)


class UncheckedArguments(Rule):
    """What is not annotated may turn out to be text."""

    ids = ("setup.input_argument", "setup.unused")

    def __init__(self, target: Any) -> None:
        self._annotated, self._untyped = text_parameters(target)
        self.applies = len(self._annotated) + len(self._untyped) > 1

    def prepare(self, call: Call) -> None:
        given = [name for name in self._untyped if isinstance(call.arguments.get(name), str)]
        for finding in unchecked_arguments(call.origin.target, [*self._annotated, *given]):
            report(call.config, finding, "input")


def text_parameters(target: Any) -> tuple[list[str], list[str]]:
    """Those that are annotated as text, and those with no annotation; if there is any doubt."""
    if not target.own_checks or target.options.get("param") is not None:
        return [], []
    parameters = target.parameters
    types = {n: parameters.annotation(n) for n in parameters.declared if n != "session_id"}
    annotated = [name for name, kind in types.items() if _is_text(kind)]
    return annotated, [name for name, kind in types.items() if kind is Any]


def _is_text(annotation: Any) -> bool:
    is_wrapped = get_origin(annotation) in (Annotated, Union, UnionType)
    return annotation is str or (is_wrapped and any(map(_is_text, get_args(annotation))))


def unchecked_arguments(target: Any, texts: list[str]) -> Iterator[Finding]:
    if len(texts) > 1 and (others := [name for name in texts if name != target.subject]):
        message = f"The checks of {target.name} see {target.subject}, and not {', '.join(others)}."
        fix = f'Name the one that holds the request, as in @guard.input(param="{others[-1]}").'
        yield Finding("setup.input_argument", target.name, message, fix)
