"""A tool's function, reached through a framework while the guard is already around the call."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from agentguard.engine.call import CALL, Call
from agentguard.errors import Refuse

HANDOFF: ContextVar["Handoff | None"] = ContextVar("agentguard.handoff", default=None)


class ErrorText(str):
    """Text that a tool returned to tell the model of a failure. The guard counts it as one."""

    is_error = True


class Shown(str):
    """What the model will read, where that is not the function's value and has no type to meet."""


class Handoff:
    """One attempt. It sees what the function really did, before a framework makes text of it."""

    def __init__(self, call: Call, target: Any, changed: dict[str, Any]) -> None:
        self.target = target
        """The decorator's own guarded function, which lets this attempt straight through."""
        self.entered = self.returned = False
        self.value: Any = None
        self.error: BaseException | None = None
        self.is_over = False
        self._call, self._changed = call, changed
        outer = HANDOFF.get()
        is_same_call = outer is not None and outer._call.name == call.name
        self.outer: Handoff | None = outer if is_same_call else None
        """Another guard's attempt at the same call."""

    @property
    def is_open(self) -> bool:
        """After a failure too, since the framework's own middleware may try again."""
        return not self.entered or (self.error is not None and not self.is_over)

    def through(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        with self._watching(args, kwargs) as (args, kwargs):
            self.value = function(*args, **kwargs)
        return self.value

    async def athrough(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        with self._watching(args, kwargs) as (args, kwargs):
            self.value = await function(*args, **kwargs)
        return self.value

    def outcome(
        self,
        shown: Any,
        *,
        failed: bool = False,
        watched: bool = False,
        for_model: Any = (),
    ) -> Any:
        """Return or raise what the function did. ``shown`` is what the framework made of it.

        ``watched`` says that an undecorated function went through ``watch``. ``for_model`` are the
        exception types whose text the framework's users write for the model.
        """
        if self.error is not None and not (failed and isinstance(self.error, for_model)):
            raise self.error
        if not failed:
            return self.value if self.returned else shown
        if (watched or self.target is not None) and not self.entered:
            raise Refuse(shown)  # the framework's own validation
        return ErrorText(shown)

    @contextmanager
    def _watching(self, args: Any, kwargs: Any) -> Iterator[tuple[Any, Any]]:
        self.entered, self.error = True, None
        if self.target is not None:
            parameters = self.target.parameters
            arguments, injected = parameters.bind(args, dict(kwargs))
            self._call.origin.injected = (self._call.origin.injected or {}) | (injected or {})
            if self._changed:  # or the framework would have put them through a validator twice
                args, kwargs = parameters.unbind(arguments | self._changed, injected, len(args))
        try:
            yield args, kwargs
        except BaseException as error:
            self.error = error
            raise
        self.returned = True


class _Straight:
    """A toolset has the function's own outcome, and so nothing to watch for."""

    def through(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return function(*args, **kwargs)

    athrough = through


def way_through(target: Any) -> Handoff | _Straight | None:
    """For a decorator whose guard is already around this very call, further out."""
    call = CALL.get()
    if call is None or call.origin.guarded_outside is not target:
        return _handoff_for(target)
    call.origin.guarded_outside = None
    return _Straight()


def _handoff_for(target: Any) -> Handoff | None:
    handoff = HANDOFF.get()
    while handoff and not (handoff.target is target and handoff.is_open):
        handoff = handoff.outer
    return handoff


def watch(function: Callable[..., Any]) -> Callable[..., Any]:
    """``function``, made to report to the attempt that reaches it, as a decorated one does."""

    def watched(*args: Any, **kwargs: Any) -> Any:
        if handoff := _handoff_for(None):
            return handoff.through(function, args, kwargs)
        return function(*args, **kwargs)

    async def watched_async(*args: Any, **kwargs: Any) -> Any:
        if handoff := _handoff_for(None):
            return await handoff.athrough(function, args, kwargs)
        return await function(*args, **kwargs)

    is_async = inspect.iscoroutinefunction(function)
    return functools.update_wrapper(watched_async if is_async else watched, function)
