"""The name of every rule, gathered from the layers. docs/reference/rules.md explains each."""

from collections.abc import Iterable
from difflib import get_close_matches
from fnmatch import filter as matching

from agentguard.errors import ConfigError
from agentguard.layers.decision import DecisionFunction
from agentguard.layers.input import InputFunction
from agentguard.layers.output import OutputFunction
from agentguard.layers.state import StateFunction
from agentguard.layers.tool import ToolFunction
from agentguard.text import suggest

_LAYERS = (InputFunction, DecisionFunction, ToolFunction, StateFunction, OutputFunction)
_OUTSIDE_THE_LAYERS = ("parse.contract", "store.unavailable", "service.unavailable")


def known_rules() -> list[str]:
    ids = (
        each.format(layer=layer.layer)
        for layer in _LAYERS
        for owner in (layer, *layer.RULES)
        for each in owner.ids
    )
    return sorted({*ids, *_OUTSIDE_THE_LAYERS})


def require_rule_names(option: str, patterns: Iterable[str]) -> None:
    """A name that is close to one of ours is taken for a slip, and any other for the user's own.

    A slip would leave a rule as it was, while its author believes that it has changed.
    """
    for pattern in patterns:
        if pattern.startswith("check.") or matching(rules := known_rules(), pattern):
            continue
        groups = [rule.partition(".")[0] for rule in rules]
        spellings = [*rules, *groups, *(f"{group}.*" for group in groups)]
        if get_close_matches(pattern.lower(), spellings, cutoff=0.85):
            raise ConfigError(f"{option}: no rule matches {pattern!r}. {suggest(pattern, rules)}")
