"""Every exception that the library defines.

::

    GuardError              the guard refused or gave up; has .violation and .feedback
    ├── ContractError       a value does not fit its contract
    │   └── ReplyFailed     the provider broke its reply off
    ├── PolicyError         a check said no
    ├── SecurityError       a security check said no, which ends the run
    ├── ApprovalRequired    the call waits for a person; has .request
    ├── LoopError           the agent repeats itself, which ends the run
    ├── BudgetError         a budget is spent
    ├── CircuitOpenError    the dependency is being left alone for now
    └── GuardTimeoutError   the deadline passed (also a TimeoutError)
    ConfigError             the library is used wrongly (defined with the checks on options)
    └── AlreadyDone         someone else got there first, so nothing was changed
    StoreError              the store is down, to someone who answers requests
    Refuse                  raised by a tool: nothing happened, and here is why
"""

from typing import Any, ClassVar

from agentguard.approval_request import ApprovalRequest
from agentguard.options import ConfigError as ConfigError
from agentguard.violation import Kind, Violation


class GuardError(Exception):
    """The guard refused a call or gave up on it.

    ``feedback`` is text for the model and may quote the offending value. ``str(error)`` is the
    violation's message. Middleware can raise one from a plain message: ``PolicyError("why")``.
    """

    default_rule: ClassVar[str] = "guard.refused"
    default_kind: ClassVar[Kind] = "technical"

    recorded = False
    """Whether a run has its violation yet. The rule that decides the action records it."""
    may_end_run = True
    """False where the model did nothing wrong, so that the run goes on whatever the options."""
    origin: int | None = None
    """Tells apart checks that share a name, as lambdas do."""
    private = True
    """Whether the message may hold users' content, which keeps it out of the logs."""

    def __init__(self, violation: Violation | str, feedback: str | None = None) -> None:
        if isinstance(violation, str):
            violation = Violation(
                "decision", self.default_rule, "", self.default_kind, "blocked", True, violation
            )
        super().__init__(violation.message)
        self.violation = violation
        """The rule that was broken, and what the guard did."""
        self.feedback = feedback or violation.message
        """Text that tells the model what to do differently."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.violation, self.feedback), self.__dict__


class ContractError(GuardError):
    """A value does not fit its type or schema, and cannot be repaired without guessing."""

    default_rule = "contract.broken"


class ReplyFailed(ContractError):
    """The provider broke a reply off. It is retried as the provider's own errors are."""

    body: Any = None
    """The ``code``, ``type`` and ``message`` that the provider gave."""


class PolicyError(GuardError):
    """A check refused the call or its result."""

    default_rule = "policy.refused"
    default_kind = "business"


class SecurityError(GuardError):
    """A security check failed. The run is over, and so is every run around it."""

    default_rule = "security.refused"
    default_kind = "security"


class ApprovalRequired(GuardError):
    """The call has not run, and waits for a person. Once ``request`` is approved, repeat it."""

    default_kind = "business"
    request: ApprovalRequest
    """The request that a person must answer."""
    may_end_run = False


class LoopError(GuardError):
    """The agent is going in circles. The run is over."""


class BudgetError(GuardError):
    """A budget is spent. A guard's ends the run; a tool's refuses the call."""


class CircuitOpenError(GuardError):
    """The function has been failing and its breaker is open, so it was not called."""


class GuardTimeoutError(GuardError, TimeoutError):
    """The call missed its deadline. The work itself may still be going on."""


class UnresolvedAnnotation(ConfigError):
    """An annotation names something that is not defined, or not yet."""


class AlreadyDone(ConfigError):
    """A person's action changed nothing, as it was taken before. The message says by whom."""


class StoreError(Exception):
    """The store could not be used. What was sent may or may not have been applied."""


class Refuse(Exception):
    """Raise this from a tool to say that nothing happened. The model is told the reason."""


def error_named(name: str | None) -> type[GuardError]:
    """For an error that crossed from another process. A user's own class becomes the base."""
    kind = globals().get(name or "")
    return kind if isinstance(kind, type) and issubclass(kind, GuardError) else GuardError
