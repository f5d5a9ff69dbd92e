"""What the models and tools of one ``Runner.run`` share."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from agents import UserError

from agentguard import ConfigError, GuardError
from agentguard.integrations import Adapter

INVOCATION: ContextVar["Invocation"] = ContextVar("agentguard.openai_agents")


@dataclass
class Invocation:
    adapter: Adapter
    faces_user: bool = True
    """False for an agent that is a tool: its report is no answer."""
    answered: bool = False
    offered: list[str] = field(default_factory=list)
    """The names that the model could call in its latest reply."""
    written: dict[str, Any] = field(default_factory=dict)
    """The arguments in that reply, or of the calls that a resumed run waited on, by call id."""
    tools: dict[str, Any] = field(default_factory=dict)
    """The current agent's guarded tools, by name."""
    held: dict[str, Any] = field(default_factory=dict)
    """Calls that have passed the guard, and wait for the SDK to start them."""
    agent_name: str = ""

    def release(self) -> None:
        """Let go of the calls that the SDK never started, as when a tool guardrail refuses one."""
        while self.held:
            self.held.popitem()[1].abandon()

    @contextmanager
    def current(self) -> Iterator[None]:
        token = INVOCATION.set(self)
        try:
            with unwrapping():
                yield
        finally:
            INVOCATION.reset(token)


def current_invocation() -> Invocation:
    if (invocation := INVOCATION.get(None)) is None:
        raise ConfigError("This agent is guarded. Run it with its GuardedRunner, not with Runner.")
    return invocation


@contextmanager
def unwrapping() -> Iterator[None]:
    """The SDK makes a ``UserError`` of whatever a tool raises."""
    try:
        yield
    except UserError as error:
        if isinstance(cause := error.__cause__, GuardError | ConfigError):
            raise cause from cause.__cause__
        raise
