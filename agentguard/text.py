"""Small helpers for text, and for wording messages."""

import re
from collections.abc import Iterable

_VISIBLE = r"[^\s\u00ad\u180e\u200b-\u200f\u2060-\u2064\u2800\u3164\ufeff]"


def is_blank(text: str) -> bool:
    """Whether a person would see nothing."""
    return re.search(_VISIBLE, text) is None


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def printable(text: str) -> str:
    """Escape what a terminal or a log reader would obey instead of showing."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def encodable(text: str) -> str:
    """Replace lone surrogates, which no HTTP client or terminal will take."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def nearest(name: str, names: Iterable[str], count: int = 3) -> list[str]:
    """The names that look most like ``name``, best first."""
    from difflib import get_close_matches

    by_lowercase = {candidate.lower(): candidate for candidate in names}
    matches = get_close_matches(name[:100].lower(), by_lowercase, count, cutoff=0.5)
    return [by_lowercase[match] for match in matches]


def suggest(name: str, names: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the real ones."""
    known = list(names)
    if close := nearest(name, known):
        return f"Did you mean {' or '.join(close)}?"
    if not known:
        return "There are none."
    return f"Choose from: {', '.join(known[:30])}{', …' if len(known) > 30 else ''}."
