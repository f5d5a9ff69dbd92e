"""What a decorator returns: a function of the same kind and signature as the one it was given."""

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextvars import copy_context
from types import MethodType
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import drive
from agentguard.engine.returned_streams import aresult_or_stream, result_or_stream
from agentguard.engine.run import RUN
from agentguard.engine.streaming import aiterate, iterate, sync_items
from agentguard.errors import ConfigError
from agentguard.runtime.finalizers import on_drop
from agentguard.runtime.signals import CarriedStop


def decorate(function: Any, make_site: Callable[[Callable[..., Any]], GuardedFunction]) -> Any:
    """The guarded function, or with ``function`` as ``None``, a decorator that makes it."""
    if function is None:
        return lambda function: decorate(_required(function), make_site)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(decorate(function.__func__, make_site))
    target = make_site(_required(function))
    target.prepare()
    return wrap(target)


def _required(function: Any) -> Any:
    if not isinstance(function, classmethod) and (
        isinstance(function, type) or not callable(function)
    ):
        raise ConfigError(
            f"Only a function can be guarded, not {function!r:.80}. Options go by keyword, and a "
            "framework's own decorator goes above the guard's."
        )
    return function


def wrap(target: GuardedFunction) -> Any:
    enter, function = target.enter, target.function
    may_stream = target.layer in ("decision", "output")
    finish: Any = result_or_stream if may_stream else drive

    def guarded(*args: Any, **kwargs: Any) -> Any:
        if target.way_through and (way := target.way_through(target)):
            return way.through(function, args, kwargs)
        try:
            return finish(enter(args, kwargs))
        except CarriedStop as carried:
            stop = carried.stop
        raise stop

    async def guarded_async(*args: Any, **kwargs: Any) -> Any:
        if target.way_through and (way := target.way_through(target)):
            return await way.athrough(function, args, kwargs)
        pipeline = enter(args, kwargs)
        return await (aresult_or_stream(pipeline) if may_stream else pipeline)

    def guarded_generator(*args: Any, **kwargs: Any) -> Any:
        if target.way_through and (way := target.way_through(target)):
            return way.through(function, args, kwargs)
        return _start_stream(target, args, kwargs)

    wrapper: Any = guarded_async if target.kind.is_async else guarded
    if target.kind.is_generator:
        wrapper = GeneratorFunction(
            guarded_generator, aiterate if target.kind.is_async else sync_items
        )
    wrapper.__name__ = wrapper.__qualname__ = target.name  # a partial has none to copy
    functools.update_wrapper(wrapper, function)
    # Resolved, because some frameworks look annotations up in the wrapper's own globals.
    wrapper.__signature__ = signature = target.parameters.resolved_signature()
    annotations = {name: each.annotation for name, each in signature.parameters.items()}
    annotations["return"] = signature.return_annotation
    wrapper.__annotations__ = {
        k: v for k, v in annotations.items() if v is not inspect.Parameter.empty
    }
    target.wrapper = wrapper
    if target.layer == "tool":
        wrapper.__agentguard_tool__ = target
    return wrapper


class GeneratorFunction:
    """A generator function to ``inspect`` and to frameworks, but one that starts when called.

    A real one runs nothing until its first item is asked for, and by then the run is out of reach.
    """

    # In slots, so that a decorator which copies this object's __dict__ does not take them along.
    __slots__ = ("__code__", "__dict__", "__weakref__", "_start")
    __defaults__ = __kwdefaults__ = None
    __qualname__: str

    def __init__(self, start: Callable[..., Any], like: Any) -> None:
        self._start = start
        self.__code__ = like.__code__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._start(*args, **kwargs)

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        return self.__qualname__


def _start_stream(target: GuardedFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    context, run = copy_context(), RUN.get()

    async def pipeline() -> Any:
        if run is None:
            return await target.enter(args, kwargs)
        if_never_read.detach()  # it would finish the run before the stream's usage is counted
        try:
            return await target.enter(args, kwargs)
        finally:
            run.release()

    stream = (aiterate if target.kind.is_async else iterate)(pipeline, context)
    if run is not None:
        run.hold()
        if_never_read = on_drop(stream, run.release)
    return stream


P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])
T_co = TypeVar("T_co", covariant=True)


class Decorator(Protocol):
    def __call__(self, function: F, /) -> F: ...


class TypedDecision(Protocol[T_co]):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, object]], /
    ) -> Callable[P, Coroutine[Any, Any, T_co]]: ...
    @overload
    def __call__(
        self, function: Callable[P, AsyncIterator[object]], /
    ) -> Callable[P, AsyncIterator[T_co]]: ...
    @overload
    def __call__(
        self, function: Callable[P, Iterator[object]], /
    ) -> Callable[P, Iterator[T_co]]: ...
    @overload
    def __call__(self, function: Callable[P, object], /) -> Callable[P, T_co]: ...
