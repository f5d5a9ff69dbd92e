"""Whether the installed release of a framework is one that its adapter can guard."""

import dis
import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib import metadata
from types import CodeType

from agentguard.options import ConfigError, MissingExtra, missing_extra

_TESTED = "docs/reference/frameworks/index.md has the versions that are tested."


@contextmanager
def needing_framework(extra: str, purpose: str, requirement: str, *more: str) -> Iterator[None]:
    """Around an adapter's imports. The requirements are the extra's, such as ``mcp>=2.4``.

    If the framework is missing, too old or cannot be imported, the error is both a ``ConfigError``
    and an ``ImportError``.
    """
    advice, too_old = missing_extra(extra, "It"), None
    for each in (*more, requirement):  # the framework comes last, so an error names it
        package, _, oldest = each.partition(">=")
        installed = _version_of(package)
        found = f"{installed} is installed" if installed else "it is not installed"
        lead = f"{purpose} needs {package} {oldest} or later, and {found}"
        if installed and _release(installed) < _release(oldest):
            too_old = lead
    if too_old:
        raise MissingExtra(f"{too_old}. {advice}")
    try:
        yield  # with no version too, since a bundled program may have left the metadata out
    except ImportError as error:
        why = f", but an import failed. {_TESTED}" if installed else "."
        raise MissingExtra(f"{lead}{why} {advice} [{error}]") from error


def require_internals(package: str, owner: object, *names: str) -> None:
    """Raise ``ConfigError`` unless ``owner``, a class, module or object, has all of ``names``.

    A class also has its declared fields, and the attributes that its methods set.
    """
    for name in names:
        if not _has(owner, name):
            place = getattr(owner, "__name__", type(owner).__name__)
            release = f"{package} {_version_of(package) or ''}".strip()
            raise ConfigError(
                f"{release} has no {place}.{name}, which the guard needs to see every call. "
                f"{_TESTED}"
            )


def _version_of(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _release(version: str) -> list[int]:
    """A pre-release counts as the release that it leads to."""
    numbers = re.match(r"[\d.]*", version)
    return [*map(int, re.findall(r"\d+", numbers[0] if numbers else "")), 0, 0, 0][:4]


def _has(owner: object, name: str) -> bool:
    if hasattr(owner, name):
        return True
    for kind in owner.__mro__ if isinstance(owner, type) else ():
        if name in getattr(kind, "__annotations__", ()):
            return True
        for method in filter(inspect.isfunction, vars(kind).values()):
            code = getattr(inspect.unwrap(method), "__code__", method.__code__)
            if name in code.co_names and name in _set_by(code):
                return True
    return False


@lru_cache(maxsize=256)
def _set_by(code: CodeType) -> frozenset[str]:
    steps = dis.get_instructions(code)
    return frozenset(step.argval for step in steps if step.opname == "STORE_ATTR")
