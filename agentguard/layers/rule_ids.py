"""The name of every rule. docs/rules.md says what each means."""

from collections.abc import Iterable
from fnmatch import filter as matching

from agentguard.errors import ConfigError
from agentguard.text import suggest

_BY_GROUP = {
    "input": "blank contract control session too_long",
    "decision": "contract declined empty error refused slow timeout tool_call truncated",
    "tool": "arguments error outcome_unknown oversized refused result schema slow stopped "
    "summarize test_mode timeout unknown",
    "state": "contract frozen shared",
    "output": "contract empty error timeout traceback",
    "parse": "contract",
    "check": "crashed skipped",
    "loop": "cycle error repeat same_tool text",
    "budget": "cost model_calls seconds tokens tool_calls unmetered unpriced",
    "window": "growth near overflow summarize trim",
    "risk": "unstated warning",
    "approval": "denied granted required",
    "once": "repeat unknown",
    "checkpoint": "repeat",
    "undo": "done failed skipped",
    "store": "unavailable",
    "audit": "unavailable",
    "service": "unavailable",
    "breaker": "open opened",
    "retry": "wait",
    "fallback": "failed",
}
RULES = tuple(f"{group}.{name}" for group, names in _BY_GROUP.items() for name in names.split())


def require_known_rules(patterns: Iterable[str]) -> None:
    """A misspelt pattern would leave enforced a rule that its author believes is shadowed."""
    for pattern in patterns:
        if not (pattern.startswith("check.") or matching(RULES, pattern)):
            raise ConfigError(f"shadow: no rule matches {pattern!r}. {suggest(pattern, RULES)}")
