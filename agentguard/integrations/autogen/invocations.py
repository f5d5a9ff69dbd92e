"""One invocation of an agent or a team. It keeps and raises errors that AutoGen swallows."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from agentguard import ConfigError, GuardError
from agentguard.integrations import Adapter

INVOCATION: ContextVar["Invocation | None"] = ContextVar("agentguard.autogen", default=None)
_END = object()


class Invocation:
    def __init__(self, adapter: Adapter, *, is_tool: bool = False) -> None:
        outer = INVOCATION.get()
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
        self.answering_agent: object = None
        """The agent whose response this invocation puts through the output layer."""
        self.failure: BaseException | None = None
        self.tool_tasks: set[asyncio.Task[Any]] = set()

    @staticmethod
    def current() -> "Invocation":
        if (invocation := INVOCATION.get()) is None:
            raise ConfigError("A guarded AutoGen agent was reached outside its own run")
        return invocation

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = INVOCATION.set(self)
        try:
            yield
        finally:
            INVOCATION.reset(token)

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


async def run_invocation(
    adapter: Adapter,
    session_id: str | None,
    start: Callable[[Invocation], AsyncGenerator[Any, None]],
) -> AsyncGenerator[Any, None]:
    """The events of ``start``. The run is current while each is made, and not between them."""
    invocation, request = Invocation(adapter), adapter.request(session_id)
    events, error = start(invocation), None
    try:
        while True:
            with request.visit(), invocation.entered():
                event = await invocation.step(events)
            if event is _END:
                return
            yield event
    except (Exception, asyncio.CancelledError) as raised:
        error = raised
        if invocation.outer is not None and isinstance(raised, GuardError | ConfigError):
            invocation.outer.fail(raised)
        raise
    finally:
        for task in invocation.tool_tasks:  # AutoGen would leave them running
            task.cancel()
        try:
            await events.aclose()
        finally:
            invocation.is_over = True
            request.close(error)
