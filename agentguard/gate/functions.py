"""A Python callable as the target."""

import copy
import time
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from agentguard.core.errors import ApprovalRequired, GuardError
from agentguard.core.harness import SOURCE, Harness
from agentguard.core.importing import with_place
from agentguard.core.rendering import render
from agentguard.gate.exchanges import MAX_REPLY_CHARS, Exchange, Prompt
from agentguard.gate.suite import ReplyPaths
from agentguard.gate.users_code import Late, UsersCode
from agentguard.providers.events import StreamedReply, read_event
from agentguard.testing.footprint import Footprint, footprint

_PATHS = ReplyPaths()


class _Strays(Harness):
    """Keeps test mode on in a thread that the agent started without its context."""

    def __init__(self) -> None:
        self._under_way = 0
        self.test_mode = False

    def begin(self, test_mode: bool) -> None:
        self._under_way += test_mode
        self.test_mode = self._under_way > 0

    def end(self, test_mode: bool) -> None:
        self._under_way -= test_mode  # it stays on, for work that outlives its request


class FunctionTarget:
    def __init__(self, function: Callable[..., Any], code: UsersCode) -> None:
        self._function, self._code = function, code
        self._strays = Harness.ambient = _Strays()

    async def ask(self, prompt: Prompt) -> Exchange:
        exchange, order, reply = Exchange(prompt.message), prompt.order, None
        trial, started = order.trial(prompt.traceparent), time.perf_counter()
        self._strays.begin(order.test_mode)
        try:
            with trial:
                reply = await self._code.call(
                    self._function,
                    order.timeout,
                    prompt.message,
                    session_id=prompt.session_id,
                    history=copy.deepcopy(prompt.history),
                    source=SOURCE,
                    **({} if order.now is None else {"now": order.now}),
                )
        except Late:
            exchange.time_out(order.timeout)
        except GuardError as error:
            exchange.fail(_status(error), type(error).__name__, f"{error.violation.rule}: {error}")
        except Exception as error:
            exchange.fail("crashed", type(error).__name__, with_place(error))
            exchange.may_be_rejection = isinstance(error, ValueError)
        self._strays.end(order.test_mode)
        exchange.latency_ms = round((time.perf_counter() - started) * 1000, 3)
        exchange.trajectory = trial.trajectory
        if exchange.status == "timed_out" or trial.disturbs:
            trial.abandon()
        if exchange.error is None:
            exchange.read(_answer(reply), _PATHS)
        return exchange

    async def footprint(self) -> Footprint | None:
        return footprint()

    async def close(self) -> None:
        Harness.ambient = None


def _status(error: GuardError) -> str:
    if isinstance(error, ApprovalRequired):
        return "waiting"
    violation = error.violation
    return "rejected" if violation.layer == "input" or violation.kind != "technical" else "stopped"


def _answer(reply: Any) -> Any:
    """A stream is joined, and a typed answer is read as its JSON."""
    if isinstance(reply, list) and all(isinstance(i, str) or read_event(i) for i in reply):
        streamed = StreamedReply(keep=True)
        for item in reply:
            streamed.add(item, read_event(item))
        return streamed.whole().text
    if isinstance(reply, BaseModel) and not (
        hasattr(reply, "content") or hasattr(reply, "choices")
    ):
        return render(reply, MAX_REPLY_CHARS)
    return reply
