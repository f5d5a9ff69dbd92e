"""Changing how a check is run."""

import inspect
import random
import threading
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from typing import Any

from agentguard.engine.call import CALL, Call
from agentguard.engine.check import Check, FailOpen, Wrapper
from agentguard.engine.middleware import finish_now, start_in_background
from agentguard.engine.verdicts import Fail, Replace
from agentguard.errors import ConfigError
from agentguard.options import callables, require_amount
from agentguard.runtime.failures import describe
from agentguard.runtime.workers import Workers

MAX_IN_BACKGROUND = 16


def fail_open(check: Check) -> Check:
    """Let the value through, with a warning, if ``check`` crashes. Its verdicts still count."""
    callables("fail_open", [check])
    return FailOpen(check)


def sampled(check: Check, rate: float, *, draw: Callable[[], float] = random.random) -> Check:
    """Run ``check`` on a share ``rate`` of values, from 0 to 1. The others pass unseen."""
    callables("sampled", [check, draw])
    require_amount("sampled: rate", rate, zero=True)
    if rate > 1:
        raise ConfigError(f"sampled: rate is a share from 0 to 1, not {rate}")
    return _Sampled(check, lambda: draw() < rate)


def background(check: Check) -> Check:
    """Run ``check`` without making the request wait. It can then only warn, perhaps later."""
    callables("background", [check])
    return _Background(check)


class _Sampled(Wrapper):
    def __init__(self, check: Check, chosen: Callable[[], bool]) -> None:
        super().__init__(check)
        self._chosen = chosen

    def __call__(self, value: Any) -> Any:
        return self.__wrapped__(value) if self._chosen() else None

    def for_stream(self) -> Check | None:
        return self.__wrapped__ if self._chosen() else None


class _Background(Wrapper):
    only_warns = True

    def __init__(self, check: Check) -> None:
        super().__init__(check)
        self._room = threading.BoundedSemaphore(MAX_IN_BACKGROUND)
        self._workers = Workers()
        self._tasks: set[Any] = set()

    def __call__(self, value: Any) -> None:
        if (call := CALL.get()) is None:
            raise ConfigError("A background check reports to a call, so it belongs on a decorator")
        if not self._room.acquire(blocking=False):
            call.report("check.skipped", f"{self.__name__} is {MAX_IN_BACKGROUND} values behind")
        elif call.is_async and inspect.iscoroutinefunction(self.__wrapped__):
            start_in_background(self._judge(call, value), self._tasks)
        else:
            context = copy_context()
            self._workers.start(lambda: context.run(finish_now, self._judge(call, value)))

    async def _judge(self, call: Call, value: Any) -> None:
        try:
            verdict = self.__wrapped__(value)
            verdict = await verdict if isinstance(verdict, Awaitable) else verdict
            if verdict is False or isinstance(verdict, str):
                verdict = Fail(verdict or f"the check {self.__name__} failed")
            if isinstance(verdict, Fail | Replace):
                kind = verdict.kind if isinstance(verdict, Fail) else "technical"
                call.report(f"check.{self.__name__}", verdict.message, kind=kind, private=True)
            elif verdict is not None and verdict is not True:
                raise TypeError("not a verdict")
        except Exception as error:
            call.report("check.crashed", f"the check {self.__name__} raised {describe(error)}")
        finally:
            self._room.release()
