"""Never run: mypy and pyright check that guarded functions keep their types."""

# pyright: reportUnnecessaryTypeIgnoreComment=true

from collections.abc import AsyncIterator, Iterator
from typing import assert_type

import agentguard as ag

guard = ag.Guard()


class Service:
    @guard.tool(effect="read")
    async def look(self, order_id: int) -> str:
        return ""

    @guard.input
    @guard.output(checks=[bool])
    def answer(self, question: str) -> Iterator[str]:
        yield ""

    @guard.decision(ag.Decision)
    async def think(self, prompt: str) -> str:
        return ""


@guard.decision(list[int])
def numbers(prompt: str) -> str:
    return ""


@guard.decision
async def pieces(prompt: str) -> AsyncIterator[str]:
    yield ""


@guard.state(ag.Decision, frozen=["action"])
def step(state: ag.Decision) -> ag.Decision:
    return state


async def use(service: Service) -> None:
    assert_type(await service.look(1), str)
    assert_type(service.answer(""), Iterator[str])
    assert_type(step(await service.think("")), ag.Decision)
    assert_type(numbers(""), list[int])
    assert_type(pieces(""), AsyncIterator[str])
    assert_type(ag.parse("", ag.Decision), ag.Decision)
    assert_type(guard.wrap(service, retry=1), Service)
    numbers(1)  # type: ignore[arg-type]
    guard.tool(effect="reed")  # type: ignore[call-overload]
