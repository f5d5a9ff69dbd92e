"""A kickoff or a task that is under way."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from agentguard import Call, ConfigError, GuardError, current_call
from agentguard.integrations import Adapter

TURN: ContextVar["Turn | None"] = ContextVar("agentguard.crewai.turn", default=None)


@dataclass
class Turn:
    adapter: Adapter
    outer: "Turn | None"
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
def new_turn(adapter: Adapter) -> Iterator[Turn]:
    outer = TURN.get()
    turn = Turn(adapter, outer if outer and outer.adapter is adapter else None, current_call())
    if turn.outer is not None:
        turn.is_delegated = turn.outer.is_delegated or turn.caller is not turn.outer.caller
        turn.has_input = turn.outer.has_input or turn.is_delegated
    token = TURN.set(turn)
    try:
        with adapter.request(), turn.step():
            yield turn
    finally:
        TURN.reset(token)


@contextmanager
def in_turn(adapter: Adapter) -> Iterator[Turn]:
    """For a model call or a tool call, which the application may also make by itself."""
    turn = TURN.get()
    if turn is None or turn.adapter is not adapter:
        with new_turn(adapter) as own:
            yield own
            own.end_reply(None)
    else:
        with turn.step():
            yield turn
