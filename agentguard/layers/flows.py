"""The simple ways to guard a stream."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from agentguard.core.call import Call
from agentguard.core.chain import Proceed
from agentguard.core.verdicts import Check, name_of, run_checks
from agentguard.layers.bodies import Body
from agentguard.resilience.timeout import Deadline

Accept = Callable[[Call, Any], Awaitable[Any]]


class EachItem:
    """Treats every item as a result of its own."""

    def __init__(self, call: Call, accept: Accept | None = None) -> None:
        self._call, self._accept = call, accept

    async def feed(self, item: Any) -> Iterable[Any]:
        return [item if self._accept is None else await self._accept(self._call, item)]

    async def end(self) -> Iterable[Any]:
        return ()


def accepting(
    body: Body, accept: Accept | None, *, streams: bool, deadline: Deadline | None = None
) -> Proceed:
    """A handler that calls ``body`` and has its result, or each of its items, accepted."""
    if streams:
        return body.stream(lambda call: EachItem(call, accept), deadline)
    if accept is None and deadline is None:
        return body.call

    async def handler(call: Call) -> Any:
        result = await (body.call(call) if deadline is None else deadline.stage(call, body.call))
        return result if accept is None else await accept(call, result)

    return handler


class HeldForChecks:
    """A check judges a whole text, so with any, the text is held until it is complete."""

    def __init__(self, call: Call, checks: Sequence[Check]) -> None:
        self._call, self._checks = call, checks
        self._holds = any(call.policy.enforces(f"check.{name_of(check)}") for check in checks)
        self._items: list[Any] = []

    async def feed(self, item: Any) -> Iterable[Any]:
        if self._checks:
            self._items.append(item)
        return () if self._holds else [item]

    async def end(self) -> Iterable[Any]:
        items = self._items
        if all(isinstance(item, str) for item in items):
            text = "".join(items)
            if (checked := await run_checks(self._call, self._checks, text)) != text:
                items = [checked]
        else:
            items = [await run_checks(self._call, self._checks, item) for item in items]
        return items if self._holds else ()
