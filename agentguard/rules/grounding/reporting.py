"""Acting on what a rule has found, where that rule only warns until ``enforce`` names it."""

from collections.abc import Iterator
from contextlib import contextmanager

from agentguard.engine.call import Call
from agentguard.engine.offloading import LARGE
from agentguard.errors import GuardError
from agentguard.history.evidence import Evidence, evidence_of
from agentguard.runtime.failures import describe
from agentguard.violation import Kind


def warn(
    call: Call, rule: str, message: str, *, kind: Kind = "technical", field: str | None = None
) -> None:
    """A program that looks at ``ToolResult.violation`` sees what it saw without the rule."""
    before = call.progress.violation
    call.report(rule, message, kind=kind, private=True, field=field)
    call.progress.violation = before


@contextmanager
def never_crashing(call: Call, rule: str) -> Iterator[None]:
    """These rules read whatever a program hands its model, and no one asked for them."""
    try:
        yield
    except GuardError:
        raise
    except Exception as error:
        warn(call, "check.crashed", f"the rule {rule} raised {describe(error)}")


def evidence_for(call: Call) -> Evidence:
    return evidence_of(call.run.transcript, call.config.providers)


def has_much_to_read(call: Call) -> bool:
    """Whether reading the new calls would hold an event loop up."""
    return call.run.transcript.calls.added - evidence_for(call).size_read > 10 * LARGE
