"""A kickoff or a task that is under way."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from agentguard import Call, ConfigError, GuardError, current_call
from agentguard.integrations import Adapter

KICKOFF: ContextVar["Kickoff | None"] = ContextVar("agentguard.crewai.kickoff", default=None)


@dataclass
class Kickoff:
    adapter: Adapter
    outer: "Kickoff | None"
    caller: Call | None
    is_delegated: bool = False
    """A coworker's task is no user's input, and its report is no answer."""
    has_input: bool = False
    tool_names: Sequence[str] = ()
    failure: GuardError | ConfigError | None = None
    """CrewAI makes text of an exception, or starts the task again. This is raised instead."""
    finish_stream: Callable[[Any], None] | None = None
    """Sends the rest of the latest reply, given the checked answer or ``None`` if it was none."""

    def raise_if_failed(self) -> None:
        if self.failure is not None:
            raise self.failure

    def end_reply(self, answer: Any) -> None:
        finish, self.finish_stream = self.finish_stream, None
        if finish is not None:
            finish(answer)

    @contextmanager
    def step(self) -> Iterator[None]:
        self.raise_if_failed()
        try:
            yield
        except (GuardError, ConfigError) as error:
            self.failure = error
            if isinstance(error, ConfigError) and self.outer is not None:
                self.outer.failure = error
            raise


@contextmanager
def new_kickoff(adapter: Adapter) -> Iterator[Kickoff]:
    outer = KICKOFF.get()
    kickoff = Kickoff(
        adapter, outer if outer and outer.adapter is adapter else None, current_call()
    )
    if kickoff.outer is not None:
        kickoff.is_delegated = (
            kickoff.outer.is_delegated or kickoff.caller is not kickoff.outer.caller
        )
        kickoff.has_input = kickoff.outer.has_input or kickoff.is_delegated
    token = KICKOFF.set(kickoff)
    try:
        with adapter.request(), kickoff.step():
            yield kickoff
    finally:
        KICKOFF.reset(token)


@contextmanager
def in_kickoff(adapter: Adapter) -> Iterator[Kickoff]:
    """For a model call or a tool call, which the application may also make by itself."""
    kickoff = KICKOFF.get()
    if kickoff is None or kickoff.adapter is not adapter:
        with new_kickoff(adapter) as own:
            yield own
            own.end_reply(None)
    else:
        with kickoff.step():
            yield kickoff
