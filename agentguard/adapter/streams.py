"""Streaming a reply that the output layer has not judged yet."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from agentguard.engine.call import Call
from agentguard.engine.check import Check
from agentguard.engine.config import GuardConfig
from agentguard.engine.middleware import drive
from agentguard.engine.run import Run
from agentguard.engine.spans import SpanCheck
from agentguard.engine.verdicts import can_refuse
from agentguard.engine.watchers import Observer
from agentguard.errors import GuardError
from agentguard.providers.replies import Reply
from agentguard.rules.contracts.stream_checks import CheckedStream

T = TypeVar("T")


class Preview:
    """For one attempt at a reply. It records nothing: the verdict on the whole text does that.

    Text flows as soon as the checks that find spans have decided on it. Any other check that could
    stop or change the answer holds all of it.
    """

    def __init__(self, config: GuardConfig, checks: Sequence[Check]) -> None:
        holding = [check for check in checks if can_refuse(config, check)]
        self._flows = all(isinstance(check, SpanCheck) for check in holding)
        silent = replace(config, observer=Observer())
        call = Call(silent, "output", config.name, {}, Run(silent))
        call.run.executor = None
        self._checked = CheckedStream(call, holding) if self._flows else None
        self._sent: list[str] = []

    def push(self, text: str) -> str:
        """Take the next piece of the model's text. Returns what may be sent to the user now."""
        if self._checked is None or not text:
            return ""
        try:
            ready = "".join(drive(self._checked.push(text, None)))
        except GuardError:
            self._checked = None
            return ""
        self._sent.append(ready)
        return ready

    def rest(self, judged: Reply) -> str:
        """What is left to send of the reply as ``Adapter.ask`` returned it."""
        if judged.tool_calls and not self._flows:
            return ""  # checks of the whole answer never see text beside a tool call
        sent = "".join(self._sent)
        return judged.text[len(sent) :] if judged.text.startswith(sent) else ""


async def emitted(
    work: Callable[[Callable[[T], None]], Coroutine[Any, Any, None]],
) -> AsyncGenerator[T, None]:
    """Yield what ``work(emit)`` emits, then raise its error. Closing the generator cancels it.

    ``Adapter.ask`` is a coroutine, so the ``send`` inside it cannot yield by itself.
    """
    queue: asyncio.Queue[tuple[T] | None] = asyncio.Queue()
    task = asyncio.create_task(work(lambda item: queue.put_nowait((item,))))
    task.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while (entry := await queue.get()) is not None:
            yield entry[0]
        task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
