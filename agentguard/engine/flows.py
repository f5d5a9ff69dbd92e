"""The simple ways to guard a stream."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from agentguard.engine.bodies import Body
from agentguard.engine.call import Call
from agentguard.engine.deadlines import Deadline
from agentguard.engine.middleware import Proceed
from agentguard.engine.sources import Flow

Accept = Callable[[Call, Any], Awaitable[Any]]


class EachItem(Flow):
    """Treats every item as a result of its own."""

    def __init__(self, call: Call, accept: Accept | None = None) -> None:
        self._call, self._accept = call, accept

    async def feed(self, item: Any) -> Iterable[Any]:
        return [item if self._accept is None else await self._accept(self._call, item)]


def accepting(
    body: Body, accept: Accept | None, *, streams: bool, deadline: Deadline | None = None
) -> Proceed:
    """A handler that calls ``body`` and has its result, or each of its items, accepted."""
    if streams:
        return body.stream(lambda call: EachItem(call, accept), deadline)
    if accept is None and deadline is None:
        return body.call

    async def handler(call: Call) -> Any:
        result = await (body.call(call) if deadline is None else deadline.around(call, body.call))
        return result if accept is None else await accept(call, result)

    return handler
