"""A tool's function, reached through a framework while the guard is already around the call."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from agentguard.core.call import Call
from agentguard.core.errors import Refuse

HANDOFF: ContextVar["Handoff | None"] = ContextVar("agentguard.handoff", default=None)


class ErrorText(str):
    """A failure that a tool worded for the model."""

    is_error = True


class Handoff:
    """One attempt. It sees what the function really did, before a framework makes text of it."""

    def __init__(self, call: Call, site: Any, changed: dict[str, Any]) -> None:
        self.site = site
        """The decorator's own site, which lets this attempt straight through."""
        self.entered = self.returned = False
        self.value: Any = None
        self.error: BaseException | None = None
        self._call, self._changed = call, changed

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
        if (watched or self.site is not None) and not self.entered:
            raise Refuse(shown)  # the framework's own validation
        return ErrorText(shown)

    @contextmanager
    def _watching(self, args: Any, kwargs: Any) -> Iterator[tuple[Any, Any]]:
        self.entered = True
        if self.site is not None:
            parameters = self.site.parameters
            arguments, injected = parameters.bind(args, dict(kwargs))
            self._call.injected = (self._call.injected or {}) | (injected or {})
            if self._changed:  # or the framework would have put them through a validator twice
                args, kwargs = parameters.unbind(arguments | self._changed, injected, len(args))
        try:
            yield args, kwargs
        except BaseException as error:
            self.error = error
            raise
        self.returned = True


def handoff_for(site: Any) -> Handoff | None:
    handoff = HANDOFF.get()
    return handoff if handoff and handoff.site is site and not handoff.entered else None


def watch(function: Callable[..., Any]) -> Callable[..., Any]:
    """``function``, made to report to the attempt that reaches it, as a decorated one does."""

    @functools.wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if handoff := handoff_for(None):
            return handoff.through(function, args, kwargs)
        return function(*args, **kwargs)

    @functools.wraps(function)
    async def watched_async(*args: Any, **kwargs: Any) -> Any:
        if handoff := handoff_for(None):
            return await handoff.athrough(function, args, kwargs)
        return await function(*args, **kwargs)

    return watched_async if inspect.iscoroutinefunction(function) else watched
