"""Checks on the options that users pass, so that a mistake fails where it is written."""

import math
import os
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from agentguard.text import suggest


class ConfigError(Exception):
    """The library is used wrongly. Never retried, degraded or shown to the model."""


def require_count(option: str, value: object, least: int = 1) -> None:
    if type(value) is not int or value < least:
        raise ConfigError(f"{option} must be a whole number of at least {least}, not {value!r}")


def require_amount(option: str, value: object, *, zero: bool = False) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or not math.isfinite(value)
        or value < 0
        or (value == 0 and not zero)
    ):
        bound = "0 or more" if zero else "above 0"
        raise ConfigError(f"{option} must be a number, {bound}, not {value!r}")


def require_choice(option: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ConfigError(f"{option} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def require_type(option: str, value: object, expected: Any, described: str) -> None:
    if not isinstance(value, expected):
        raise ConfigError(f"{option} must be {described}, not {type(value).__name__}")


def require_known(place: str, what: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise ConfigError(f"{place} has no {what} {name!r}. {suggest(str(name), known)}")


def as_tuple(value: Any) -> tuple[Any, ...]:
    """Read an option that takes nothing, one item or several."""
    if value is None:
        return ()
    return tuple(value) if isinstance(value, list | tuple | set | frozenset) else (value,)


def callables(option: str, value: object) -> tuple[Callable[..., Any], ...]:
    items = as_tuple(value)
    for item in items:
        if not callable(item):
            raise ConfigError(f"{option} takes callables, not {type(item).__name__}")
    return items


def names(option: str, value: object) -> tuple[str, ...]:
    items = as_tuple(value)
    for item in items:
        require_type(f"each of {option}", item, str, "a string")
    return items


def warn_user(message: str) -> None:
    """A warning that points at the first line outside this package."""
    package = os.path.dirname(__file__) + os.sep
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


@contextmanager
def needing_extra(extra: str, purpose: str) -> Iterator[None]:
    """A ``with`` block for the imports of an optional package.

    If one is missing, the error says that ``purpose`` needs agentguard's ``extra``.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(f"{missing_extra(extra, purpose)} [{error}]") from error


class MissingExtra(ConfigError, ImportError):
    pass


def missing_extra(extra: str, purpose: str) -> ConfigError:
    return ConfigError(
        f"{purpose} needs the '{extra}' extra. In a clone of agentguard, run: "
        f'pip install ".[{extra}]"  (or: pip install "agentguard[{extra}] @ git+<repository URL>")'
    )
