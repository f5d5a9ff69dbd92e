"""Streaming a reply that the output layer has not judged yet."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Sequence
from dataclasses import replace
from functools import cache, partial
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
from agentguard.parsing.markup.calls import CallHoldback
from agentguard.providers.replies import Reply
from agentguard.rules.contracts.offered import offered_tools
from agentguard.rules.contracts.opt_in import repairs
from agentguard.rules.contracts.reasoning import RULE as REASONING
from agentguard.rules.contracts.reasoning import StreamedReasoning, model_of, report_leak
from agentguard.rules.contracts.stream_checks import CheckedStream
from agentguard.rules.contracts.text_calls import RULE as TEXT_CALL
from agentguard.rules.grounding.answers import holds_streams

T = TypeVar("T")


class Preview:
    """Filters the text of one streamed reply on its way to the user.

    Text flows as soon as the checks that find spans, such as ``pii``, have decided on it. Any other
    check that could stop or change the answer holds all of it, and so does an enforced grounding
    rule. Reasoning and the markup of tool calls are held back if their rules are enforced. Only the
    verdict on the whole text is recorded.
    """

    def __init__(self, config: GuardConfig, checks: Sequence[Check], attempt: Call | None) -> None:
        holding = [check for check in checks if can_refuse(config, check)]
        self._flows = all(isinstance(check, SpanCheck) for check in holding)
        silent = replace(config, observer=Observer())
        call = Call(silent, "output", config.name, {}, Run(silent))
        call.run.executor = None
        is_held = not self._flows or holds_streams(config)
        self._checked = None if is_held else CheckedStream(call, holding)
        self._sent: list[str] = []
        self._attempt = attempt = attempt or call
        self._reasoning = self._holdback = None
        if repairs(config, REASONING):
            self._reasoning = StreamedReasoning(config, model_of(attempt))
        if repairs(config, TEXT_CALL):
            self._holdback = CallHoldback(cache(partial(offered_tools, attempt)))
        self._held, self._released = "", 0

    def push(self, text: str) -> str:
        """Take the next piece of the model's text. Returns what may be sent to the user now."""
        if self._checked is None or not (text := self._without_markup(text)):
            return ""
        try:
            ready = "".join(drive(self._checked.push(text, None)))
        except GuardError:
            self._checked = None
            return ""
        self._sent.append(ready)
        return ready

    def _without_markup(self, text: str) -> str:
        if self._reasoning is not None:
            text = self._reasoning.push(text)
            if self._reasoning.leaked:  # what went out was no answer, so ``rest`` has it all
                report_leak(self._attempt)
                self._checked = None
                return ""
        if self._holdback is None:
            return text
        self._held += text
        count = self._holdback.push(text) - self._released
        free, self._held = self._held[:count], self._held[count:]
        self._released += count
        return free

    def rest(self, judged: Reply) -> str:
        """What is left to send of the reply as ``Adapter.ask`` returned it."""
        if self._reasoning is not None:
            self._reasoning.finish()
            self._sent = [] if self._reasoning.leaked else self._sent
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
