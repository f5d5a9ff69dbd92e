"""Regular expressions that cost nothing to import, and searching long text with them."""

import re
from collections.abc import Callable, Iterator
from typing import Any

_STEP = 20_000
_LONGEST_MATCH = 200


class LazyPattern:
    """Used as a compiled pattern is, and compiled on first use. Most processes use few of ours."""

    match: Callable[..., re.Match[str] | None]
    fullmatch: Callable[..., re.Match[str] | None]
    search: Callable[..., re.Match[str] | None]
    finditer: Callable[..., Iterator[re.Match[str]]]
    findall: Callable[..., list[Any]]
    split: Callable[..., list[str]]
    sub: Callable[..., str]

    def __init__(self, pattern: str, flags: int = 0) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> Any:
        if name not in LazyPattern.__annotations__:
            raise AttributeError(name)
        method = getattr(re.compile(self.pattern, self._flags), name)
        setattr(self, name, method)
        return method


def search(pattern: LazyPattern, text: str, at: int) -> re.Match[str] | None:
    """As ``pattern.search(text, at)``, for a pattern that looks at most 200 characters ahead.

    It goes in short steps, since a search holds the GIL until it ends.
    """
    while at < len(text):
        found = pattern.search(text, at, at + _STEP + _LONGEST_MATCH)
        at += _STEP
        if found and found.start() < at:
            return found
    return None


def folded(text: str) -> str:
    """Lower case of the same length, in which ASCII words match as they do with ``re.IGNORECASE``.

    That flag keeps ``re`` from skipping to a word's first letter.
    """
    return text.replace("İ", "i").replace("ı", "i").replace("ſ", "s").lower()
