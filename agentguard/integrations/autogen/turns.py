"""One invocation of an agent or a team, and the way out for an error that AutoGen would swallow."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from agentguard import ConfigError, GuardError
from agentguard.integrations import Adapter

TURN: ContextVar["Turn | None"] = ContextVar("agentguard.autogen", default=None)
_END = object()


class Turn:
    def __init__(self, adapter: Adapter, *, is_tool: bool = False) -> None:
        outer = TURN.get()
        self.adapter = adapter
        self.outer = outer if outer is not None and not outer.is_over else None
        self.is_inner: bool = self.outer is not None and self.outer.adapter is adapter
        """Whether what it is given has been through the input layer, or is no user's."""
        self.faces_user: bool = not is_tool and (
            self.outer is None or not self.is_inner or self.outer.faces_user
        )
        self.users: set[str] = {"user"} if self.outer is None else self.outer.users
        """The sources whose messages are a person's."""
        self.is_over: bool = False
        self.judge: object = None
        """The agent whose response this turn puts through the output layer."""
        self.failure: BaseException | None = None
        self.tool_tasks: set[asyncio.Task[Any]] = set()

    @staticmethod
    def current() -> "Turn":
        if (turn := TURN.get()) is None:
            raise ConfigError("A guarded AutoGen agent was reached outside its own run")
        return turn

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = TURN.set(self)
        try:
            yield
        finally:
            TURN.reset(token)

    def fail(self, error: BaseException) -> None:
        if self.failure is None:
            self.failure = error

    def raise_if_failed(self) -> None:
        if self.failure is not None:
            raise self.failure

    async def step(self, events: AsyncGenerator[Any, None]) -> Any:
        try:
            event = await anext(events, _END)
        except RuntimeError:  # all that a team keeps of a member's error is its text
            if self.failure is None:
                raise
            event = _END
        if event is _END:
            self.raise_if_failed()
        return event


async def in_turn(
    adapter: Adapter, session_id: str | None, start: Callable[[Turn], AsyncGenerator[Any, None]]
) -> AsyncGenerator[Any, None]:
    """The events of ``start(turn)``. The run is current while they are made, and not between."""
    turn, request = Turn(adapter), adapter.request(session_id)
    events, error = start(turn), None
    try:
        while True:
            with request.visit(), turn.entered():
                event = await turn.step(events)
            if event is _END:
                return
            yield event
    except (Exception, asyncio.CancelledError) as raised:
        error = raised
        if turn.outer is not None and isinstance(raised, GuardError | ConfigError):
            turn.outer.fail(raised)
        raise
    finally:
        for task in turn.tool_tasks:  # AutoGen would leave them running
            task.cancel()
        try:
            await events.aclose()
        finally:
            turn.is_over = True
            request.close(error)
