"""What the decorators do to a function's static type."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, ParamSpec, Protocol, TypeVar, overload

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
