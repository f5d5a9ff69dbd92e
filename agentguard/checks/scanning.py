"""Searching long text quickly, and in short steps: a regex search holds the GIL until it ends."""

import re

_STEP = 20_000
_LONGEST_MATCH = 200


def search(pattern: re.Pattern[str], text: str, at: int) -> re.Match[str] | None:
    """As ``pattern.search(text, at)``, for a pattern that looks at most 200 characters ahead."""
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
