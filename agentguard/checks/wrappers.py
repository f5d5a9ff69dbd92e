"""Changing how a check is run."""

from agentguard.core.options import callables
from agentguard.core.verdicts import Check, FailOpen


def fail_open(check: Check) -> Check:
    """Let the value through, with a warning, if ``check`` crashes. Its verdicts still count."""
    callables("fail_open", [check])
    return FailOpen(check)
