"""A Python callable as the target."""

import copy
import time
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from agentguard.engine.executor import Executor
from agentguard.errors import ApprovalRequired, GuardError
from agentguard.gate.exchanges import MAX_REPLY_CHARS, Exchange, Prompt
from agentguard.gate.importing import with_place
from agentguard.gate.suite import ReplyPaths
from agentguard.gate.users_code import Late, UsersCode, parameters_of
from agentguard.providers.events import StreamedReply
from agentguard.providers.registry import BUILT_IN
from agentguard.testing.footprint import Footprint, footprint
from agentguard.testing.mode import SOURCE, InTestMode
from agentguard.testing.trial import Trial
from agentguard.values.rendering import render

_PATHS = ReplyPaths()


class FunctionTarget:
    def __init__(self, function: Callable[..., Any], code: UsersCode) -> None:
        self._function, self._code = function, code
        self._under_way: list[Trial] = []
        Executor.ambient = InTestMode()

    async def ask(self, prompt: Prompt) -> Exchange:
        exchange, order, reply = Exchange(prompt.message), prompt.order, None
        trial, started = order.trial(prompt.traceparent), time.perf_counter()
        offered: dict[str, Any] = {} if order.now is None else {"now": order.now}
        if order.principal is not None:
            offered["principal"] = order.principal.as_principal()
            exchange.was_given_principal = "principal" in parameters_of(self._function)[1:]
        self._under_way.append(trial)
        self._adopt_strays()
        try:
            with trial:
                reply = await self._code.call(
                    self._function,
                    order.timeout,
                    prompt.message,
                    session_id=prompt.session_id,
                    history=copy.deepcopy(prompt.history),
                    source=SOURCE,
                    **offered,
                )
        except Late:
            exchange.time_out(order.timeout)
        except GuardError as error:
            exchange.fail(_status(error), type(error).__name__, f"{error.violation.rule}: {error}")
        except Exception as error:
            exchange.fail("crashed", type(error).__name__, with_place(error))
            exchange.may_be_rejection = isinstance(error, ValueError)
        self._under_way.remove(trial)
        self._adopt_strays()
        exchange.latency_ms = round((time.perf_counter() - started) * 1000, 3)
        exchange.trajectory = trial.trajectory
        if exchange.status == "timed_out" or trial.has_own_breakers:
            trial.abandon()
        if exchange.error is None:
            exchange.read(_answer(reply), _PATHS)
        return exchange

    async def footprint(self) -> Footprint | None:
        return footprint()

    async def close(self) -> None:
        pass

    def _adopt_strays(self) -> None:
        """A bare thread has no context. It belongs to the only trial, or else is in test mode."""
        trials = self._under_way
        if len(trials) == 1:
            Executor.ambient = trials[0]
        else:
            unwatched = InTestMode()
            unwatched.runs_writes = bool(trials) and all(each.runs_writes for each in trials)
            Executor.ambient = unwatched


def _status(error: GuardError) -> str:
    if isinstance(error, ApprovalRequired):
        return "waiting"
    violation = error.violation
    return "rejected" if violation.layer == "input" or violation.kind != "technical" else "stopped"


def _answer(reply: Any) -> Any:
    """A stream is joined, and a typed answer is read as its JSON."""
    if isinstance(reply, list) and all(isinstance(i, str) or BUILT_IN.read_event(i) for i in reply):
        streamed = StreamedReply(keep=True)
        for item in reply:
            streamed.add(item, BUILT_IN.read_event(item))
        whole = streamed.whole()
        return {"content": whole.text, "tool_calls": whole.tool_calls or None}
    if isinstance(reply, BaseModel) and not (
        hasattr(reply, "content") or hasattr(reply, "choices")
    ):
        calls = getattr(reply, "tool_calls", None)
        return {"content": render(reply, MAX_REPLY_CHARS), "tool_calls": calls}
    return reply
