"""Something that a user has set up, and that is not in force as they would expect."""

from dataclasses import dataclass

from agentguard.engine.call import CALL, Call
from agentguard.engine.config import GuardConfig
from agentguard.engine.run import RUN, Run
from agentguard.errors import ConfigError
from agentguard.options import warn_user
from agentguard.violation import Layer

_MOST_KEPT = 1_000


@dataclass(frozen=True, slots=True)
class Finding:
    """A fault in how a guard is set up."""

    rule: str
    """The rule's id, such as ``setup.unguarded``."""
    target: str
    """The function, tool or adapter that it is about."""
    message: str
    """What is wrong."""
    fix: str
    """What to write to mend it."""

    def __str__(self) -> str:
        return f"{self.message} {self.fix}"


class Findings:
    def __init__(self) -> None:
        self.reported: dict[Finding, object] = {}
        self.limits: dict[str, None] = {}
        """What adapters have said that they cannot do."""


def report(config: GuardConfig, finding: Finding, layer: Layer) -> None:
    """A violation and a warning the first time. If its rule is turned up, an error each time."""
    reported, is_turned_up = config.shared(Findings).reported, config.turns_up(finding.rule)
    first = object()
    if len(reported) < _MOST_KEPT and reported.setdefault(finding, first) is first:
        call = Call(config, layer, finding.target, {}, RUN.get() or Run(config))
        call.parent = CALL.get()
        call.report(finding.rule, str(finding), "blocked" if is_turned_up else "warned")
        if not (is_turned_up and config.enforces(finding.rule)):
            warn_user(str(finding))
    if is_turned_up and config.enforces(finding.rule):
        raise ConfigError(str(finding))
